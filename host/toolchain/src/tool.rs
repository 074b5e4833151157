//! Runs the external programs of a language's toolchain.

use std::{
    ffi::OsStr,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Error, Result};

/// An external program and its install command.
pub(crate) struct Tool {
    pub program: &'static str,
    /// A directory relative to the project, which is searched before the `PATH`.
    pub local_bin_directory: Option<&'static str>,
    pub install_command: &'static str,
}

impl Tool {
    /// Builds a command that runs the program with `arguments` in `directory`, which must be absolute.
    pub fn build_command(&self, directory: &Path, arguments: &[impl AsRef<OsStr>]) -> Command {
        let local =
            self.local_bin_directory.map(|local| directory.join(local).join(self.program)).filter(|path| path.exists());
        let mut command = Command::new(local.unwrap_or_else(|| self.program.into()));
        command.args(arguments).current_dir(directory).stdin(Stdio::null()).stderr(Stdio::inherit());
        command
    }

    /// Runs the program and returns its standard output. Standard error is inherited.
    pub fn run(&self, directory: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        self.run_command(&mut self.build_command(directory, arguments))
    }

    /// Like [`run`](Self::run), for a command from [`build_command`](Self::build_command).
    pub fn run_command(&self, command: &mut Command) -> Result<String> {
        let output = command.output().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::MissingTool { tool: self.program, install_command: self.install_command },
            _ => Error::Io { operation: "run", path: command.get_program().into(), error },
        })?;
        if !output.status.success() {
            return Err(Error::ToolFailed { tool: self.program, status: output.status });
        }
        Ok(String::from_utf8_lossy_owned(output.stdout))
    }

    /// Runs the program, and returns true if it prints an absolute path that exists.
    pub fn prints_existing_path(&self, directory: &Path, arguments: &[&str]) -> Result<bool> {
        let path = PathBuf::from(self.run(directory, arguments)?.trim());
        Ok(path.is_absolute() && path.exists())
    }
}
