//! Distinguishes edits from other changes that Telegram reports as edits, such as a message's first reaction.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use chanbox_guest::Attachment;

const MAX_CACHED_MESSAGES: usize = 10_000;

/// The content hash of each recent message, by chat id and message id. It is dropped with its listener, so an
/// uncommitted update that is redelivered is not treated as unchanged.
#[derive(Default)]
pub struct RevisionCache(HashMap<(i64, i64), u64>);

impl RevisionCache {
    /// Records the current content of a message, and returns true if it equals the previously recorded content.
    pub fn record_revision(&mut self, chat_id: i64, message_id: i64, text: &str, file: Option<&Attachment>) -> bool {
        if self.0.len() >= MAX_CACHED_MESSAGES {
            self.0.clear();
        }
        let mut hasher = DefaultHasher::new();
        // Hash the filename and size, because one file can have several references.
        (text, file.map(|file| (&file.filename, file.size))).hash(&mut hasher);
        let digest = hasher.finish();
        self.0.insert((chat_id, message_id), digest) == Some(digest)
    }
}
