//! Size limits that several modules enforce.

/// The maximum number of files in one outbound message.
pub const MAX_OUTBOUND_FILES: usize = 3;
/// The maximum size of one outbound file, in bytes.
pub const MAX_OUTBOUND_FILE_BYTES: u64 = 20 << 20;
/// The maximum total size of one outbound message's files, in bytes.
pub const MAX_OUTBOUND_TOTAL_BYTES: u64 = 30 << 20;
/// The maximum length of one outbound message's text, in characters.
pub const MAX_OUTBOUND_TEXT_CHARS: usize = 256 << 10;

/// The default for the disk space that one channel's input may occupy, in bytes.
pub const DEFAULT_DISK_QUOTA: u64 = 16 << 30;

/// The maximum length of one inbound message's text, in characters.
pub(crate) const MAX_INPUT_TEXT_CHARS: usize = 256 << 10;
/// The maximum number of one inbound message's attachments.
pub(crate) const MAX_INPUT_ATTACHMENTS: usize = 100;
/// The maximum total size of the text files in one input, and the size of each further page, in bytes.
pub(crate) const MAX_INLINE_TEXT_BYTES: usize = 64 << 10;
/// The maximum number of one input's files that a model receives.
pub(crate) const MAX_INPUT_FILES: usize = 3;
/// The maximum size of one such file, in bytes.
pub(crate) const MAX_INPUT_FILE_BYTES: u64 = 8 << 20;
/// The maximum total size of the earlier files that are loaded with a session's history, in bytes.
pub(crate) const MAX_HISTORY_FILE_BYTES: u64 = 16 << 20;
/// The maximum length of a platform's id for a message, conversation, thread or sender, in bytes.
pub(crate) const MAX_ID_BYTES: usize = 512;
