//! Converts updates to inbox entries.

use std::collections::VecDeque;

use chanbox_guest::{Command, Connection, Decision, Entry, Message, MessageMetadata, Result, log};
use serde::Serialize;

use crate::{
    content, entities,
    revisions::RevisionCache,
    rich_message::FlatMessage,
    target::TOPIC_SEPARATOR,
    update::{self, CallbackQuery, MessageOrigin, Sender, Update, User},
};

/// Telegram Desktop splits a long paste at a text boundary anywhere in the second half of the 4,096-unit limit.
const MIN_SPLIT_TEXT_LENGTH: usize = 2048;
const MAX_TRACKED_CONTINUATIONS: usize = 100;

/// Converts the events of one bot account to inbox entries.
pub struct EventParser {
    bot_id: i64,
    bot_username: String,
    mentions_only: bool,
    revisions: RevisionCache,
    continuations: VecDeque<Continuation>,
}

/// Identifies the next message of an album or a split text that is addressed to the bot. Only the first one contains
/// the mention.
#[derive(PartialEq)]
struct Continuation {
    conversation_id: String,
    sender_id: String,
    group_id: Option<String>,
}

/// The connector's own metadata keys.
#[derive(Serialize)]
struct TelegramMetadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    media_group_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to_message_id: Option<String>,
}

impl EventParser {
    pub fn new(connection: Connection, mentions_only: bool) -> Result<Self> {
        Ok(Self {
            bot_id: connection.account_id.parse()?,
            bot_username: connection.state,
            mentions_only,
            revisions: RevisionCache::default(),
            continuations: VecDeque::new(),
        })
    }

    /// Returns `None` for an update that is not input, such as a bot's message or a service message.
    pub fn parse_update(&mut self, update: Update) -> Option<Entry> {
        let id = update.update_id.to_string();
        if let Some(query) = update.callback_query {
            return convert_callback_query(id, *query);
        }
        let new_message = update.message.or(update.channel_post);
        let is_edit = new_message.is_none();
        let source = new_message.or(update.edited_message).or(update.edited_channel_post)?;
        if self.is_from_bot(&source) {
            return None;
        }
        if source.ephemeral_message_id.is_some() {
            log::info("ignored an ephemeral message, because a reply would be visible to the whole group");
            return None;
        }
        Some(Entry::Message(Message { id, ..self.convert_message(&source, is_edit)? }))
    }

    fn convert_message(&mut self, source: &update::Message, is_edit: bool) -> Option<Message> {
        // An edit or a forward would replay a command from another time or another user.
        let command = match parse_command(&source.text) {
            _ if source.forward_origin.is_some() => None,
            Some((_, Some(target))) if !self.is_bot_username(target) => return None,
            Some((command, _)) if !is_edit => Some(command),
            _ => None,
        };
        let (mut text, attachments) = content::extract_content(source);
        let is_unchanged =
            self.revisions.record_revision(source.chat.id, source.message_id, &text, attachments.first());
        // Each live location update arrives as an edit, and would otherwise start a run.
        if text.is_empty() && !is_edit {
            text = content::describe_content(source).unwrap_or_default();
        }
        if (text.is_empty() && attachments.is_empty()) || (is_unchanged && is_edit) {
            return None;
        }

        let envelope = build_envelope(source, source.get_sender());
        let parent = source.parse_parent();
        let mut metadata = MessageMetadata {
            quote: content::extract_quote(source, parent.as_ref()),
            forwarded_from: source.forward_origin.as_deref().map(MessageOrigin::get_author_name),
            is_edit,
            is_addressed: self.is_addressed(source, parent.as_ref()),
            ..MessageMetadata::default()
        };
        if !is_edit {
            metadata.group_id = source.media_group_id.clone();
            metadata.may_continue = entities::count_utf16_units(&source.text) > MIN_SPLIT_TEXT_LENGTH;
            if source.chat.is_group() {
                self.track_continuation(&envelope, &mut metadata);
            }
        }
        if self.mentions_only && source.chat.is_group() && !metadata.is_addressed && command.is_none() {
            return None;
        }
        let metadata = metadata.to_json_with(TelegramMetadata {
            media_group_id: source.media_group_id.clone(),
            reply_to_message_id: parent.map(|parent| parent.message_id.to_string()),
        });
        let event_type = if is_edit { "edited_message" } else { "" }.to_owned();
        Some(Message { event_type, text, attachments, command, metadata, ..envelope })
    }

    /// Replying to another bot could start an infinite loop. With `sender_chat`, `from` is a placeholder bot.
    fn is_from_bot(&self, source: &update::Message) -> bool {
        source.from.as_ref().is_some_and(|user| user.id == self.bot_id || (user.is_bot && source.sender_chat.is_none()))
    }

    fn is_bot_username(&self, username: &str) -> bool {
        username.eq_ignore_ascii_case(&self.bot_username)
    }

    /// Returns true if `source` is a direct message, replies to the bot, or mentions it.
    fn is_addressed(&self, source: &update::Message, parent: Option<&update::Message>) -> bool {
        let is_bot = |user: &User| user.id == self.bot_id;
        let is_mention = |entity: &update::Entity| match &*entity.kind {
            "mention" | "bot_command" => entities::extract_text(&source.text, entity)
                .split_once('@')
                .is_some_and(|(_, username)| self.is_bot_username(username)),
            "text_mention" => entity.user.as_deref().is_some_and(is_bot),
            _ => false,
        };
        let has_rich_mention = |message: FlatMessage<'_>| {
            message.mentioned_user_ids.contains(&self.bot_id)
                || message.mentioned_usernames.iter().any(|username| self.is_bot_username(username))
        };
        let rich_message = source.rich_message.as_ref();
        source.chat.kind == "private"
            || source.chat.is_direct_messages
            || parent.and_then(|parent| parent.from.as_ref()).is_some_and(is_bot)
            || source.entities.iter().any(is_mention)
            || rich_message.is_some_and(|message| has_rich_mention(FlatMessage::from_blocks(&message["blocks"])))
    }

    /// Marks a message as addressed if it continues an addressed one.
    fn track_continuation(&mut self, envelope: &Message, metadata: &mut MessageMetadata) {
        let continuation = Continuation {
            conversation_id: envelope.conversation_id.clone(),
            sender_id: envelope.sender_id.clone(),
            group_id: metadata.group_id.clone(),
        };
        if let Some(index) = self.continuations.iter().position(|expected| *expected == continuation) {
            self.continuations.remove(index);
            metadata.is_addressed = true;
        }
        if metadata.is_addressed && (metadata.may_continue || metadata.group_id.is_some()) {
            self.continuations.truncate(MAX_TRACKED_CONTINUATIONS - 1);
            self.continuations.push_front(continuation);
        }
    }
}

/// Parses a command, and the username of its target bot if it names one, as in `/new@some_bot`.
fn parse_command(text: &str) -> Option<(Command, Option<&str>)> {
    let word = text.strip_prefix('/')?.split(char::is_whitespace).next()?;
    let (name, target) = word.split_once('@').map_or((word, None), |(name, target)| (name, Some(target)));
    if target.is_some_and(|target| !target.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')) {
        return None;
    }
    let mut command = Command::parse(&format!("/{name}{}", &text[1 + word.len()..]), '/')?;
    // A pairing link sends `/start CODE`. Any other link's payload is input for the agent.
    if command.name == "start" && is_pairing_code(&command.arguments) {
        command.name = "pair".into();
    }
    Some((command, target))
}

/// Returns true if `text` has the format of the host's codes, such as `7KQ2-M9XD-4TWB`.
fn is_pairing_code(text: &str) -> bool {
    let is_group = |group: &str| group.len() == 4 && group.bytes().all(|byte| byte.is_ascii_alphanumeric());
    text.split('-').count() == 3 && text.split('-').all(is_group)
}

/// Converts an approval button press to a decision, and any other to a message whose text is the callback data.
fn convert_callback_query(id: String, query: CallbackQuery) -> Option<Entry> {
    let envelope = build_envelope(&query.message?, query.from.to_sender());
    if let Some(decision) = Decision::from_button(&query.data, &envelope.conversation_id, &envelope.sender_id) {
        return Some(Entry::Decision(decision));
    }
    // A bot receives callback queries only for its own buttons, so each is addressed to it.
    let metadata = MessageMetadata { is_addressed: true, ..MessageMetadata::default() }.to_json();
    let event_type = "callback_query".to_owned();
    Some(Entry::Message(Message { id, sent_at: None, event_type, text: query.data, metadata, ..envelope }))
}

/// Builds a message with only the conversation, sender and timestamp fields.
fn build_envelope(source: &update::Message, sender: Sender) -> Message {
    let (conversation_id, conversation_type, thread) = match &source.direct_messages_topic {
        // Each topic is one subscriber's private chat with the channel, so it must not share a session with the others.
        Some(topic) => (format!("{}{TOPIC_SEPARATOR}{}", source.chat.id, topic.topic_id), "private", None),
        // Outside a forum topic, `message_thread_id` identifies a reply chain, which is not a valid send target.
        None if !source.is_topic_message => (source.chat.id.to_string(), &*source.chat.kind, None),
        None => (source.chat.id.to_string(), &*source.chat.kind, source.message_thread_id),
    };
    Message {
        conversation_id,
        conversation_type: conversation_type.to_owned(),
        thread_id: thread.map(|id| id.to_string()).unwrap_or_default(),
        // A message that Telegram has scheduled has id 0, and cannot be replied to.
        reply_to: if source.message_id == 0 { String::new() } else { source.message_id.to_string() },
        sender_id: sender.id.to_string(),
        sender_name: sender.name,
        sender_username: sender.username,
        sent_at: Some(source.edit_date.unwrap_or(source.date)),
        ..Message::default()
    }
}
