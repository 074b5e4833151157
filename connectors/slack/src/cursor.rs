//! The listener's durable state. Socket Mode has no stream position, so the cursor can be committed at any time.

use std::collections::VecDeque;

use chanbox_guest::{Result, catch_up::Watermark, inbox};
use serde::{Deserialize, Serialize};

/// Together, these use about two thirds of the maximum cursor size.
const MAX_THREADS: usize = 1000;
const MAX_CONVERSATIONS: usize = 300;

#[derive(Default, Serialize, Deserialize)]
pub struct Cursor {
    pub watermark: Watermark,
    /// The conversations in which a message was seen, from least to most recently used. A catch-up reads these even if
    /// the app lacks the scopes to list its conversations.
    pub conversations: VecDeque<Conversation>,
    /// The keys of the threads in which the bot has posted, from least to most recently used. Every message in one is
    /// treated as a reply to the bot.
    threads: VecDeque<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub id: String,
    /// The `channel_type` of its events.
    pub kind: String,
}

impl Cursor {
    /// Accepts JSON, or a whitespace-separated list of thread keys, which is the format of earlier releases.
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|_| Self {
            threads: text.split_whitespace().map(str::to_owned).collect(),
            ..Self::default()
        })
    }

    pub fn commit(&self) -> Result<()> {
        inbox::receive(&[], Some(&serde_json::to_string(self)?))?;
        Ok(())
    }

    /// Commits the cursor if `conversation` is new.
    pub fn record_conversation(&mut self, conversation: Conversation) -> Result<()> {
        if mark_used(&mut self.conversations, conversation, MAX_CONVERSATIONS) { self.commit() } else { Ok(()) }
    }

    /// Commits the cursor if `thread` is new.
    pub fn record_reply(&mut self, channel: &str, thread: &str) -> Result<()> {
        if mark_used(&mut self.threads, build_thread_key(channel, thread), MAX_THREADS) {
            self.commit()
        } else {
            Ok(())
        }
    }

    pub fn has_replied(&self, channel: &str, thread: &str) -> bool {
        self.threads.contains(&build_thread_key(channel, thread))
    }

    /// Returns the `ts` of each thread of `channel` in which the bot has posted, most recently used first.
    pub fn iter_threads(&self, channel: &str) -> impl Iterator<Item = &str> {
        self.threads.iter().rev().filter_map(move |key| key.strip_prefix(channel)?.strip_prefix(':'))
    }
}

pub fn build_thread_key(channel: &str, thread: &str) -> String {
    format!("{channel}:{thread}")
}

/// Moves `item` to the end of an LRU list. Returns true if it was absent.
fn mark_used<T: PartialEq>(items: &mut VecDeque<T>, item: T, capacity: usize) -> bool {
    let previous_item = items.iter().rposition(|existing| *existing == item).and_then(|index| items.remove(index));
    items.push_back(item);
    items.drain(..items.len().saturating_sub(capacity));
    previous_item.is_none()
}
