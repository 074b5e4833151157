//! Converts a room's events to inbox entries.

use std::collections::HashMap;

use chanbox_guest::{Attachment, Command, Entry, Message, MessageMetadata, Quote, Result, inbox, log};

use crate::{
    Matrix, api,
    event::{self, Content, ENCRYPTED, Event, MESSAGE, POLL, STICKER},
    related::RelatedEvent,
    rooms::Room,
    sync::RawEvent,
};

pub struct TimelineParser<'a> {
    matrix: &'a Matrix,
    bot_id: &'a str,
    room_id: &'a str,
    room: &'a Room,
    display_names: HashMap<String, String>,
}

impl<'a> TimelineParser<'a> {
    pub fn new(matrix: &'a Matrix, bot_id: &'a str, room_id: &'a str, room: &'a Room) -> Self {
        Self { matrix, bot_id, room_id, room, display_names: HashMap::new() }
    }

    pub fn record_display_names(&mut self, state: &[RawEvent]) {
        state.iter().filter_map(|raw| event::parse_raw(raw).ok()).for_each(|event| self.record_display_name(&event));
    }

    fn record_display_name(&mut self, event: &Event<'_>) {
        if let Some((user, member)) = event.parse_member() {
            self.display_names.insert(user.to_owned(), member.displayname.unwrap_or_default());
        }
    }

    pub fn parse_events<'e>(&mut self, events: impl IntoIterator<Item = &'e RawEvent>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for raw in events {
            let event: Event = match event::parse_raw(raw) {
                Ok(event) => event,
                Err(error) => {
                    entries.push(Entry::reject("", format_args!("cannot parse the event: {error}"), raw.get()));
                    continue;
                }
            };
            self.record_display_name(&event);
            if event.sender == self.bot_id || ![MESSAGE, STICKER, POLL, ENCRYPTED].contains(&&*event.kind) {
                continue;
            }
            let reason = match event::parse_raw(event.content) {
                // In a group, the mentions are encrypted too, so the message may be for another member.
                _ if event.kind == ENCRYPTED && !self.room.is_private() => continue,
                _ if event.kind == ENCRYPTED => "the message is encrypted".to_owned(),
                Err(error) => format!("cannot parse the event: {error}"),
                Ok(content) => {
                    entries.extend(self.convert_message(event, content)?.map(Entry::Message));
                    continue;
                }
            };
            // An unauthorized sender must not be able to fill the quarantine.
            if is_allowed(&event.sender, self.room_id) {
                let reject = Entry::reject(event.event_id, reason, raw.get());
                entries.push(if self.room.is_private() {
                    reject.with_chat(self.room_id, "", &event.sender)
                } else {
                    reject
                });
            }
        }
        Ok(entries)
    }

    fn convert_message(&self, event: Event<'_>, mut content: Content) -> Result<Option<Message>> {
        let edit_target = content.edit_target_id().map(str::to_owned);
        if let Some(id) = &edit_target {
            // An edit is valid only from the original's sender, and inherits the original's relation.
            let original =
                self.fetch_related_event(id, &event.sender)?.filter(|original| original.sender == event.sender);
            let (Some(original), Some(new_content)) = (original, content.new_content) else { return Ok(None) };
            content = Content { relation: original.content.relation, ..*new_content };
        }
        let text = if event.kind == STICKER { format!("[sticker: {}]", content.body) } else { extract_text(&content) };
        let attachment = extract_attachment(&content);
        // Bots send `m.notice`, so replying to one could start an infinite loop.
        let is_input = content.msgtype != "m.notice" && (!text.is_empty() || attachment.is_some());
        if !is_input || (event.kind == STICKER && attachment.is_none()) {
            return Ok(None);
        }
        let is_new_text = edit_target.is_none() && content.msgtype == "m.text";
        let command = if is_new_text { parse_command(self.strip_bot_name(&text)) } else { None };
        let mut is_addressed = self.room.is_private() || self.is_mentioned(&content);
        let mut parent = None;
        if !is_addressed && let Some(id) = content.reply_target_id() {
            parent = self.fetch_related_event(id, &event.sender)?;
            is_addressed = parent.as_ref().is_some_and(|parent| parent.sender == self.bot_id);
        }
        let is_pairing = command.as_ref().is_some_and(|command| command.name == "pair");
        if self.matrix.mentions_only && !is_addressed && !is_pairing {
            return Ok(None);
        }
        let quote = self.fetch_quote(&content, &event.sender, parent);
        let metadata = MessageMetadata { quote, is_edit: edit_target.is_some(), is_addressed, ..Default::default() };
        Ok(Some(Message {
            command,
            event_type: if edit_target.is_some() { "edited_message" } else { "" }.into(),
            reply_to: edit_target.unwrap_or_else(|| event.event_id.clone()),
            id: event.event_id,
            conversation_id: self.room_id.into(),
            conversation_type: if self.room.is_private() { "private" } else { "group" }.into(),
            thread_id: content.thread_root_id().unwrap_or_default().into(),
            sender_name: self.display_names.get(&event.sender).cloned().unwrap_or_default(),
            sender_id: event.sender,
            sent_at: event.origin_server_ts.map(|millis| millis / 1000),
            text,
            attachments: attachment.into_iter().collect(),
            metadata: metadata.to_json(),
            ..Message::default()
        }))
    }

    /// Returns the message that `content` refers to. `parent` is its reply target, if that was already fetched.
    fn fetch_quote(&self, content: &Content, sender: &str, parent: Option<RelatedEvent>) -> Option<Quote> {
        let id = content.quoted_event_id()?;
        let quoted = match parent {
            Some(parent) if content.reply_target_id() == Some(id) => parent,
            // The message is still useful without its quote, so a failure must not block the listener.
            _ => self
                .fetch_related_event(id, sender)
                .inspect_err(|error| log::warn(&format!("cannot fetch the quoted event {id}: {error}")))
                .ok()??,
        };
        let latest = quoted.get_latest_content();
        let file = extract_attachment(latest).map(|file| format!("[file {}] ", file.filename)).unwrap_or_default();
        let author = self.display_names.get(&quoted.sender).filter(|name| !name.is_empty()).unwrap_or(&quoted.sender);
        Quote::new((file + &extract_text(latest)).trim_end(), author)
    }

    fn is_mentioned(&self, content: &Content) -> bool {
        let escaped = self.bot_id.replace('@', "%40").replace(':', "%3A");
        // Clients that predate `m.mentions` link to the user id instead.
        let is_linked = |html: &String| [self.bot_id, &escaped].iter().any(|id| html.contains(&format!("/#/{id}\"")));
        match &content.mentions {
            Some(mentions) => mentions.user_ids.iter().any(|user| user == self.bot_id),
            None => content.formatted_body.as_ref().is_some_and(is_linked),
        }
    }

    /// In a group, a mention of the bot precedes a command.
    fn strip_bot_name<'t>(&self, text: &'t str) -> &'t str {
        let mut bot_names = [Some(self.bot_id), self.room.bot_name.as_deref()].into_iter().flatten();
        let rest = bot_names.find_map(|name| text.strip_prefix(name)?.strip_prefix([':', ',', ' ']));
        rest.map_or(text, str::trim_start)
    }

    /// Fetches the event `id` that `sender` refers to. Returns `None` without a request if `sender` is unauthorized, or
    /// if the egress gate would deny `id` in a path.
    fn fetch_related_event(&self, id: &str, sender: &str) -> Result<Option<RelatedEvent>> {
        if api::is_safe_id(id, '$') && is_allowed(sender, self.room_id) {
            self.matrix.fetch_event(self.room_id, id)
        } else {
            Ok(None)
        }
    }
}

/// Returns true if the host admits `sender`, or every member of `room`.
pub fn is_allowed(sender: &str, room: &str) -> bool {
    inbox::allows(sender) || inbox::allows(room)
}

/// Accepts the prefix `!` too, because clients reserve `/`.
pub fn parse_command(text: &str) -> Option<Command> {
    ['!', '/'].into_iter().find_map(|prefix| Command::parse(text, prefix))
}

fn extract_text(content: &Content) -> String {
    if let Some(poll) = &content.poll {
        let answers: Vec<&str> = poll.answers.iter().map(|answer| &*answer.text).collect();
        return format!("[poll: {} {}]", poll.question.text, answers.join(" / "));
    }
    let mut body = &*content.body;
    // Older clients prefix a reply with a quote of its parent.
    if content.reply_target_id().is_some()
        && body.starts_with("> ")
        && body.trim_start_matches(['>', '*', ' ']).starts_with("<@")
    {
        let quote_length = body.split_inclusive('\n').take_while(|line| line.starts_with("> ")).map(str::len).sum();
        body = body[quote_length..].trim_start_matches('\n');
    }
    match (&*content.msgtype, &content.geo_uri) {
        ("m.emote", _) => format!("* {body}"),
        ("m.location", Some(geo_uri)) => format!("[location {geo_uri}] {body}"),
        ("m.audio", _) if content.voice.is_some() => "[voice note]".to_owned(),
        // The `body` of a file is its filename, not a caption, unless `filename` differs from it.
        _ if content.url.is_some() && content.filename.as_ref().is_none_or(|name| name == body) => String::new(),
        _ => body.to_owned(),
    }
}

fn extract_attachment(content: &Content) -> Option<Attachment> {
    let info = content.info.as_ref();
    Some(Attachment {
        reference: content.url.clone()?,
        media_type: info.and_then(|info| info.mimetype.clone()).unwrap_or_default(),
        filename: content.filename.as_ref().unwrap_or(&content.body).clone(),
        size: info.and_then(|info| info.size),
        ..Attachment::default()
    })
}
