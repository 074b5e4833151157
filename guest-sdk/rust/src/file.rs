use crate::{Error, File, Result, bindings::chanbox::connector::files};

impl File {
    /// Creates a host-side file from `bytes` that the connector generated.
    pub fn create(filename: &str, media_type: &str, bytes: &[u8]) -> Result<Self> {
        files::create(filename, media_type, bytes).map_err(Error::failed)
    }

    /// Copies up to `length` bytes at `offset` into guest memory. Uploads and downloads do not require this.
    pub fn read(&self, offset: u64, length: u32) -> Result<Vec<u8>> {
        files::read(self.handle, offset, length).map_err(Error::failed)
    }
}
