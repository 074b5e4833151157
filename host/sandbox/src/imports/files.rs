//! `chanbox:connector/files`: bytes that a guest refers to by handle.

use chanbox_core::File;

use super::{
    bindings::imported::{files::Host, types},
    state::InstanceState,
};

const MAX_FILES: usize = 64;
const MAX_LABEL_BYTES: usize = 1024;

/// A file handle is invalid, or a new file exceeds a limit.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("this call has no file with handle {0}")]
    UnknownHandle(u32),
    #[error("file count limit exceeded: a call may hold {MAX_FILES} files")]
    TooManyFiles,
    #[error("file size limit exceeded: the file may have at most {max_bytes} bytes")]
    TooLarge { max_bytes: usize },
    #[error("a filename and a media type are limited to {MAX_LABEL_BYTES} bytes each")]
    LabelTooLong,
}

/// The files of one call. A handle is an index, and is valid only within the call.
pub(crate) struct FileTable {
    files: Vec<File>,
    /// The maximum size of one file that the guest adds.
    max_file_bytes: usize,
    /// The total size that the guest may still add.
    remaining_bytes: usize,
}

impl FileTable {
    /// Holds `files`, and lets the guest add twice `max_file_bytes`, because one download may be a redirect's body.
    pub fn new(files: Vec<File>, max_file_bytes: usize) -> Self {
        Self { files, max_file_bytes, remaining_bytes: max_file_bytes.saturating_mul(2) }
    }

    pub fn get(&self, handle: u32) -> Result<&File, FileError> {
        self.files.get(handle as usize).ok_or(FileError::UnknownHandle(handle))
    }

    pub fn list_records(&self) -> Vec<types::File> {
        (0..).zip(&self.files).map(|(handle, file)| create_record(handle, file)).collect()
    }

    pub(super) fn max_next_file_bytes(&self) -> usize {
        self.remaining_bytes.min(self.max_file_bytes)
    }

    pub(super) fn insert(&mut self, file: File) -> Result<types::File, FileError> {
        if self.files.len() >= MAX_FILES {
            return Err(FileError::TooManyFiles);
        }
        if file.bytes.len() > self.max_next_file_bytes() {
            return Err(FileError::TooLarge { max_bytes: self.max_next_file_bytes() });
        }
        if file.filename.len().max(file.media_type.len()) > MAX_LABEL_BYTES {
            return Err(FileError::LabelTooLong);
        }
        self.remaining_bytes -= file.bytes.len();
        let record = create_record(self.files.len() as u32, &file);
        self.files.push(file);
        Ok(record)
    }
}

fn create_record(handle: u32, file: &File) -> types::File {
    types::File {
        handle,
        filename: file.filename.clone(),
        media_type: file.media_type.clone(),
        size: file.bytes.len() as u64,
        metadata: String::new(),
    }
}

impl Host for InstanceState {
    fn read(&mut self, handle: u32, offset: u64, length: u32) -> wasmtime::Result<Result<Vec<u8>, String>> {
        Ok(self.files.get(handle).map_err(|error| error.to_string()).map(|file| {
            let rest = usize::try_from(offset).ok().and_then(|offset| file.bytes.get(offset..)).unwrap_or_default();
            rest[..rest.len().min(length as usize)].to_vec()
        }))
    }

    fn create(
        &mut self,
        filename: String,
        media_type: String,
        bytes: Vec<u8>,
    ) -> wasmtime::Result<Result<types::File, String>> {
        Ok(self.files.insert(File { filename, media_type, bytes: bytes.into() }).map_err(|error| error.to_string()))
    }
}
