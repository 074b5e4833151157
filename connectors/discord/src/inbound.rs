//! Converts Discord's messages to inbox messages.

use std::time::{Duration, SystemTime};

use chanbox_guest::{
    Command, Entry, Message, MessageMetadata, Quote, cache::LookupCache, catch_up::Watermark, http, inbox,
};
use serde_json::{Value, json};

use crate::{
    api, content,
    event::{DiscordMessage, Member, ReferencedMessage, Role, User, get_unix_seconds},
    files,
};

/// `DEFAULT` and `REPLY`. The other types are system messages, such as a pin notification.
const USER_MESSAGE_TYPES: [u8; 2] = [0, 19];
const THREAD_STARTER_MESSAGE: u8 = 21;
/// `ANNOUNCEMENT_THREAD` and `PUBLIC_THREAD`. A private thread has no starter message.
const PUBLIC_THREAD_TYPES: [u8; 2] = [10, 11];
/// Discord sends a message with no content if the application lacks the intent, unless it mentions the bot's user.
const WITHHELD_CONTENT_TEXT: &str = "[Discord withheld this text, because the bot lacks the Message Content intent. \
     The bot can read a message that mentions its user.]";
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(300);
const MAX_CACHED_LOOKUPS: usize = 1000;

/// Converts the messages of one bot account.
pub struct MessageConverter {
    bot_id: String,
    mentions_only: bool,
    /// The id of the bot's managed role, by server.
    roles: LookupCache<Option<String>>,
    thread_starters: LookupCache<Option<Quote>>,
}

impl MessageConverter {
    pub fn new(bot_id: String, mentions_only: bool) -> Self {
        Self {
            bot_id,
            mentions_only,
            roles: LookupCache::new("the bot's role", MAX_CACHED_LOOKUPS),
            thread_starters: LookupCache::new("a thread's starter message", MAX_CACHED_LOOKUPS),
        }
    }

    /// Returns `None` for a message that is not input for the bot.
    pub fn convert_message(&mut self, source: &DiscordMessage) -> Option<Message> {
        let is_human = !source.author.bot && source.author.id != self.bot_id;
        if !is_human || !USER_MESSAGE_TYPES.contains(&source.kind) || self.is_command_for_other_bot(source) {
            return None;
        }
        let mentioned_role = self.find_mentioned_role(source);
        let is_addressed = source.guild_id.is_none()
            || mentioned_role.is_some()
            || source.mentions.iter().any(|user| user.id == self.bot_id)
            || source.referenced_message.as_ref().is_some_and(|parent| parent.author.id == self.bot_id);
        if self.mentions_only && !is_addressed {
            return None;
        }

        let own_text = match split_leading_mention(&source.body.content) {
            Some((id, rest)) if !rest.is_empty() && (id == self.bot_id || mentioned_role.as_deref() == Some(id)) => {
                rest
            }
            _ => &source.body.content,
        };
        let is_edit = source.edited_timestamp.is_some();
        let command = if is_addressed && !is_edit { Command::parse(own_text, '/') } else { None };
        let mut metadata = MessageMetadata { is_edit, is_addressed, ..MessageMetadata::default() };
        let mut text = content::describe_own_content(own_text, &source.body);
        let attachments = files::list_attachments(source);
        if !source.message_snapshots.is_empty() {
            let snapshots = source.message_snapshots.iter();
            let forwarded_text =
                content::join_lines(snapshots.map(|snapshot| content::describe_forwarded_content(&snapshot.message)));
            // A snapshot has no author.
            if text.is_empty() {
                text = forwarded_text;
                metadata.forwarded_from = Some(String::new());
            } else {
                metadata.quote = Some(Quote { text: forwarded_text, is_forward: true, ..Quote::default() });
            }
        }
        if text.is_empty() && attachments.is_empty() {
            if source.guild_id.is_none() || !is_addressed {
                return None;
            }
            text = WITHHELD_CONTENT_TEXT.to_owned();
        }
        if metadata.quote.is_none() && command.is_none() {
            metadata.quote =
                source.referenced_message.as_ref().map(build_quote).or_else(|| self.get_thread_starter(source));
        }

        let extra_keys = source.referenced_message.as_ref().map(|parent| json!({ "reply_to_message_id": parent.id }));
        Some(Message {
            id: [&source.id]
                .into_iter()
                .chain(&source.edited_timestamp)
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(":"),
            conversation_id: source.channel_id.clone(),
            conversation_type: get_conversation_type(source.guild_id.as_deref()),
            reply_to: source.id.clone(),
            sender_id: source.author.id.clone(),
            sender_name: get_display_name(&source.author, source.member.as_ref()),
            sender_username: source.author.username.clone(),
            sent_at: if is_edit { None } else { get_unix_seconds(&source.id) },
            event_type: if is_edit { "edited_message" } else { "" }.to_owned(),
            text,
            attachments,
            command,
            metadata: metadata.to_json_with(extra_keys),
            ..Message::default()
        })
    }

    /// Builds the reject for `source`, a message that cannot be parsed.
    pub fn reject_message(&self, source: &Value, is_direct: bool, error: &serde_json::Error) -> Entry {
        let get_text = |pointer| source.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let reject = Entry::reject(get_text("/id"), error, source.to_string());
        let is_addressed = is_direct || get_text("/content").contains(&format!("<@{}>", self.bot_id));
        if is_addressed && source["author"]["bot"] != true {
            reject.with_chat(get_text("/channel_id"), "", get_text("/author/id"))
        } else {
            reject
        }
    }

    fn is_command_for_other_bot(&self, source: &DiscordMessage) -> bool {
        split_leading_mention(&source.body.content).is_some_and(|(id, rest)| {
            id != self.bot_id
                && source.mentions.iter().any(|user| user.id == id && user.bot)
                && Command::parse(rest, '/').is_some()
        })
    }

    /// Returns the id of the bot's managed role if `source` mentions it. The role has the bot's name, so autocompletion
    /// often inserts it instead of the user.
    fn find_mentioned_role(&mut self, source: &DiscordMessage) -> Option<String> {
        if source.mention_roles.is_empty() {
            return None;
        }
        let guild_id = source.guild_id.as_ref()?;
        let fetch_role_id = || {
            let roles: Vec<Role> = api::read_if_accessible(&format!("/guilds/{}/roles", http::segment(guild_id)))?;
            let is_own = |role: &Role| role.tags.as_ref().and_then(|tags| tags.bot_id.as_ref()) == Some(&self.bot_id);
            Ok(roles.into_iter().find(is_own).map(|role| role.id))
        };
        self.roles.get_or_fetch(guild_id, fetch_role_id).flatten().filter(|id| source.mention_roles.contains(id))
    }

    /// A thread's first message refers to the message from which it was started. In a forum it is the post itself, and
    /// has the thread's id.
    fn get_thread_starter(&mut self, source: &DiscordMessage) -> Option<Quote> {
        let is_in_thread =
            source.channel_type.map_or(source.position.is_some(), |kind| PUBLIC_THREAD_TYPES.contains(&kind));
        let is_allowed = || inbox::allows(&source.author.id) || inbox::allows(&source.channel_id);
        if !is_in_thread || source.id == source.channel_id || !is_allowed() {
            return None;
        }
        let fetch_starter = || {
            let path = format!("/channels/{}/messages?limit=1&after=0", http::segment(&source.channel_id));
            let messages: Vec<DiscordMessage> = api::read_if_accessible(&path)?;
            let starter = messages.into_iter().next().and_then(|first| match first.kind {
                THREAD_STARTER_MESSAGE => first.referenced_message,
                _ if first.id == source.channel_id => Some(first.into()),
                _ => None,
            });
            Ok(starter.as_ref().map(build_quote))
        };
        self.thread_starters.get_or_fetch(&source.channel_id, fetch_starter).flatten()
    }

    /// Discards the cached text of the edited message `id`, which is also the id of a thread that it started.
    pub fn invalidate_message(&mut self, id: &str) {
        self.thread_starters.invalidate(id);
    }
}

/// Returns true if `edited_timestamp` belongs to an edit that may not have been received yet. Discord also sends an
/// update when an edited message is pinned, or gains a thread or a link preview.
pub fn is_new_edit(edited_timestamp: &str, watermark: Watermark) -> bool {
    let threshold = SystemTime::UNIX_EPOCH + Duration::from_secs(watermark.unix_seconds());
    humantime::parse_rfc3339(edited_timestamp).ok().is_none_or(|edited_at| edited_at + MAX_CLOCK_SKEW >= threshold)
}

pub fn get_conversation_type(guild_id: Option<&str>) -> String {
    if guild_id.is_some() { "guild" } else { "dm" }.to_owned()
}

pub fn get_display_name(user: &User, member: Option<&Member>) -> String {
    member.and_then(|member| member.nick.as_ref()).or(user.global_name.as_ref()).unwrap_or(&user.username).clone()
}

fn build_quote(parent: &ReferencedMessage) -> Quote {
    let snapshots = parent.message_snapshots.iter().map(|snapshot| &snapshot.message);
    let text = content::join_lines([&parent.body].into_iter().chain(snapshots).map(content::describe_quoted_content));
    let text = if text.is_empty() { WITHHELD_CONTENT_TEXT.to_owned() } else { text };
    Quote { text, author: get_display_name(&parent.author, None), ..Quote::default() }
}

/// Returns the id in a leading mention of a user or a role, and the text after it.
fn split_leading_mention(text: &str) -> Option<(&str, &str)> {
    let (id, rest) = text.strip_prefix("<@")?.trim_start_matches(['!', '&']).split_once('>')?;
    Some((id, rest.trim_start()))
}
