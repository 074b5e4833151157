//! The Socket Mode event loop. Slack redelivers an envelope until it is acknowledged, so it is committed first.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

use chanbox_guest::{
    Entry, Error, Message, Result, host,
    inbox::Backlog,
    log,
    websocket::{Event, ReconnectLimiter, Socket},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Slack, api,
    approval::{self, Prompt},
    cursor::{Conversation, Cursor},
    event::{self, Envelope, EventCallback, MessageEvent, SlackMessage},
    history::HistoryReader,
    inbound::{MessageConverter, infer_conversation_type},
    status,
};

/// The read timeout for draining in-flight frames from a replaced socket.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// Deduplication keeps the first event for a message, so an `app_mention` is delayed to let its `message` arrive first.
const MENTION_DELAY: Duration = Duration::from_secs(1);

struct Listener {
    converter: MessageConverter,
    cursor: Cursor,
    history: HistoryReader,
    backlog: Backlog<Receipt>,
    /// The due time, message and receipt of each delayed `app_mention`.
    delayed_mentions: VecDeque<(Instant, Message, Receipt)>,
    ping_interval: Duration,
    has_received_hello: bool,
}

#[derive(Default)]
struct Receipt {
    envelope_id: Option<String>,
    prompt: Option<Prompt>,
}

enum Payload {
    /// A `message` event, or an `app_mention`, which can lack the files of the corresponding `message`.
    Message {
        event: Box<MessageEvent>,
        is_mention: bool,
    },
    SlashCommand(event::SlashCommand),
    Interaction(event::Interaction),
    Other,
}

pub fn run_listener(slack: &Slack, stored_cursor: Option<&str>) -> Result<()> {
    let cursor = Cursor::parse(stored_cursor.unwrap_or_default());
    let bot_id = host::connection()?.state;
    let mut listener = Listener {
        converter: MessageConverter::new(bot_id, slack.mentions_only),
        history: HistoryReader::new(&cursor, stored_cursor.is_none()),
        cursor,
        delayed_mentions: VecDeque::new(),
        backlog: Backlog::default(),
        ping_interval: Duration::from_secs(slack.ping_seconds),
        has_received_hello: false,
    };
    let result = listener.run_reconnect_loop();
    // Slack retries only a few times, so a pending entry may never be redelivered.
    listener.release_mentions(Instant::now() + MENTION_DELAY);
    listener.backlog.flush()?;
    result
}

fn open_socket() -> Result<Socket> {
    #[derive(Deserialize)]
    struct OpenConnectionResponse {
        url: String,
    }
    Socket::connect(&api::send_read_request::<OpenConnectionResponse>(api::build_request("apps.connections.open"))?.url)
}

fn acknowledge_envelope(socket: &Socket, envelope_id: Option<String>) -> Result<()> {
    envelope_id.map_or(Ok(()), |id| socket.send(&json!({ "envelope_id": id })))
}

fn parse_payload(envelope: &Envelope<'_>) -> serde_json::Result<Payload> {
    let payload = envelope.payload.map_or("{}", |payload| payload.get());
    Ok(match &*envelope.kind {
        "interactive" => Payload::Interaction(serde_json::from_str(payload)?),
        "slash_commands" => Payload::SlashCommand(serde_json::from_str(payload)?),
        "events_api" => match serde_json::from_str::<EventCallback>(payload)?.event {
            Some(event::Event::Message(event)) => Payload::Message { event, is_mention: false },
            Some(event::Event::AppMention(event)) => Payload::Message { event, is_mention: true },
            _ => Payload::Other,
        },
        _ => Payload::Other,
    })
}

impl Listener {
    fn run_reconnect_loop(&mut self) -> Result<()> {
        let mut socket = open_socket()?;
        // Stores the watermark of a first start.
        self.cursor.commit()?;
        let mut reconnect_limiter = ReconnectLimiter::default();
        loop {
            let reason = self.read_frames(&socket)?;
            if reason == "link_disabled" {
                return Err(Error::fatal("Socket Mode is disabled; enable it in the Slack app's settings"));
            }
            if !reconnect_limiter.try_acquire() {
                return Err(Error::failed(format!(
                    "Slack requested more than one reconnect within a minute ({reason})"
                )));
            }
            // Slack never redelivers commands or button presses, so open the new socket before closing the old one.
            let old_socket = std::mem::replace(&mut socket, open_socket()?);
            while let Ok(Event::Text(frame)) = old_socket.receive(DRAIN_TIMEOUT) {
                if self
                    .handle_frame(&old_socket, &frame)
                    .and_then(|_| self.commit_and_acknowledge(&old_socket))
                    .is_err()
                {
                    break;
                }
            }
            old_socket.close(1000);
        }
    }

    /// Processes frames until Slack sends `disconnect`, and returns its reason.
    fn read_frames(&mut self, socket: &Socket) -> Result<String> {
        let mut idle_since = Instant::now();
        let mut is_awaiting_pong = false;
        let mut is_idle = false;
        loop {
            if is_idle || self.backlog.is_batch_due() {
                self.commit_and_acknowledge(socket)?;
            }
            if is_idle && self.backlog.is_empty() {
                self.read_history()?;
            }
            let timeout = self.ping_interval.saturating_sub(idle_since.elapsed());
            let timeout = if self.backlog.is_empty() { self.history.limit_timeout(timeout) } else { timeout };
            let timeout =
                self.delayed_mentions.front().map_or(timeout, |(due_at, ..)| timeout.min(*due_at - Instant::now()));
            let event = socket.receive(self.backlog.limit_timeout(timeout))?;
            is_idle = matches!(event, Event::Idle);
            if matches!(event, Event::Text(_) | Event::Heartbeat) {
                self.advance_watermark()?;
            }
            match event {
                Event::Idle if idle_since.elapsed() < self.ping_interval => continue,
                Event::Idle if is_awaiting_pong => {
                    return Err(Error::failed(format!(
                        "ping timed out: no data received from Slack for {:?} (ping_seconds)",
                        self.ping_interval
                    )));
                }
                Event::Idle => {
                    socket.ping()?;
                    idle_since = Instant::now();
                    is_awaiting_pong = true;
                    continue;
                }
                Event::Closed(frame) => {
                    return Err(Error::failed(format!("Slack closed the socket with code {}", frame.code)));
                }
                Event::Text(frame) => {
                    if let Some(reason) = self.handle_frame(socket, &frame)? {
                        self.commit_and_acknowledge(socket)?;
                        return Ok(reason);
                    }
                }
                Event::Heartbeat | Event::Binary(_) => {}
            }
            idle_since = Instant::now();
            is_awaiting_pong = false;
        }
    }

    /// Returns the reason if the frame is a `disconnect`.
    fn handle_frame(&mut self, socket: &Socket, frame: &str) -> Result<Option<String>> {
        let envelope: Envelope<'_> = match serde_json::from_str(frame) {
            Ok(envelope) => envelope,
            Err(error) => {
                self.backlog.push(Entry::reject("", error, frame), None, Receipt::default());
                return Ok(None);
            }
        };
        match &*envelope.kind {
            "disconnect" => return Ok(Some(envelope.reason)),
            "hello" => self.handle_hello(envelope.num_connections),
            _ => self.handle_envelope(socket, envelope, frame)?,
        }
        Ok(None)
    }

    fn handle_envelope(&mut self, socket: &Socket, envelope: Envelope<'_>, frame: &str) -> Result<()> {
        let payload = parse_payload(&envelope);
        let mut receipt = Receipt { envelope_id: envelope.envelope_id, prompt: None };
        let entry = match payload {
            Ok(Payload::Message { event, is_mention }) => match self.handle_message_event(*event)? {
                Some(message) if is_mention => {
                    self.delayed_mentions.push_back((Instant::now() + MENTION_DELAY, message, receipt));
                    return Ok(());
                }
                message => message.map(Entry::Message),
            },
            Ok(Payload::SlashCommand(command)) => Some(Entry::Message(self.converter.convert_slash_command(command))),
            Ok(Payload::Interaction(interaction)) => {
                approval::parse_button_press(interaction).map(|(decision, prompt)| {
                    receipt.prompt = prompt;
                    Entry::Decision(decision)
                })
            }
            Ok(Payload::Other) => None,
            Err(error) => {
                let event = &serde_json::from_str::<Value>(frame).unwrap_or_default()["payload"]["event"];
                Some(match event["channel"].as_str() {
                    Some(channel) => self.converter.reject_post(channel, event, &error),
                    None => Entry::reject(receipt.envelope_id.as_deref().unwrap_or_default(), error, frame),
                })
            }
        };
        match entry {
            Some(entry) => self.backlog.push(entry, None, receipt),
            None => acknowledge_envelope(socket, receipt.envelope_id)?,
        }
        Ok(())
    }

    fn handle_message_event(&mut self, event: MessageEvent) -> Result<Option<Message>> {
        let MessageEvent { channel, channel_type, post, message, previous_message } = event;
        if let Some(previous) = &previous_message
            && message.as_ref().is_none_or(|current| current.text != previous.text)
        {
            self.converter.lookups.invalidate_message(&channel, &previous.ts);
        }
        let has_type = channel_type.is_some();
        let kind = channel_type.unwrap_or_else(|| infer_conversation_type(&channel));
        let conversation = Conversation { id: channel, kind };
        if has_type {
            self.cursor.record_conversation(conversation.clone())?;
        }
        let post = match post.subtype.as_deref() {
            // Slack also emits `message_changed` for an added link preview or a thread reply.
            Some("message_changed") => message.filter(|current| {
                current.edited.is_some() && previous_message.is_none_or(|previous| previous.text != current.text)
            }),
            _ => Some(post),
        };
        post.map_or(Ok(None), |post| self.handle_post(&conversation, post))
    }

    fn handle_post(&mut self, conversation: &Conversation, post: SlackMessage) -> Result<Option<Message>> {
        // In a direct conversation every message is addressed to the bot, so its threads are not tracked.
        if post.user.as_ref() == Some(&self.converter.bot_id)
            && conversation.kind != "im"
            && let Some(thread) = &post.thread_ts
        {
            self.cursor.record_reply(&conversation.id, thread)?;
        }
        let message = self.converter.convert_message(conversation, post, &self.cursor);
        if let Some(message) = &message {
            status::record_anchor(message)?;
        }
        Ok(message)
    }

    fn read_history(&mut self) -> Result<()> {
        let Some((conversation, posts)) = self.history.read_next(&self.cursor) else { return Ok(()) };
        for json in posts {
            if let Some(entry) = self.convert_missed_post(&conversation, &json)? {
                self.backlog.push(entry, None, Receipt::default());
            }
        }
        Ok(())
    }

    fn convert_missed_post(&mut self, conversation: &Conversation, json: &Value) -> Result<Option<Entry>> {
        Ok(match SlackMessage::deserialize(json) {
            // An edited message keeps its original id, so that it is deduplicated if it has already been answered.
            Ok(post) => self.handle_post(conversation, SlackMessage { edited: None, ..post })?.map(Entry::Message),
            Err(error) => Some(self.converter.reject_post(&conversation.id, json, &error)),
        })
    }

    fn advance_watermark(&mut self) -> Result<()> {
        let is_up_to_date = self.backlog.is_empty() && self.delayed_mentions.is_empty() && self.history.is_finished();
        if is_up_to_date && self.cursor.watermark.advance(SystemTime::now()) {
            self.cursor.commit()?;
        }
        Ok(())
    }

    fn release_mentions(&mut self, now: Instant) {
        while let Some((_, message, receipt)) = self.delayed_mentions.pop_front_if(|(due_at, ..)| *due_at <= now) {
            self.backlog.push(Entry::Message(message), None, receipt);
        }
    }

    fn commit_and_acknowledge(&mut self, socket: &Socket) -> Result<()> {
        self.release_mentions(Instant::now());
        for (Receipt { envelope_id, prompt }, verdict) in self.backlog.store()? {
            acknowledge_envelope(socket, envelope_id)?;
            if let Some(prompt) = prompt {
                prompt.remove_buttons(verdict);
            }
        }
        Ok(())
    }

    /// Checks only the first `hello`, because a later `connection_count` includes the socket that is being replaced.
    fn handle_hello(&mut self, connection_count: u32) {
        if !std::mem::replace(&mut self.has_received_hello, true) && connection_count > 1 {
            log::warn(&format!(
                "the app has {connection_count} open sockets; another client with its token receives some of the events"
            ));
        }
    }
}
