//! A connector's `.wasm` file, inspected without compiling or running it, and its resource limits.

mod error;
mod limits;
mod sections;

use std::{fmt, fs::File, io::Read, path::Path, str::FromStr, sync::Arc};

use bytes::Bytes;
use chanbox_core::Schema;
use sha2::{Digest as _, Sha256};

pub(crate) use self::limits::{LimitsError, estimate_upload_time};
use self::sections::{Sections, append_manifest_section};
pub use self::{
    error::{CompileError, LoadError},
    limits::Limits,
};
use crate::manifest::{Export, Manifest};

/// The version of `chanbox:connector` that this host implements.
pub const CONTRACT_VERSION: &str = "1.1.0";

/// More than three times the size of a Python connector, which is the largest kind.
const MAX_FILE_BYTES: usize = 64 << 20;

/// A connector's bytes, with their digest and manifest. The bytes that were hashed are the ones that run.
#[derive(Clone)]
pub struct Connector {
    bytes: Bytes,
    pub(crate) manifest: Arc<Manifest>,
    pub(crate) config_schema: Arc<Schema>,
    digest: Digest,
    interfaces: Vec<String>,
}

impl Connector {
    /// Reads a `.wasm` file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let mut bytes = Vec::new();
        File::open(&path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| LoadError::Read { path: path.as_ref().to_owned(), error })?;
        Self::from_bytes(bytes)
    }

    /// Checks that `bytes` is a component for this contract, with a valid manifest and every export that it requires.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self, LoadError> {
        let bytes = bytes.into();
        if bytes.len() > MAX_FILE_BYTES {
            return Err(LoadError::TooLarge(format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let Sections { manifests, interfaces } = Sections::parse(&bytes)?;
        let [manifest] = manifests[..] else { return Err(LoadError::ManifestCount(manifests.len())) };
        let manifest = Manifest::from_utf8(manifest)?;
        let config_schema = manifest.compile_config_schema()?;
        let digest = Digest(Sha256::digest(&bytes).into());
        let connector =
            Self { bytes, manifest: manifest.into(), config_schema: config_schema.into(), digest, interfaces };
        match connector.manifest.claimed_exports().into_iter().find(|&export| !connector.exports(export)) {
            Some(missing) => Err(LoadError::MissingExport(missing)),
            None => Ok(connector),
        }
    }

    /// Returns the embedded manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Returns the bytes that were hashed.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Returns the digest that an operator pins.
    pub fn sha256(&self) -> Digest {
        self.digest
    }

    /// Returns `true` if the component exports the interface that declares `export`.
    pub fn exports(&self, export: Export) -> bool {
        self.interfaces.iter().any(|interface| interface == export.interface_name())
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connector({} {}, {})", self.manifest.name, self.manifest.version, self.digest)
    }
}

/// Returns `wasm` with `manifest` embedded, validated as a [`Connector`]. Embedding the same manifest is idempotent.
pub fn embed_manifest(wasm: &[u8], manifest: &str) -> Result<Vec<u8>, LoadError> {
    let mut embedded = wasm.to_vec();
    if Sections::parse(wasm)?.manifests != [manifest.as_bytes()] {
        append_manifest_section(&mut embedded, manifest);
    }
    Connector::from_bytes(embedded).map(|connector| connector.bytes.into())
}

/// A SHA-256 digest, written in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest([u8; 32]);

/// The text is not a [`Digest`].
#[derive(Debug, thiserror::Error)]
#[error("a SHA-256 digest is 64 hexadecimal digits")]
pub struct InvalidDigest;

impl FromStr for Digest {
    type Err = InvalidDigest;

    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        hex::FromHex::from_hex(text).map(Self).map_err(|_| InvalidDigest)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}
