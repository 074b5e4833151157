//! The subset of the Bot API's types that the connector reads. Rare fields are boxed, so that large batches decode
//! quickly.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

#[derive(Deserialize)]
pub struct Update {
    pub update_id: i64,
    pub message: Option<Box<Message>>,
    pub edited_message: Option<Box<Message>>,
    pub channel_post: Option<Box<Message>>,
    pub edited_channel_post: Option<Box<Message>>,
    pub callback_query: Option<Box<CallbackQuery>>,
}

/// The update types that [`Update`] has fields for.
pub const UPDATE_TYPES: [&str; 5] =
    ["message", "edited_message", "channel_post", "edited_channel_post", "callback_query"];

#[derive(Deserialize)]
pub struct CallbackQuery {
    pub id: String,
    pub from: User,
    pub message: Option<Message>,
    #[serde(default)]
    pub data: String,
}

#[derive(Deserialize)]
pub struct Message {
    pub message_id: i64,
    pub date: u64,
    pub edit_date: Option<u64>,
    pub chat: Chat,
    pub from: Option<User>,
    pub sender_chat: Option<Box<Chat>>,
    pub message_thread_id: Option<i64>,
    #[serde(default)]
    pub is_topic_message: bool,
    pub direct_messages_topic: Option<DirectMessagesTopic>,
    /// Set if only the sender and the bot can see the message.
    pub ephemeral_message_id: Option<IgnoredAny>,
    pub forward_origin: Option<Box<MessageOrigin>>,
    /// Parsed separately, so that an invalid parent does not invalidate the reply.
    reply_to_message: Option<Box<RawValue>>,
    pub external_reply: Option<Box<ExternalReply>>,
    pub quote: Option<Box<TextQuote>>,
    pub media_group_id: Option<String>,
    #[serde(default, alias = "caption")]
    pub text: String,
    #[serde(default, alias = "caption_entities")]
    pub entities: Vec<Entity>,
    pub rich_message: Option<Box<Value>>,

    #[serde(default)]
    pub photo: Vec<Media>,
    pub animation: Option<Box<Media>>,
    pub audio: Option<Box<Media>>,
    pub document: Option<Box<Media>>,
    pub sticker: Option<Box<Media>>,
    pub video: Option<Box<Media>>,
    pub video_note: Option<Box<Media>>,
    pub voice: Option<Box<Media>>,

    pub checklist: Option<Box<Checklist>>,
    pub contact: Option<Box<Contact>>,
    pub dice: Option<Box<Dice>>,
    pub location: Option<Box<Location>>,
    pub poll: Option<Box<Poll>>,
    pub venue: Option<Box<Venue>>,
    /// User content that the connector cannot describe as text.
    #[serde(rename = "story", alias = "widget", alias = "game", alias = "paid_media")]
    pub other_content: Option<IgnoredAny>,
}

/// The user or the chat that sent a message.
pub struct Sender {
    pub id: i64,
    pub name: String,
    pub username: String,
}

impl Message {
    pub fn get_sender(&self) -> Sender {
        match (&self.sender_chat, &self.from) {
            // With `sender_chat`, `from` is a placeholder user that all anonymous senders share, so it must never be
            // matched against `allow_from`.
            (Some(chat), _) => chat.to_sender(),
            (None, Some(user)) => user.to_sender(),
            (None, None) => self.chat.to_sender(),
        }
    }

    /// Returns the message that this one replies to.
    pub fn parse_parent(&self) -> Option<Self> {
        let parent: Self = serde_json::from_str(self.reply_to_message.as_ref()?.get()).ok()?;
        // Every other message in a forum topic has the topic's creation message as its parent.
        let is_topic_root = self.is_topic_message && self.message_thread_id == Some(parent.message_id);
        (!is_topic_root).then_some(parent)
    }
}

#[derive(Deserialize)]
pub struct MessageId {
    pub message_id: i64,
}

#[derive(Deserialize)]
pub struct DirectMessagesTopic {
    pub topic_id: i64,
}

/// The author of a forwarded message, or of a replied-to message in another chat. At most one field is set.
#[derive(Deserialize)]
pub struct MessageOrigin {
    sender_user: Option<User>,
    sender_user_name: Option<String>,
    #[serde(alias = "chat")]
    sender_chat: Option<Chat>,
}

impl MessageOrigin {
    pub fn get_author_name(&self) -> String {
        let sender = self.sender_user.as_ref().map(User::to_sender).or(self.sender_chat.as_ref().map(Chat::to_sender));
        sender.map(|sender| sender.name).or_else(|| self.sender_user_name.clone()).unwrap_or_default()
    }
}

#[derive(Deserialize)]
pub struct ExternalReply {
    pub origin: MessageOrigin,
}

/// An excerpt of a replied-to message. For a rich message, `text` can be empty.
#[derive(Deserialize)]
pub struct TextQuote {
    pub text: String,
    #[serde(default)]
    pub rich_texts: Vec<Value>,
}

#[derive(Deserialize)]
pub struct User {
    pub id: i64,
    #[serde(default)]
    pub is_bot: bool,
    #[serde(default)]
    pub first_name: String,
    pub last_name: Option<String>,
    #[serde(default)]
    pub username: String,
}

impl User {
    pub fn to_sender(&self) -> Sender {
        let name = match &self.last_name {
            Some(last_name) => format!("{} {last_name}", self.first_name),
            None => self.first_name.clone(),
        };
        Sender { id: self.id, name, username: self.username.clone() }
    }
}

#[derive(Deserialize)]
pub struct Chat {
    pub id: i64,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub title: String,
    #[serde(default)]
    pub username: String,
    /// True for the chat that holds a channel's direct messages.
    #[serde(default)]
    pub is_direct_messages: bool,
}

impl Chat {
    pub fn is_group(&self) -> bool {
        matches!(&*self.kind, "group" | "supergroup")
    }

    fn to_sender(&self) -> Sender {
        Sender { id: self.id, name: self.title.clone(), username: self.username.clone() }
    }
}

/// The formatting of a text range, measured in UTF-16 code units.
#[derive(Deserialize)]
pub struct Entity {
    #[serde(rename = "type")]
    pub kind: String,
    pub offset: usize,
    pub length: usize,
    /// The target of a `text_link`.
    pub url: Option<String>,
    /// The target of a `text_mention`.
    pub user: Option<Box<User>>,
}

/// The fields that all media types share.
#[derive(Deserialize)]
pub struct Media {
    pub file_id: String,
    pub file_name: Option<String>,
    pub file_size: Option<u64>,
    pub mime_type: Option<String>,
    #[serde(default)]
    pub width: u32,
    /// In seconds.
    #[serde(default)]
    pub duration: u32,
    pub emoji: Option<String>,
    #[serde(default)]
    pub is_animated: bool,
    #[serde(default)]
    pub is_video: bool,
}

#[derive(Deserialize)]
pub struct Contact {
    pub first_name: String,
    #[serde(default)]
    pub last_name: String,
    pub phone_number: String,
}

#[derive(Deserialize)]
pub struct Dice {
    pub emoji: String,
    pub value: u32,
}

#[derive(Deserialize)]
pub struct Location {
    pub latitude: serde_json::Number,
    pub longitude: serde_json::Number,
}

#[derive(Deserialize)]
pub struct Venue {
    pub title: String,
    pub address: String,
}

#[derive(Deserialize)]
pub struct Poll {
    pub question: String,
    pub options: Vec<ListItem>,
}

#[derive(Deserialize)]
pub struct Checklist {
    pub title: String,
    pub tasks: Vec<ListItem>,
}

/// A poll option or a checklist task.
#[derive(Deserialize)]
pub struct ListItem {
    pub text: String,
}
