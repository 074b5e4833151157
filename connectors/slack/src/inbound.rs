//! Converts Slack's messages and slash commands to inbox messages.

use chanbox_guest::{Attachment, Command, Entry, Message, MessageMetadata, Quote, inbox};
use serde_json::Value;

use crate::{
    content,
    cursor::{Conversation, Cursor},
    event::{File, SecondaryAttachment, SlackMessage, SlashCommand, parse_unix_seconds},
    lookups::{Lookups, UserProfile},
    markup,
};

/// Slack splits a text at about 4,000 characters, at a line break if there is one.
const MIN_SPLIT_CHARS: usize = 3800;
/// The maximum interval between the messages of a split text.
const MAX_SPLIT_INTERVAL_SECONDS: u64 = 2;

/// Converts the messages of one bot account.
pub struct MessageConverter {
    pub bot_id: String,
    pub lookups: Lookups,
    mentions_only: bool,
    /// The latest message that may continue. Its continuation has no mention, and no reference to it.
    split_message: Option<Message>,
}

impl MessageConverter {
    pub fn new(bot_id: String, mentions_only: bool) -> Self {
        Self { bot_id, lookups: Lookups::new(), mentions_only, split_message: None }
    }

    /// Returns `None` for a message that is not input for the bot.
    pub fn convert_message(
        &mut self,
        conversation: &Conversation,
        post: SlackMessage,
        cursor: &Cursor,
    ) -> Option<Message> {
        let channel = &conversation.id;
        let is_direct = conversation.kind == "im";
        let sender_id = post.user.clone()?;
        let is_mention =
            post.text.split(&format!("<@{}", self.bot_id)).skip(1).any(|after| after.starts_with(['>', '|']));
        // In a history response, a thread's parent has its own `ts` as `thread_ts`.
        let parent_ts = post.thread_ts.as_ref().filter(|thread| **thread != post.ts);
        let is_reply = post.parent_user_id.as_ref() == Some(&self.bot_id)
            || parent_ts.is_some_and(|thread| cursor.has_replied(channel, thread));
        let continued_thread = self.find_continued_thread(channel, &post);
        let is_addressed = is_direct || is_mention || is_reply || continued_thread.is_some();
        if (self.mentions_only && !is_addressed)
            || !self.is_from_person(&post, &sender_id)
            || self.is_command_for_other_bot(&post.text)
        {
            return None;
        }

        let own_text = match split_leading_mention(&post.text) {
            Some((user_id, rest)) if user_id == self.bot_id && !rest.is_empty() => rest,
            _ => &post.text,
        };
        let own_text = markup::decode_text(own_text);
        let edited_at = post.edited.as_ref().map(|edit| &edit.ts);
        let can_be_command = is_addressed && edited_at.is_none();
        let command = if can_be_command { Command::parse(own_text.trim_start(), '/') } else { None };
        let mut metadata = MessageMetadata {
            may_continue: edited_at.is_none() && own_text.chars().count() >= MIN_SPLIT_CHARS,
            is_edit: edited_at.is_some(),
            is_addressed,
            ..MessageMetadata::default()
        };
        let mut text = content::append_tables(own_text, &post);
        match merge_shared_messages(&post.attachments) {
            Some(forward) if forward.is_forward && text.is_empty() && post.files.is_empty() => {
                text = forward.text;
                metadata.forwarded_from = Some(forward.author);
            }
            shared_message => metadata.quote = shared_message,
        }
        if let (None, None, Some(thread)) = (&metadata.quote, &command, parent_ts)
            && (inbox::allows(&sender_id) || inbox::allows(channel))
        {
            metadata.quote = self.lookups.get_thread_parent(channel, thread);
        }

        let forwarded_files =
            post.attachments.iter().filter(|attachment| attachment.is_share).flat_map(|forward| &forward.files);
        let message = self.add_sender_names(Message {
            // The deduplication key that a `message`, its `app_mention`, their retries and its history have in common.
            id: [channel, &post.ts].into_iter().chain(edited_at).map(String::as_str).collect::<Vec<_>>().join(":"),
            // Outside a direct message, the reply starts a thread.
            thread_id: parent_ts
                .or(continued_thread.as_ref())
                .or((!is_direct).then_some(&post.ts))
                .cloned()
                .unwrap_or_default(),
            sent_at: parse_unix_seconds(edited_at.unwrap_or(&post.ts)),
            event_type: if edited_at.is_some() { "edited_message" } else { "" }.to_owned(),
            command,
            conversation_id: channel.clone(),
            conversation_type: conversation.kind.clone(),
            reply_to: post.ts.clone(),
            sender_id,
            text,
            attachments: post.files.iter().chain(forwarded_files).map(convert_file).collect(),
            metadata: metadata.to_json(),
            ..Message::default()
        });
        if metadata.may_continue && is_addressed {
            self.split_message = Some(message.clone());
        }
        Some(message)
    }

    /// Returns the `thread_id` of the message that `post` continues, if any.
    fn find_continued_thread(&self, channel: &str, post: &SlackMessage) -> Option<String> {
        let previous = self.split_message.as_ref()?;
        let is_continuation = previous.conversation_id == channel
            && post.user.as_ref() == Some(&previous.sender_id)
            && parse_unix_seconds(&post.ts)?.checked_sub(previous.sent_at?)? <= MAX_SPLIT_INTERVAL_SECONDS;
        is_continuation.then(|| previous.thread_id.clone())
    }

    /// Slack reserves names such as `/status`, so the app registers one slash command whose text is the host command.
    pub fn convert_slash_command(&mut self, slash: SlashCommand) -> Message {
        let arguments = markup::decode_text(slash.text.trim().trim_start_matches('/'));
        let text = format!("/{}", if arguments.is_empty() { "help" } else { &arguments });
        self.add_sender_names(Message {
            id: slash.trigger_id,
            conversation_type: infer_conversation_type(&slash.channel_id),
            conversation_id: slash.channel_id,
            sender_id: slash.user_id,
            command: Command::parse(&text, '/'),
            text,
            metadata: MessageMetadata { is_addressed: true, ..MessageMetadata::default() }.to_json(),
            ..Message::default()
        })
    }

    /// Builds the reject for `post`, a message in `channel` that cannot be parsed.
    pub fn reject_post(&self, channel: &str, post: &Value, error: &serde_json::Error) -> Entry {
        let get_text = |key: &str| post[key].as_str().unwrap_or_default();
        let reject = Entry::reject(format!("{channel}:{}", get_text("ts")), error, post.to_string());
        let is_addressed =
            infer_conversation_type(channel) == "im" || get_text("text").contains(&format!("<@{}>", self.bot_id));
        if is_addressed && post["bot_id"].is_null() {
            reject.with_chat(channel, get_text("thread_ts"), get_text("user"))
        } else {
            reject
        }
    }

    fn add_sender_names(&mut self, message: Message) -> Message {
        let UserProfile { name, real_name, .. } = self.lookups.get_user(&message.sender_id).unwrap_or_default();
        Message { sender_name: real_name, sender_username: name, ..message }
    }

    /// A person's post through an app has a `bot_id` too, so only the sender's profile distinguishes it from a bot's.
    /// If that lookup fails, the sender counts as a bot, because two bots could answer each other indefinitely.
    fn is_from_person(&mut self, post: &SlackMessage, sender_id: &str) -> bool {
        matches!(post.subtype.as_deref(), None | Some("file_share" | "thread_broadcast" | "me_message"))
            && sender_id != self.bot_id
            && (post.bot_id.is_none() || self.lookups.get_user(sender_id).is_some_and(|profile| !profile.is_bot))
    }

    fn is_command_for_other_bot(&mut self, text: &str) -> bool {
        split_leading_mention(text).is_some_and(|(user_id, rest)| {
            user_id != self.bot_id
                && Command::parse(rest, '/').is_some()
                && self.lookups.get_user(user_id).is_some_and(|profile| profile.is_bot)
        })
    }
}

/// Returns the user id of a leading `<@ID>` or `<@ID|name>`, and the text after it.
fn split_leading_mention(text: &str) -> Option<(&str, &str)> {
    let (reference, rest) = text.strip_prefix("<@")?.split_once('>')?;
    Some((reference.split('|').next()?, rest.trim_start()))
}

/// Merges the messages that were forwarded or whose links were pasted.
fn merge_shared_messages(attachments: &[SecondaryAttachment]) -> Option<Quote> {
    let shared_messages: Vec<_> = attachments.iter().filter(|attachment| attachment.is_message()).collect();
    let mut authors: Vec<_> = shared_messages.iter().filter_map(|message| message.author_name.clone()).collect();
    authors.dedup();
    (!shared_messages.is_empty()).then(|| Quote {
        text: content::join_nonempty(shared_messages.iter().copied().map(content::describe_attachment), "\n\n"),
        author: authors.join(", "),
        is_forward: shared_messages.iter().any(|message| message.is_share),
        ..Quote::default()
    })
}

fn convert_file(file: &File) -> Attachment {
    Attachment {
        reference: file.id.clone(),
        media_type: file.mimetype.clone(),
        filename: file.name.clone(),
        size: file.size,
        ..Attachment::default()
    }
}

pub fn infer_conversation_type(channel: &str) -> String {
    if channel.starts_with('D') { "im" } else { "channel" }.to_owned()
}
