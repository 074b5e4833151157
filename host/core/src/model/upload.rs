//! Files that the operator attaches to input.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::util::MAX_INPUT_FILES;

/// The maximum total size of the staged files of all sessions, in bytes.
const MAX_STAGED_BYTES: u64 = 128 << 20;
/// The time after which a staged file expires.
pub const STAGED_UPLOAD_LIFETIME: Duration = Duration::from_secs(60 * 60);

/// The metadata of an uploaded file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Upload {
    /// A random id that is valid only in its own session.
    pub id: String,
    /// The id of the input that it was admitted with; `None` while it is staged.
    pub message_id: Option<String>,
    /// Its name, which is untrusted text and not a path.
    pub filename: String,
    /// Its media type.
    pub media_type: String,
    /// Its size in bytes.
    pub size: u64,
}

/// The number of times that a session has been trashed. An upload that spans a change of it is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionGeneration(pub i64);

/// The state of the stored uploads does not allow an operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StagingError {
    /// The session has as many staged files as one message can carry.
    #[error("the session has {MAX_INPUT_FILES} files staged; send or remove one, or wait an hour for them to expire")]
    SessionFull,
    /// The staged files of all sessions exceed the size limit.
    #[error("{} MiB of files are staged; send or remove some, or wait an hour for them to expire", MAX_STAGED_BYTES >> 20)]
    HostFull,
    /// The session was trashed while the file was being received.
    #[error("the session was put in the trash during the upload")]
    Outdated,
    /// The file is part of a message.
    #[error("the file has been sent, and is deleted only with its session")]
    Admitted,
    /// An input names a file that is not staged in its session.
    #[error("an attachment has expired, was removed or was sent before; upload it again")]
    NotStaged,
    /// The session has no such file, or none that may be read.
    #[error("upload not found in this session")]
    NotFound,
}

/// Checks the staging limits for one more file. A backend evaluates this in the transaction that stores it.
pub fn check_staging_limits(session_file_count: usize, staged_bytes: u64, file_size: u64) -> Result<(), StagingError> {
    if session_file_count >= MAX_INPUT_FILES {
        return Err(StagingError::SessionFull);
    }
    if staged_bytes + file_size > MAX_STAGED_BYTES {
        return Err(StagingError::HostFull);
    }
    Ok(())
}
