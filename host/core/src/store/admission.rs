//! The arguments and results of admission to the inbox.

use std::time::Duration;

use crate::{
    contract::{ChannelName, Message, Reject},
    model::{AccountId, Chat, HostId, ItemId, SessionId, Task},
};

/// The maximum number of quarantined entries for each channel. They are exempt from backpressure, so the oldest are deleted.
pub const QUARANTINE_LIMIT: u32 = 1000;

/// The number of one chat's pending items that count as load. Beyond it, a chat that floods is buffered instead of
/// applying backpressure to a source that other chats share.
pub const MAX_LOAD_PER_CHAT: usize = 100;

/// The maximum number of denied senders that are stored for each channel.
pub const MAX_DENIED_SENDERS: usize = 200;

/// A batch to commit atomically.
#[derive(Clone, Debug)]
pub struct Admission {
    /// The admitting host. To write a cursor, it must hold the channel's lease.
    pub host: HostId,
    /// The channel that received the batch.
    pub channel: ChannelName,
    /// The scope of the cursor and the deduplication keys.
    pub account: AccountId,
    /// The valid messages from allowed senders, in source order.
    pub items: Vec<NewInboxItem>,
    /// The entries to quarantine. They leave no deduplication key, so a corrected redelivery is admitted.
    pub rejects: Vec<Reject>,
    /// `None` leaves the stored cursor unchanged.
    pub cursor: Option<String>,
    /// Applied only if there are `items`.
    pub limits: AdmissionLimits,
    /// If there are `items`, the channel's stored bytes must be below this.
    pub disk_quota: u64,
}

/// A message to queue, unless its id is a duplicate.
#[derive(Clone, Debug)]
pub struct NewInboxItem {
    /// The deduplication key.
    pub message_id: String,
    /// The message's [`Entry`](crate::Entry) as JSON, which the caller encodes outside the transaction.
    pub entry_json: String,
    /// The work that it requests.
    pub task: Task,
    /// The session that it is queued in.
    pub target: SessionTarget,
    /// Delays the item. Until it is claimed, the sender's next [`Task::Chat`] in its session is offered to
    /// [`Message::try_append`], and on success replaces the delay with its own instead of becoming an item.
    pub hold: Option<Duration>,
}

/// Selects a new item's session. It is resolved in the admitting transaction, so a switch happens exactly once, and
/// between the messages that surround it.
#[derive(Clone, Debug)]
pub enum SessionTarget {
    /// This session, which is created if it is missing and marked as shared unless a chat owns it.
    Shared(SessionId),
    /// A session of the conversation that sent the message.
    Chat {
        /// The conversation.
        conversation_id: String,
        /// Selects among its sessions.
        selector: SessionSelector,
        /// The title for the session, if it has none.
        title: String,
    },
}

/// Selects one of a chat's sessions, and attaches the chat to it.
#[derive(Clone, Debug)]
pub enum SessionSelector {
    /// The attached session, or else a new one.
    Attached,
    /// A new session with this id.
    New(SessionId),
    /// The most recently active session with this id or title that the chat owns or has been offered. An offered
    /// session is unavailable while it runs, since that run has the operator's authority.
    Named {
        /// The id, or the title in any ASCII case.
        name: String,
        /// Replaces the item's task if session not found. The item then goes to the attached one.
        fallback: Task,
    },
}

/// A chat command that the host executes without an inbox item.
#[derive(Clone, Debug)]
pub struct NewCommand {
    /// The admitting host.
    pub host: HostId,
    /// The scope of the deduplication key.
    pub account: AccountId,
    /// The deduplication key.
    pub message_id: String,
    /// Set if the command stops a chat's input.
    pub stop: Option<StopRequest>,
}

/// Stops the work on one chat's messages whose task is [`Task::Chat`], in whichever sessions they are.
///
/// Each running one that is not yet [stopped](crate::ClaimedItem::is_stopped) is marked as such. If there is none, the
/// oldest one that is waiting for a claim is discarded.
#[derive(Clone, Debug)]
pub struct StopRequest {
    /// The chat that sent the messages.
    pub chat: Chat,
    /// The sender of the command. Another sender's message is stopped only if it is running in `thread_id`, where
    /// that sender sees the confirmation.
    pub sender_id: String,
    /// The thread of the command.
    pub thread_id: String,
    /// The note of the discarded item.
    pub note: String,
}

/// A newly queued item, or the held one that a message was appended to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdmittedItem {
    /// Its id.
    pub id: ItemId,
    /// Its session.
    pub session: SessionId,
}

/// The operator's input to the session that the message's `conversation_id` names.
#[derive(Clone, Debug)]
pub struct OperatorInput {
    /// The built-in channel that it is stored under.
    pub channel: ChannelName,
    /// That channel's account.
    pub account: AccountId,
    /// The input. Each attachment's `reference` is the id of a staged upload.
    pub message: Message,
    /// See [`NewInboxItem::entry_json`].
    pub entry_json: String,
    /// The work that it requests.
    pub task: Task,
    /// The title for the session, if it has none.
    pub title: String,
    /// Not applied to a repeated input.
    pub limits: AdmissionLimits,
}

/// The thresholds for backpressure. A batch that passes them is admitted whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AdmissionLimits {
    /// Below this total load, any channel may add items.
    pub total_load: usize,
    /// Below this load of its own, a channel may add items whatever the total.
    pub channel_load: usize,
    /// The hard limit on a channel's pending items.
    pub channel_items: usize,
}

/// The items that are queued, running or being admitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InboxDepth {
    /// The number over all channels, counting at most [`MAX_LOAD_PER_CHAT`] for each chat.
    pub total_load: usize,
    /// The same for one channel.
    pub channel_load: usize,
    /// The full number for that channel.
    pub channel_items: usize,
}

impl AdmissionLimits {
    /// Returns true if a channel may add items at `depth`.
    pub fn has_capacity(&self, depth: InboxDepth) -> bool {
        depth.channel_items < self.channel_items
            && (depth.total_load < self.total_load || depth.channel_load < self.channel_load)
    }
}

/// The limits on one channel's stored webhook requests.
#[derive(Clone, Copy, Debug)]
pub struct WebhookBacklogLimits {
    /// The maximum number of requests.
    pub request_count: u64,
    /// Their maximum total size.
    pub total_bytes: u64,
}
