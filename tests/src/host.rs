//! Runs the real `chanbox` binary in a temporary directory.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::wait::{wait_until, with_timeout};

/// `HOME` of every command, so that all tests share one cache of compiled connectors, separate from the user's.
pub(crate) const HOME_DIRECTORY: &str = concat!(env!("CHANBOX_GUEST_TARGET_DIR"), "/test-home");

/// A temporary working directory for a config, a database and a log. Dropping it prints the log if the test is failing.
pub struct Host {
    binary: PathBuf,
    directory: TempDir,
    environment: Vec<(String, String)>,
}

/// The output of a command that has exited.
#[derive(Debug)]
pub struct CommandOutput {
    /// The exit code, or `None` if a signal terminated the process.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error: the log and the error message.
    pub stderr: String,
}

/// A command that runs in the background. Dropping it kills the process.
pub struct HostProcess(Child);

impl Host {
    /// Creates an empty directory. `binary` is `env!("CARGO_BIN_EXE_chanbox")`.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self { binary: binary.into(), directory: TempDir::new().unwrap(), environment: Vec::new() }
    }

    /// Sets an environment variable for every command. Commands inherit only `PATH`.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// The path of `name` in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes a file in the directory, creating its parents.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Reads a text file in the directory.
    pub fn read_file(&self, name: &str) -> String {
        String::from_utf8_lossy_owned(fs::read(self.path(name)).unwrap())
    }

    /// Returns the path and content of each top-level entry in the directory.
    pub fn read_all_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(&self.directory).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
    }

    /// Builds a `chanbox` command with `arguments`.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("HOME", HOME_DIRECTORY).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(self.environment.iter().cloned()).args(arguments).current_dir(&self.directory);
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs a command to completion.
    pub async fn run(&self, arguments: &[&str]) -> CommandOutput {
        self.run_with_input(arguments, "").await
    }

    /// Runs a command to completion, with `input` on its standard input.
    pub async fn run_with_input(&self, arguments: &[&str], input: &str) -> CommandOutput {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(input.as_bytes()).unwrap();
        let output = self.build_command(arguments).stdin(file.reopen().unwrap()).output();
        let output = with_timeout(&format!("{arguments:?} to exit"), output).await.unwrap();
        let decode = |bytes| String::from_utf8(bytes).unwrap();
        CommandOutput { code: output.status.code(), stdout: decode(output.stdout), stderr: decode(output.stderr) }
    }

    /// Runs a command with `--json`, asserts success, and parses its output.
    pub async fn run_json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat()).await.assert_success()).unwrap()
    }

    /// Spawns a command whose output is appended to the file `log`.
    pub fn spawn(&self, arguments: &[&str]) -> HostProcess {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        HostProcess(self.build_command(arguments).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    /// Waits until the log contains `text`.
    pub async fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), async || self.read_file("log").contains(text)).await;
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(log) = fs::read(self.path("log"))
        {
            eprintln!("host log:\n{}", String::from_utf8_lossy(&log));
        }
    }
}

impl CommandOutput {
    /// Asserts exit code 0, and returns standard output.
    #[track_caller]
    pub fn assert_success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Asserts exit code 1 and that standard error contains each of `substrings`. Returns standard error.
    #[track_caller]
    pub fn assert_failure(self, substrings: &[&str]) -> String {
        let contains_all = substrings.iter().all(|substring| self.stderr.contains(substring));
        assert!(self.code == Some(1) && contains_all, "expected exit code 1 and {substrings:?}: {self:#?}");
        self.stderr
    }
}

impl HostProcess {
    /// The process id.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().expect("the process has exited") as i32).unwrap()
    }

    /// Sends `signal` to the process.
    pub fn send_signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Sends `signal`, and waits for the process to exit.
    pub async fn stop(self, signal: Signal) -> ExitStatus {
        self.send_signal(signal);
        self.wait_for_exit().await
    }

    /// Waits for the process to exit.
    pub async fn wait_for_exit(mut self) -> ExitStatus {
        with_timeout("the process to exit", self.0.wait()).await.unwrap()
    }
}
