//! The listener's durable state, which survives reconnects and host restarts.

use std::collections::VecDeque;

use chanbox_guest::{Result, catch_up::Watermark, scratch};
use serde::{Deserialize, Serialize};

/// The number of consecutive short-lived resumes after which the session is discarded as faulty.
const MAX_RESUME_ATTEMPTS: u32 = 3;
const RESUME_COUNT_KEY: &str = "resumes";
/// Each commit stores the whole cursor, and this many conversations take 12 KB.
const MAX_CONVERSATIONS: usize = 200;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    #[serde(flatten)]
    pub session: Option<Session>,
    pub watermark: Watermark,
    /// True from the end of a session until the messages since `watermark` are read from history and committed.
    pub has_gap: bool,
    /// The conversations that had input, from least to most recently used. A bot cannot list its direct conversations.
    pub conversations: VecDeque<Conversation>,
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub resume_url: String,
    /// The sequence number of the last received event. In a stored cursor, every event up to it is committed or ignored.
    pub seq: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Conversation {
    pub id: String,
    /// `None` for a direct conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guild_id: Option<String>,
}

impl Cursor {
    /// Returns the cursor of a first start if `text` is empty.
    pub fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }

    pub fn encode(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub fn record_conversation(&mut self, conversation: Conversation) {
        self.conversations.retain(|existing| existing.id != conversation.id);
        self.conversations.push_back(conversation);
        self.conversations.drain(..self.conversations.len().saturating_sub(MAX_CONVERSATIONS));
    }
}

/// The count is in scratch storage because the host restarts `listen` in a new instance.
fn get_resume_count() -> u32 {
    scratch::get(RESUME_COUNT_KEY).and_then(|count| count.parse().ok()).unwrap_or(0)
}

pub fn can_attempt_resume() -> bool {
    get_resume_count() < MAX_RESUME_ATTEMPTS
}

pub fn record_resume_attempt() -> Result<()> {
    scratch::set(RESUME_COUNT_KEY, &(get_resume_count() + 1).to_string())
}

pub fn reset_resume_count() -> Result<()> {
    scratch::remove(RESUME_COUNT_KEY)
}
