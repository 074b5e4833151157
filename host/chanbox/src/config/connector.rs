//! Reads a channel's connector, and verifies its pinned digest.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use chanbox_sandbox::{Connector, Digest, LoadError};
use serde::Deserialize;

use super::{ChannelConfig, ChannelConfigError};
use crate::bundled;

/// The source of a connector. A string that ends in `.wasm` or contains a path separator is a file path.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub enum ConnectorSource {
    /// A connector embedded in this binary.
    Bundled(String),
    /// A `.wasm` file.
    File(PathBuf),
}

impl ConnectorSource {
    /// Reads the connector without executing it. A relative path is resolved against `directory`.
    pub fn read(&self, directory: &Path) -> Result<Connector, ChannelConfigError> {
        let result = match self {
            Self::Bundled(name) => Connector::from_bytes(
                bundled::get_component(name).ok_or_else(|| ChannelConfigError::NotBundled(name.clone()))?,
            ),
            Self::File(path) => Connector::read(directory.join(path)),
        };
        result.map_err(|cause| match cause {
            LoadError::Read { .. } => cause.into(),
            _ => ChannelConfigError::Unusable { connector: self.clone(), cause },
        })
    }

    /// Reads the connector and verifies that its digest is `pinned`, which is required for a file.
    pub fn read_pinned(&self, directory: &Path, pinned: Option<&Digest>) -> Result<Connector, ChannelConfigError> {
        let connector = self.read(directory)?;
        verify_digest(self, pinned, &connector.sha256())?;
        Ok(connector)
    }
}

impl ChannelConfig {
    /// Reads the connector and verifies it against `sha256`.
    ///
    /// The result owns the bytes that were hashed, so replacing the file after the check has no effect.
    pub fn read_approved_connector(&self, directory: &Path) -> Result<Connector, ChannelConfigError> {
        self.connector.read_pinned(directory, self.sha256.as_ref())
    }
}

fn verify_digest(source: &ConnectorSource, pinned: Option<&Digest>, actual: &Digest) -> Result<(), ChannelConfigError> {
    match (source, pinned) {
        (_, Some(pinned)) if pinned != actual => Err(ChannelConfigError::Changed(source.clone())),
        (ConnectorSource::File(_), None) => Err(ChannelConfigError::Unpinned(source.clone())),
        _ => Ok(()),
    }
}

impl From<String> for ConnectorSource {
    fn from(text: String) -> Self {
        if text.ends_with(".wasm") || text.contains(std::path::is_separator) {
            Self::File(text.into())
        } else {
            Self::Bundled(text)
        }
    }
}

impl FromStr for ConnectorSource {
    type Err = !;

    fn from_str(text: &str) -> Result<Self, !> {
        Ok(text.to_owned().into())
    }
}

impl fmt::Display for ConnectorSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bundled(name) => name.fmt(f),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
