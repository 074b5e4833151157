//! Checks Telegram's photo limits in advance, because it rejects other files and a send is attempted only once.

use chanbox_guest::{File, Result};
use imagesize::ImageSize;

const MAX_BYTES: u64 = 10_000_000;
const MAX_WIDTH_PLUS_HEIGHT: usize = 10_000;
const MAX_ASPECT_RATIO: usize = 20;
/// The prefix length to read. A JPEG's dimensions follow its metadata.
const HEADER_BYTES: u32 = 256 << 10;

pub fn is_photo(file: &File) -> Result<bool> {
    if !matches!(&*file.media_type, "image/jpeg" | "image/png") || file.size > MAX_BYTES {
        return Ok(false);
    }
    let is_within_limits = |ImageSize { width, height }| {
        width.saturating_add(height) <= MAX_WIDTH_PLUS_HEIGHT
            && width.max(height) <= width.min(height) * MAX_ASPECT_RATIO
    };
    Ok(imagesize::blob_size(&file.read(0, HEADER_BYTES)?).ok().is_none_or(is_within_limits))
}
