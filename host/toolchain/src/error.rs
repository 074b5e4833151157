use std::{
    io,
    path::{Path, PathBuf},
    process::ExitStatus,
};

use chanbox_sandbox::{LoadError, ManifestError};

use crate::Language;

/// An error in creating or building a connector project.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation failed, or a program could not be spawned.
    #[error("cannot {operation} {}: {error}", path.display())]
    Io {
        /// The operation, such as `read` or `run`.
        operation: &'static str,
        /// The path of the file or program.
        path: PathBuf,
        /// The underlying error.
        error: io::Error,
    },
    /// The directory for a new project is not empty.
    #[error("{} is not empty; choose another name", .0.display())]
    NotEmpty(PathBuf),
    /// The directory has no manifest.
    #[error("no connector.toml in {}; create a connector with `chanbox new`", .0.display())]
    NoManifest(PathBuf),
    /// The manifest is invalid.
    #[error("{} is invalid: {error}", path.display())]
    Manifest {
        /// The manifest's path.
        path: PathBuf,
        /// The validation error.
        error: ManifestError,
    },
    /// The directory contains no file that identifies its language.
    #[error(
        "{} contains none of {}; for another toolchain, pass its output with `--from FILE`",
        .0.display(),
        Language::ALL.map(Language::marker_file).join(", ")
    )]
    NoSource(PathBuf),
    /// The language's toolchain is not installed.
    #[error("{tool} is missing; install it with: {install_command}")]
    MissingTool {
        /// The name of the missing tool.
        tool: &'static str,
        /// The command that installs it.
        install_command: &'static str,
    },
    /// The toolchain failed, and wrote its diagnostics to standard error.
    #[error("{tool} failed ({status}); see its output above")]
    ToolFailed {
        /// The program's name.
        tool: &'static str,
        /// The program's exit status.
        status: ExitStatus,
    },
    /// Cargo produced no `.wasm` artifact.
    #[error("cargo built no .wasm file; Cargo.toml needs `crate-type = [\"cdylib\"]` under `[lib]`")]
    NoArtifact,
    /// A core module does not match the contract.
    #[error("cannot convert the module into a component: {0}")]
    Module(String),
    /// The compiled file embeds a manifest that differs from the project's.
    #[error("{} already embeds a different manifest; recompile it, and pass the compiler's output", .0.display())]
    ConflictingManifest(PathBuf),
    /// The build output is not a valid connector.
    #[error("the build output is not a valid connector: {0}")]
    Connector(LoadError),
}

impl Error {
    pub(crate) fn io(operation: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { operation, path: path.to_owned(), error }
    }
}

// `#[from]` would also make it the error's source, and a report of the chain would repeat the message.
impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        Self::Connector(error)
    }
}
