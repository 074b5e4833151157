//! The subset of Discord's gateway payloads that the connector reads.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

/// 2015-01-01T00:00:00Z, the epoch of the millisecond timestamp in a snowflake id.
const DISCORD_EPOCH_SECONDS: u64 = 1_420_070_400;

#[derive(Deserialize)]
pub struct Frame {
    pub op: u8,
    d: Option<Box<RawValue>>,
    #[serde(rename = "s")]
    pub seq: Option<u64>,
    #[serde(rename = "t")]
    pub name: Option<String>,
}

impl Frame {
    pub fn raw_data(&self) -> &str {
        self.d.as_deref().map_or("null", RawValue::get)
    }

    pub fn parse_data<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.raw_data())
    }
}

#[derive(Deserialize)]
pub struct Hello {
    pub heartbeat_interval: u64,
}

#[derive(Deserialize)]
pub struct Ready {
    pub session_id: String,
    pub resume_gateway_url: String,
}

#[derive(Deserialize)]
pub struct DiscordMessage {
    pub id: String,
    pub channel_id: String,
    pub guild_id: Option<String>,
    #[serde(rename = "type")]
    pub kind: u8,
    pub author: User,
    pub member: Option<Member>,
    #[serde(flatten)]
    pub body: Content,
    pub edited_timestamp: Option<String>,
    #[serde(default)]
    pub mentions: Vec<User>,
    #[serde(default)]
    pub mention_roles: Vec<String>,
    /// Set only in gateway events.
    pub channel_type: Option<u8>,
    /// Set only in a thread.
    pub position: Option<u64>,
    pub referenced_message: Option<ReferencedMessage>,
    /// The content of a forwarded message.
    #[serde(default)]
    pub message_snapshots: Vec<Snapshot>,
}

impl DiscordMessage {
    /// Returns the message's attachments, including those of forwarded messages.
    pub fn iter_files(&self) -> impl Iterator<Item = &File> {
        self.body
            .attachments
            .iter()
            .chain(self.message_snapshots.iter().flat_map(|snapshot| &snapshot.message.attachments))
    }
}

/// The fields that a message has in common with its forwarded copy.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Content {
    pub content: String,
    pub attachments: Vec<File>,
    pub sticker_items: Vec<Sticker>,
    pub embeds: Vec<Embed>,
    pub poll: Option<Poll>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Embed {
    pub title: Option<String>,
    pub url: Option<String>,
    pub description: Option<String>,
    pub fields: Vec<EmbedField>,
}

#[derive(Deserialize)]
pub struct EmbedField {
    pub name: String,
    pub value: String,
}

#[derive(Deserialize)]
pub struct Poll {
    pub question: PollMedia,
    pub answers: Vec<PollAnswer>,
}

#[derive(Deserialize)]
pub struct PollAnswer {
    pub poll_media: PollMedia,
}

#[derive(Deserialize)]
pub struct PollMedia {
    pub text: Option<String>,
}

#[derive(Deserialize)]
pub struct Role {
    pub id: String,
    pub tags: Option<RoleTags>,
}

#[derive(Deserialize)]
pub struct RoleTags {
    /// Set on the role that Discord manages for a bot.
    pub bot_id: Option<String>,
}

#[derive(Deserialize)]
pub struct Application {
    pub id: String,
    #[serde(default)]
    pub flags: u64,
}

/// The fields of `MESSAGE_UPDATE` that distinguish an edit from an added link preview.
#[derive(Deserialize)]
pub struct MessageUpdate {
    pub id: String,
    pub edited_timestamp: Option<String>,
}

#[derive(Deserialize)]
pub struct User {
    pub id: String,
    #[serde(default)]
    pub username: String,
    pub global_name: Option<String>,
    #[serde(default)]
    pub bot: bool,
}

#[derive(Deserialize)]
pub struct Member {
    pub nick: Option<String>,
    pub user: Option<User>,
}

#[derive(Deserialize)]
pub struct ReferencedMessage {
    pub id: String,
    pub author: User,
    #[serde(flatten)]
    pub body: Content,
    #[serde(default)]
    pub message_snapshots: Vec<Snapshot>,
}

impl From<DiscordMessage> for ReferencedMessage {
    fn from(DiscordMessage { id, author, body, message_snapshots, .. }: DiscordMessage) -> Self {
        Self { id, author, body, message_snapshots }
    }
}

#[derive(Deserialize)]
pub struct File {
    pub id: String,
    pub filename: String,
    pub content_type: Option<String>,
    pub size: u64,
    pub url: String,
}

#[derive(Deserialize)]
pub struct Sticker {
    pub name: String,
}

#[derive(Deserialize)]
pub struct Snapshot {
    pub message: Content,
}

#[derive(Deserialize)]
pub struct Interaction {
    pub id: String,
    pub token: String,
    #[serde(rename = "type")]
    pub kind: u8,
    pub guild_id: Option<String>,
    pub channel_id: Option<String>,
    /// `member` is set in a server, and `user` in a direct message.
    pub member: Option<Member>,
    pub user: Option<User>,
    pub data: Option<InteractionData>,
}

#[derive(Deserialize)]
pub struct InteractionData {
    /// Set for a button.
    pub custom_id: Option<String>,
    /// Set for a command.
    pub name: Option<String>,
    #[serde(default)]
    pub options: Vec<CommandOption>,
}

#[derive(Deserialize)]
pub struct CommandOption {
    #[serde(default)]
    pub value: Value,
}

/// Returns the creation time that is encoded in the snowflake `id`.
pub fn get_unix_seconds(id: &str) -> Option<u64> {
    id.parse().ok().map(|id: u64| (id >> 22) / 1000 + DISCORD_EPOCH_SECONDS)
}
