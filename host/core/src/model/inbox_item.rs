//! Inbox items and their states.

use std::{fmt, time::SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ids::{ItemId, SessionId},
    send::UndeliveredMessage,
};
use crate::contract::{ChannelName, Entry};

/// The state of an inbox item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ItemState {
    /// Waiting for a run.
    Queued,
    /// Claimed by a host, which may have crashed since.
    Running,
    /// The run completed.
    Done,
    /// The run ended, but its reply did not reach the chat. Undelivered messages are kept for a resend.
    Unanswered,
    /// The run ended in an error. It runs again only if the operator retries it.
    Failed,
    /// The run was cancelled or crashed, possibly after a side effect. It runs again only if the operator retries it.
    Interrupted,
    /// The entry was invalid, and never ran.
    Quarantined,
    /// The operator discarded it, or its chat stopped it.
    Discarded,
}

impl ItemState {
    /// Every state.
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Running,
        Self::Done,
        Self::Unanswered,
        Self::Failed,
        Self::Interrupted,
        Self::Quarantined,
        Self::Discarded,
    ];

    /// Returns true for the states in which a run has ended without answering.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Unanswered | Self::Failed | Self::Interrupted)
    }
}

impl fmt::Display for ItemState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The work that an inbox item requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Run the agent on a chat's message.
    #[default]
    Chat,
    /// Run the agent on the operator's message.
    Local,
    /// Send this text in answer to a chat command.
    Answer(String),
    /// Compact the session's context, and report the result.
    Compact,
    /// Tell the chat the id and title of the item's session.
    ShowSession,
    /// Tell the chat which sessions it can switch to.
    ListSessions,
}

impl Task {
    /// Returns true if the host handles it without a run of the agent.
    pub fn is_host_task(&self) -> bool {
        !matches!(self, Self::Chat | Self::Local)
    }
}

/// One entry that a channel submitted. Print its text through [`Escaped`](crate::Escaped).
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct InboxItem {
    /// The item's id.
    pub id: ItemId,
    /// The current state.
    pub state: ItemState,
    /// The channel that submitted it.
    pub channel: ChannelName,
    /// The session that it was admitted to; empty if it was quarantined.
    pub session: SessionId,
    /// The time of its admission.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub received_at: SystemTime,
    /// The time of its last state change.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub updated_at: SystemTime,
    /// The earliest time of its next scheduled attempt: a run after an outage, or a resend.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub due_at: Option<SystemTime>,
    /// The number of times that it has been claimed.
    pub attempts: u32,
    /// The reason for its state, or empty.
    pub note: String,
    /// The messages of its run that provably did not arrive.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undelivered: Vec<UndeliveredMessage>,
    /// The message, or the reject that it was quarantined as.
    #[serde(flatten)]
    pub entry: Entry,
}

/// Selects the inbox items to list.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InboxFilter {
    /// Only items in this state.
    pub state: Option<ItemState>,
    /// Only items from this channel.
    pub channel: Option<ChannelName>,
    /// Only items with a smaller id, for paging.
    pub before: Option<ItemId>,
    /// The maximum number to return; 50 by default.
    pub limit: u32,
}

impl Default for InboxFilter {
    fn default() -> Self {
        Self { state: None, channel: None, before: None, limit: 50 }
    }
}

/// An operator's change to an inbox item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemChange {
    /// Queues the item for a new run, and drops its undelivered messages. Earlier runs may have sent something.
    Retry,
    /// Schedules one new attempt at the item's undelivered messages, without a run.
    Resend,
    /// Ends the item, so that it never runs and can be pruned.
    Discard,
}

impl ItemChange {
    /// Returns true if the change applies to `item`. A backend evaluates this in the transaction that makes it.
    pub fn applies_to(self, item: &InboxItem) -> bool {
        match self {
            Self::Retry => item.state.is_failure(),
            Self::Resend => item.state.is_failure() && !item.undelivered.is_empty(),
            Self::Discard => {
                item.state.is_failure() || matches!(item.state, ItemState::Queued | ItemState::Quarantined)
            }
        }
    }

    pub(crate) fn describe_precondition(self) -> &'static str {
        match self {
            Self::Retry => "only an unanswered, failed or interrupted item can be retried",
            Self::Resend => "only an item with undelivered messages can be resent",
            Self::Discard => "only a queued, unanswered, failed, interrupted or quarantined item can be discarded",
        }
    }
}

/// The result of submitting the operator's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct InputReceipt {
    /// The input's inbox item.
    pub item: ItemId,
    /// True if the same input had been submitted before.
    pub duplicate: bool,
}
