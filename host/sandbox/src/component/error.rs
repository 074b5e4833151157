use std::{io, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use chanbox_core::Escaped;

use super::CONTRACT_VERSION;
use crate::manifest::{Export, ManifestError};

/// A connector cannot be loaded or bound to its grant. A retry does not help. Every message is safe to print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The file cannot be read.
    #[error("cannot read {}: {error}", path.display())]
    Read {
        /// The path of the file.
        path: PathBuf,
        /// The I/O error.
        error: io::Error,
    },
    /// The bytes are not a WebAssembly component.
    #[error("not a WebAssembly component ({}); build a connector with `chanbox build`", Escaped::truncated(.0, 300))]
    NotAComponent(String),
    /// The component targets a contract version that this host does not implement.
    #[error(
        "the component targets version {} of the connector contract, but this host implements {CONTRACT_VERSION}; \
         rebuild the component for that version, or use a matching chanbox",
        Escaped::truncated(.0, 40)
    )]
    ContractVersion(String),
    /// The component imports this interface of WASI 0.3.
    #[error(
        "the component imports `{}`, which is part of WASI 0.3, but this host provides only WASI 0.2; \
         rebuild the component for WASI 0.2 (in Rust, the target wasm32-wasip2)",
        Escaped::truncated(.0, 100)
    )]
    WasiVersion(String),
    /// The component has no manifest, or more than one.
    #[error("the component has {0} manifests, expected exactly one; `chanbox build` embeds connector.toml")]
    ManifestCount(usize),
    /// The manifest is invalid.
    #[error("the manifest is invalid: {0}")]
    Manifest(ManifestError),
    /// The manifest requires an export that the component lacks.
    #[error("the manifest requires `{0}`, which the component does not export")]
    MissingExport(Export),
    /// The file exceeds the size limit.
    #[error("the component is too large to compile safely: {0}")]
    TooLarge(String),
    /// The component cannot be compiled, linked or type-checked.
    #[error(transparent)]
    Compile(#[from] CompileError),
    /// The operator's config, origins or limits are invalid for this connector.
    #[error("{}", Escaped::truncated(.0, 1000))]
    Grant(String),
    /// The wasmtime engine cannot be initialized on this machine.
    #[error("cannot start the sandbox: {0}")]
    Engine(String),
}

// `#[from]` would also make it the error's source, and a report of the chain would repeat the message.
impl From<ManifestError> for LoadError {
    fn from(error: ManifestError) -> Self {
        Self::Manifest(error)
    }
}

impl From<wasmparser::BinaryReaderError> for LoadError {
    fn from(error: wasmparser::BinaryReaderError) -> Self {
        Self::NotAComponent(format!("malformed binary: {error}"))
    }
}

/// A component cannot be compiled, linked or type-checked. Every message is safe to print.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CompileError {
    /// The component fails validation, or has an import that the host does not provide.
    #[error("cannot compile or link the component: {}", Escaped::truncated(.0, 600))]
    Invalid(String),
    /// An exported function is missing from its interface, or its type differs from the contract's.
    #[error("the export `{export}` does not match the connector contract: {}", Escaped::truncated(reason, 600))]
    ExportType {
        /// The function.
        export: Export,
        /// The difference.
        reason: String,
    },
    /// The compiler process reached this memory limit.
    #[error("compilation exceeded its memory limit of {0}")]
    Memory(ByteSize),
    /// The compiler process reached this CPU time limit.
    #[error("compilation exceeded its CPU time limit of {0:?}")]
    CpuTime(Duration),
    /// The compiler process did not finish within this time. A retry can help if the machine was overloaded.
    #[error("compilation timed out after {0:?}")]
    Timeout(Duration),
    /// The compiled code is larger than this limit.
    #[error("the compiled code exceeds its size limit of {0}")]
    CodeSize(ByteSize),
    /// The compiler process could not be started, or it crashed or was killed. A retry can help.
    #[error("the compiler process failed: {0}")]
    Process(String),
}

impl From<io::Error> for CompileError {
    fn from(error: io::Error) -> Self {
        Self::Process(error.to_string())
    }
}

impl From<tokio::task::JoinError> for CompileError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<wasmtime::Error> for CompileError {
    fn from(error: wasmtime::Error) -> Self {
        Self::Invalid(format!("{error:#}"))
    }
}
