//! The subset of Socket Mode payloads that the connector reads.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

#[derive(Deserialize)]
pub struct Envelope<'a> {
    #[serde(rename = "type")]
    pub kind: String,
    pub envelope_id: Option<String>,
    #[serde(borrow)]
    pub payload: Option<&'a RawValue>,
    /// Set in a `disconnect` envelope.
    #[serde(default)]
    pub reason: String,
    /// Set in a `hello` envelope.
    #[serde(default)]
    pub num_connections: u32,
}

#[derive(Deserialize)]
pub struct EventCallback {
    /// Absent from an `app_rate_limited` callback.
    pub event: Option<Event>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Message(Box<MessageEvent>),
    AppMention(Box<MessageEvent>),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct MessageEvent {
    pub channel: String,
    /// Absent from an `app_mention`.
    pub channel_type: Option<String>,
    #[serde(flatten)]
    pub post: SlackMessage,
    /// The current and the previous version, in a `message_changed` event.
    pub message: Option<SlackMessage>,
    pub previous_message: Option<SlackMessage>,
}

#[derive(Deserialize)]
pub struct SlackMessage {
    pub ts: String,
    pub subtype: Option<String>,
    pub user: Option<String>,
    pub bot_id: Option<String>,
    /// The display name of an app that posts without a user.
    pub username: Option<String>,
    #[serde(default)]
    pub text: String,
    pub thread_ts: Option<String>,
    pub parent_user_id: Option<String>,
    pub edited: Option<Edit>,
    #[serde(default)]
    pub files: Vec<File>,
    #[serde(default)]
    pub attachments: Vec<SecondaryAttachment>,
    #[serde(default)]
    pub blocks: Vec<Value>,
}

/// A link preview, a pasted table, an app's content, or another message.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SecondaryAttachment {
    /// True for a forwarded message.
    pub is_share: bool,
    /// True for the preview of a link to a message.
    pub is_msg_unfurl: bool,
    pub author_name: Option<String>,
    pub pretext: Option<String>,
    pub title: Option<String>,
    pub text: Option<String>,
    pub fields: Vec<Value>,
    pub blocks: Vec<Value>,
    pub files: Vec<File>,
}

impl SecondaryAttachment {
    pub fn is_message(&self) -> bool {
        self.is_share || self.is_msg_unfurl
    }
}

#[derive(Deserialize)]
pub struct Edit {
    pub ts: String,
}

/// A file. One from another workspace may have few fields other than `id`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct File {
    pub id: String,
    pub name: String,
    pub mimetype: String,
    pub size: Option<u64>,
    /// Unlike `url_private`, it never refers to a transcoded copy of audio or video.
    pub url_private_download: Option<String>,
    pub is_external: bool,
}

#[derive(Deserialize)]
pub struct SlashCommand {
    pub trigger_id: String,
    pub channel_id: String,
    pub user_id: String,
    #[serde(default)]
    pub text: String,
}

#[derive(Deserialize)]
pub struct Interaction {
    pub user: ObjectId,
    pub channel: Option<ObjectId>,
    #[serde(default)]
    pub actions: Vec<BlockAction>,
    pub response_url: Option<String>,
    pub message: Option<InteractionMessage>,
}

#[derive(Deserialize)]
pub struct InteractionMessage {
    #[serde(default)]
    pub blocks: Vec<Value>,
}

#[derive(Deserialize)]
pub struct ObjectId {
    pub id: String,
}

#[derive(Deserialize)]
pub struct BlockAction {
    pub value: Option<String>,
}

/// Returns the whole seconds of a `ts`, such as `1790000000.000100`.
pub fn parse_unix_seconds(ts: &str) -> Option<u64> {
    ts.split('.').next()?.parse().ok()
}
