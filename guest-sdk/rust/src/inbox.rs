//! The durable queue of inbound entries. Only `listen` may use it.

use std::{fmt::Display, time::Duration};

pub use crate::backlog::Backlog;
use crate::{
    Context, Entry, Error, Reject, Result, Verdict,
    bindings::chanbox::connector::inbox::{self, ReceiveError},
    host::to_millis,
};

/// Commits `entries` and `cursor` atomically, and returns a verdict for each entry. Blocks while the inbox is full.
///
/// Acknowledge events to the source only after this succeeds.
pub fn receive(entries: &[Entry], cursor: Option<&str>) -> Result<Vec<Verdict>> {
    commit_batch(entries, cursor, None)?.context("the inbox is full")
}

/// Like [`receive`], for a listener that must send heartbeats. Returns `None` if the inbox is still full after
/// `timeout`: retry with the same batch.
pub fn receive_within(entries: &[Entry], cursor: Option<&str>, timeout: Duration) -> Result<Option<Vec<Verdict>>> {
    commit_batch(entries, cursor, Some(to_millis(timeout)))
}

/// Returns true if the host admits `sender_id` in every conversation, or if it is a conversation in `allow_chats`.
///
/// Use it to skip lookups, never to drop a message: [`receive`] enforces the allowlist and handles pairing.
pub fn allows(sender_id: &str) -> bool {
    inbox::allows(sender_id)
}

fn commit_batch(entries: &[Entry], cursor: Option<&str>, timeout_ms: Option<u32>) -> Result<Option<Vec<Verdict>>> {
    match inbox::receive(entries, cursor, timeout_ms) {
        Ok(verdicts) => Ok(Some(verdicts)),
        Err(ReceiveError::Full) => Ok(None),
        Err(ReceiveError::Failed(reason)) => Err(Error::failed(reason)),
    }
}

impl Entry {
    /// Creates an entry for an unparsable event, which the host quarantines. `id` may be empty.
    pub fn reject(id: impl Into<String>, reason: impl Display, raw: impl Into<String>) -> Self {
        Self::Reject(Reject { id: id.into(), reason: reason.to_string(), raw: raw.into(), ..Reject::default() })
    }

    /// Sets the chat of a reject whose event was addressed to the bot, so that the host tells its sender.
    #[must_use]
    pub fn with_chat(mut self, conversation_id: &str, thread_id: &str, sender_id: &str) -> Self {
        if let Self::Reject(reject) = &mut self {
            let chat = serde_json::json!({ "conversation_id": conversation_id, "thread_id": thread_id, "sender_id": sender_id });
            reject.metadata = chat.to_string();
        }
        self
    }
}
