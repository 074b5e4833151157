use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::JsonObject;

/// An inbound event. Every field is untrusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Message {
    /// Identifies the event within its account, for deduplication.
    pub id: String,
    /// The conversation, in the form of a send's destination.
    pub conversation_id: String,
    /// The platform's own term, such as `private` or `group`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub conversation_type: String,
    /// The thread within the conversation.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub thread_id: String,
    /// The platform's id to reply to, which need not be `id`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reply_to: String,
    /// The id that `allow_from` is matched against.
    pub sender_id: String,
    /// The sender's display name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sender_name: String,
    /// The sender's handle, without `@`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub sender_username: String,
    /// Seconds since the Unix epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_at: Option<u64>,
    /// Empty for a new message; otherwise a word such as `edited_message`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub event_type: String,
    /// The message text.
    pub text: String,
    /// Files, by reference.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// Set if the text is a command for the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Command>,
    /// Platform-specific data, which the model does not receive, and the keys of [`quote`](Self::quote) and its siblings.
    #[serde(skip_serializing_if = "JsonObject::is_empty")]
    pub metadata: JsonObject,
}

/// A file on the platform, not yet downloaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attachment {
    /// An opaque handle with which the channel downloads the file.
    pub reference: String,
    /// Its declared media type.
    pub media_type: String,
    /// Its name, which is not a path.
    pub filename: String,
    /// Its declared size in bytes.
    pub size: Option<u64>,
    /// Platform-specific data.
    #[serde(skip_serializing_if = "JsonObject::is_empty")]
    pub metadata: JsonObject,
}

/// A command for the host, such as `/session work`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Command {
    /// Lower case, with no prefix.
    pub name: String,
    /// The rest of the text.
    pub arguments: String,
}

/// A person's answer to an approval prompt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// The id from the prompt event. It identifies one tool call of one run of one session.
    pub approval_id: String,
    /// The conversation in which the decision was made.
    pub conversation_id: String,
    /// The sender who made it.
    pub sender_id: String,
    /// True to approve.
    pub allow: bool,
}

/// An event that could not be parsed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reject {
    /// Identifies the event, if its id could be parsed.
    pub id: String,
    /// The cause of the rejection.
    pub reason: String,
    /// The event as received.
    pub raw: String,
    /// The event's source, if it is known. That chat is told once that the event could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<RejectOrigin>,
}

/// The source of a [`Reject`], with the ids that a [`Message`] would have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RejectOrigin {
    /// The conversation.
    pub conversation_id: String,
    /// The thread within it.
    #[serde(default)]
    pub thread_id: String,
    /// The sender, who must be allowed for the chat to be told.
    pub sender_id: String,
}

impl From<&Message> for RejectOrigin {
    fn from(Message { conversation_id, thread_id, sender_id, .. }: &Message) -> Self {
        Self { conversation_id: conversation_id.clone(), thread_id: thread_id.clone(), sender_id: sender_id.clone() }
    }
}

/// One event that a channel submits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "nearly every entry is a message")]
pub enum Entry {
    /// Input for the agent, or a command.
    Message(Message),
    /// Bypasses the queue and never reaches the model.
    Decision(Decision),
    /// Goes to quarantine.
    Reject(Reject),
}

/// Entries that are committed atomically with the source cursor that follows them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// In the source's order.
    pub entries: Vec<Entry>,
    /// `None` leaves the stored cursor as it is.
    pub cursor: Option<String>,
}

/// The admission result of an entry. With any verdict, the source may be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// A message is on disk, or a decision was applied.
    Accepted,
    /// The entry was admitted before.
    Duplicate,
    /// The sender is not allowed.
    Denied,
    /// The entry is invalid, and is kept for the operator.
    Quarantined,
    /// A decision matched no open prompt.
    Stale,
}

/// A batch was not stored, so its source must not be acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReceiveError {
    /// The inbox had no capacity before the timeout. Submit the batch again.
    #[error("the inbox is full")]
    Full,
    /// The write failed, or the batch exceeds a limit.
    #[error("{0}")]
    Failed(String),
}

/// A webhook request as received.
#[derive(Clone, Debug, Default)]
pub struct WebhookRequest {
    /// Lower-case names and their values.
    pub headers: Vec<(String, String)>,
    /// The exact bytes that were signed.
    pub body: Bytes,
}
