//! Building blocks that depend on nothing else in this crate.

mod backoff;
mod conditions;
mod json;
mod limits;
mod secret;
mod shutdown;
mod text;
mod token_bucket;

pub use self::{
    backoff::BackoffConfig,
    json::JsonObject,
    limits::{
        DEFAULT_DISK_QUOTA, MAX_OUTBOUND_FILE_BYTES, MAX_OUTBOUND_FILES, MAX_OUTBOUND_TEXT_CHARS,
        MAX_OUTBOUND_TOTAL_BYTES,
    },
    secret::Secret,
    text::{Escaped, is_displayable},
    token_bucket::{RefillClock, TokenBucket},
};
pub(crate) use self::{
    backoff::{Backoff, MAX_RETRY_AFTER},
    conditions::Conditions,
    limits::{
        MAX_HISTORY_FILE_BYTES, MAX_ID_BYTES, MAX_INLINE_TEXT_BYTES, MAX_INPUT_ATTACHMENTS, MAX_INPUT_FILE_BYTES,
        MAX_INPUT_FILES, MAX_INPUT_TEXT_CHARS,
    },
    shutdown::Shutdown,
    text::is_plain_filename,
};
