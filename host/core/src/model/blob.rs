//! File content, which is stored once and apart from the rows that refer to it.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ids::{BlobId, generate_random_id};
use crate::contract::File;

/// A reference to stored file content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BlobRef {
    /// The content's digest.
    pub id: BlobId,
    /// The content's size in bytes.
    pub size: u64,
}

/// File content to store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    /// The digest of `bytes`.
    pub id: BlobId,
    /// The content.
    pub bytes: Bytes,
}

impl Blob {
    /// Hashes `bytes`.
    pub fn new(bytes: Bytes) -> Self {
        Self { id: hex::encode(Sha256::digest(&bytes)).into(), bytes }
    }

    /// Moves the content out of each of `files`.
    pub(crate) fn take_from_files<'a>(files: impl IntoIterator<Item = &'a mut File>) -> Vec<Self> {
        files.into_iter().map(|file| Self::new(std::mem::take(&mut file.bytes))).collect()
    }

    /// Returns a reference to this content.
    pub fn to_ref(&self) -> BlobRef {
        BlobRef { id: self.id.clone(), size: self.bytes.len() as u64 }
    }
}

/// A file to store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewFile {
    /// The id that the upload or asset will have.
    pub id: String,
    /// Its name, which is not a path.
    pub filename: String,
    /// Its media type.
    pub media_type: String,
    /// Its content.
    pub blob: Blob,
}

impl From<File> for NewFile {
    fn from(File { filename, media_type, bytes }: File) -> Self {
        Self { id: generate_random_id(), filename, media_type, blob: Blob::new(bytes) }
    }
}
