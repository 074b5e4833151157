use std::time::Duration;

/// The state of one draft: a message that shows the start of a reply while the agent writes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Draft {
    /// A random number from 1 to 2^31 - 1 that identifies the draft.
    pub number: u32,
    /// The id of the message that the draft has begun. Empty until then, and for a preview that expires by itself.
    pub message_id: String,
    /// True once the text exceeds one message, so that further updates would show nothing new.
    pub is_full: bool,
}

impl Draft {
    /// Creates a draft that has not begun.
    pub fn generate() -> Self {
        Self { number: fastrand::u32(1..1 << 31), message_id: String::new(), is_full: false }
    }
}

/// The rate limits that the host applies to a channel's drafts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DraftLimits {
    /// The minimum time between two updates of one draft.
    pub interval: Duration,
    /// The sustained rate of updates on the whole channel.
    pub max_per_minute: u32,
    /// The maximum number of draft calls in flight.
    pub max_concurrent_calls: usize,
}

impl Default for DraftLimits {
    fn default() -> Self {
        Self { interval: Duration::from_secs(1), max_per_minute: 600, max_concurrent_calls: 4 }
    }
}
