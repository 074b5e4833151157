//! Receives the files that the operator attaches to input. Each is staged alone, then admitted with its message.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::sync::Semaphore;

use crate::{
    contract::{Attachment, File, ReceiveCapabilities, check_container},
    model::{SessionId, Upload},
    store::{Store, StoreError},
    util::{Escaped, MAX_INPUT_FILE_BYTES, is_plain_filename},
};

const MAX_CONCURRENT_UPLOADS: usize = 4;
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// An upload was rejected, and nothing changed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UploadError {
    /// The agent does not accept that media type, or the content does not match it.
    #[error("{0}")]
    WrongType(String),
    /// The name is not a plain filename.
    #[error("a filename has 1 to 255 bytes, with no slash or control character")]
    Filename,
    /// The file exceeds the size limit.
    #[error("the file is larger than {} MiB", MAX_INPUT_FILE_BYTES >> 20)]
    TooLarge,
    /// The request body failed or timed out.
    #[error("the upload was interrupted, or took more than {} minutes", UPLOAD_TIMEOUT.as_secs() / 60)]
    Incomplete,
    /// Too many uploads are in progress. A later retry may succeed.
    #[error("{MAX_CONCURRENT_UPLOADS} uploads are in progress; try again when one has finished")]
    Busy,
    /// The store rejected the file, or failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) struct UploadReceiver {
    store: Store,
    capabilities: ReceiveCapabilities,
    permits: Semaphore,
}

impl UploadReceiver {
    pub fn new(store: Store, capabilities: ReceiveCapabilities) -> Self {
        Self { store, capabilities, permits: Semaphore::new(MAX_CONCURRENT_UPLOADS) }
    }

    pub fn capabilities(&self) -> &ReceiveCapabilities {
        &self.capabilities
    }

    pub async fn stage_upload<E>(
        &self,
        session: &SessionId,
        filename: &str,
        media_type: &str,
        body: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Upload, UploadError> {
        check_media_type(media_type, &self.capabilities.file_media_types)?;
        if !is_plain_filename(filename) {
            return Err(UploadError::Filename);
        }
        let _permit = self.permits.try_acquire().map_err(|_| UploadError::Busy)?;
        let generation = self.store.get_session_generation(session).await?;
        let bytes =
            tokio::time::timeout(UPLOAD_TIMEOUT, read_body(body)).await.map_err(|_| UploadError::Incomplete)??;
        let file = File { filename: filename.into(), media_type: media_type.into(), bytes };
        check_container(&file).map_err(UploadError::WrongType)?;
        Ok(self.store.stage_upload(session, generation, file.into()).await?)
    }

    /// Describes the uploads that an input names. The store checks that each is still staged when it admits the input.
    pub async fn build_attachments(
        &self,
        session: &SessionId,
        ids: Vec<String>,
    ) -> Result<Vec<Attachment>, StoreError> {
        let mut attachments = Vec::new();
        for id in ids {
            let known = self.store.find_upload(session, &id).await?.map(|upload| Attachment {
                media_type: upload.media_type,
                filename: upload.filename,
                size: Some(upload.size),
                ..Attachment::default()
            });
            attachments.push(Attachment { reference: id, ..known.unwrap_or_default() });
        }
        Ok(attachments)
    }
}

fn check_media_type(media_type: &str, accepted_types: &[String]) -> Result<(), UploadError> {
    if accepted_types.iter().any(|accepted| accepted == media_type) {
        return Ok(());
    }
    if accepted_types.is_empty() {
        return Err(UploadError::WrongType("this agent takes no files".into()));
    }
    let media_type = Escaped::truncated(media_type, 127);
    Err(UploadError::WrongType(format!(
        "the file is `{media_type}`, and this agent takes {}",
        accepted_types.join(", ")
    )))
}

async fn read_body<E>(body: impl Stream<Item = Result<Bytes, E>>) -> Result<Bytes, UploadError> {
    let mut body = pin!(body);
    let mut bytes = Vec::new();
    while let Some(chunk) = body.next().await {
        let chunk = chunk.map_err(|_| UploadError::Incomplete)?;
        if (bytes.len() + chunk.len()) as u64 > MAX_INPUT_FILE_BYTES {
            return Err(UploadError::TooLarge);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}
