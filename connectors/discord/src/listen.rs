//! The gateway event loop. Discord replays only the events after the sequence number in a Resume, and may discard those
//! up to the number in a heartbeat, so both carry the number of the last committed event.

use std::time::{Duration, Instant, SystemTime};

use chanbox_guest::{
    Entry, Error, Result, Verdict, host,
    inbox::{self, Backlog},
    log,
    task_queue::TaskQueue,
    websocket::{Event, ReconnectLimiter},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Discord, api, commands,
    cursor::{self, Conversation, Cursor, Session},
    event::{DiscordMessage, Frame, Interaction, MessageUpdate, Ready},
    gateway::{self, DISPATCH, Gateway, HEARTBEAT, HEARTBEAT_ACK, IDENTIFY, INVALID_SESSION, RECONNECT, RESUME},
    history::HistoryReader,
    inbound::{self, MessageConverter},
    interactions::{self, ParsedInteraction, PendingInteraction},
};

const GUILD_MESSAGES: u32 = 1 << 9;
const DIRECT_MESSAGES: u32 = 1 << 12;
const MESSAGE_CONTENT: u32 = 1 << 15;
/// The application flags that show that `MESSAGE_CONTENT` is approved or enabled.
const MESSAGE_CONTENT_FLAGS: u64 = (1 << 18) | (1 << 19);

/// A connection that lasts this long resets the count of resume attempts.
const STABLE_CONNECTION_DURATION: Duration = Duration::from_secs(60);

struct Listener<'a> {
    discord: &'a Discord,
    converter: MessageConverter,
    cursor: Cursor,
    /// The sequence number in the stored cursor.
    committed_seq: u64,
    backlog: Backlog<Receipt>,
    /// Set while the current session reads the messages that were sent before it.
    history: Option<HistoryReader>,
    registration: TaskQueue<commands::Task>,
}

enum Receipt {
    Seq(u64),
    ButtonPress(PendingInteraction),
    /// The entry is not a dispatch event, so it has no sequence number.
    Unsequenced,
}

/// A dispatch event that may be input.
enum InputEvent {
    Message(Box<DiscordMessage>),
    Interaction(Box<Interaction>),
}

pub fn run_listener(discord: &Discord, stored_cursor: Option<&str>) -> Result<()> {
    let cursor = Cursor::parse(stored_cursor.unwrap_or_default());
    let mut listener = Listener {
        discord,
        converter: MessageConverter::new(host::connection()?.account_id, discord.mentions_only),
        committed_seq: cursor.session.as_ref().map_or(0, |session| session.seq),
        cursor,
        backlog: Backlog::default(),
        history: None,
        registration: TaskQueue::new(discord.slash_commands.then_some(commands::Task::GetApplication)),
    };
    let mut reconnect_limiter = ReconnectLimiter::default();
    loop {
        let mut gateway = listener.connect()?;
        let connected_at = Instant::now();
        let result = listener.read_frames(&mut gateway);
        gateway.close();
        if connected_at.elapsed() >= STABLE_CONNECTION_DURATION {
            cursor::reset_resume_count()?;
        }
        listener.flush_backlog()?;
        result?;
        if !reconnect_limiter.try_acquire() {
            return Err(Error::failed("Discord requested more than one reconnect within a minute"));
        }
    }
}

impl Listener<'_> {
    fn connect(&mut self) -> Result<Gateway> {
        if self.cursor.session.is_some() && !cursor::can_attempt_resume() {
            self.end_session()?;
        }
        let token = &self.discord.token;
        // The backlog is empty, so every received event is committed or ignored.
        if let Some(Session { id, resume_url, seq }) = &self.cursor.session {
            let gateway = Gateway::connect_for_resume(resume_url)?;
            cursor::record_resume_attempt()?;
            gateway.send_frame(RESUME, json!({ "token": token, "session_id": id, "seq": seq }))?;
            return Ok(gateway);
        }
        let intents = self.select_intents();
        let gateway = Gateway::connect_for_identify()?;
        let properties = json!({ "os": "wasi", "browser": "chanbox", "device": "chanbox" });
        gateway.send_frame(IDENTIFY, json!({ "token": token, "intents": intents, "properties": properties }))?;
        cursor::reset_resume_count()?;
        Ok(gateway)
    }

    /// Quotes and role mentions have text only with `MESSAGE_CONTENT`, but requesting it while it is disabled is fatal.
    fn select_intents(&self) -> u32 {
        let has_content_intent = !self.discord.mentions_only
            || api::fetch_application()
                .inspect_err(|error| log::warn(&format!("cannot look up the application's intents: {error}")))
                .is_ok_and(|application| application.flags & MESSAGE_CONTENT_FLAGS != 0);
        GUILD_MESSAGES | DIRECT_MESSAGES | if has_content_intent { MESSAGE_CONTENT } else { 0 }
    }

    /// Processes frames until the connection ends. `Ok` means that Discord requested a reconnect.
    fn read_frames(&mut self, gateway: &mut Gateway) -> Result<()> {
        let mut is_idle = false;
        loop {
            if is_idle || self.backlog.is_batch_due() {
                self.store_backlog()?;
            }
            let mut timeout = gateway.next_heartbeat_at - Instant::now();
            if self.backlog.is_empty() && self.cursor.session.is_some() {
                if is_idle {
                    self.run_background_task()?;
                }
                timeout = self.limit_timeout(gateway.next_heartbeat_at - Instant::now());
            }
            let event = gateway.socket.receive(self.backlog.limit_timeout(timeout))?;
            is_idle = matches!(event, Event::Idle);
            match event {
                Event::Text(text) => match serde_json::from_str::<Frame>(&text) {
                    Ok(frame) => match frame.op {
                        DISPATCH => self.handle_dispatch(&frame)?,
                        HEARTBEAT => self.send_heartbeat(gateway)?,
                        HEARTBEAT_ACK => {
                            gateway.is_awaiting_ack = false;
                            self.advance_watermark()?;
                        }
                        RECONNECT => return Ok(()),
                        INVALID_SESSION => return self.handle_invalid_session(frame.parse_data().unwrap_or(false)),
                        _ => {}
                    },
                    Err(error) => self.backlog.push(Entry::reject("", error, text), None, Receipt::Unsequenced),
                },
                Event::Closed(frame) => return Err(self.handle_close(frame.code)?),
                Event::Idle | Event::Heartbeat | Event::Binary(_) => {}
            }
            if Instant::now() >= gateway.next_heartbeat_at {
                // If frames are still arriving, the acknowledgement may be queued behind them.
                if gateway.is_awaiting_ack && is_idle {
                    return Err(Error::failed("heartbeat timed out: Discord's gateway sent no acknowledgement"));
                }
                self.send_heartbeat(gateway)?;
                gateway.next_heartbeat_at = Instant::now() + gateway.heartbeat_interval;
                gateway.is_awaiting_ack = true;
            }
        }
    }

    fn handle_dispatch(&mut self, frame: &Frame) -> Result<()> {
        if let Some(session) = &mut self.cursor.session {
            session.seq = frame.seq.unwrap_or(session.seq);
        }
        let name = frame.name.as_deref().unwrap_or_default();
        if name == "READY" {
            let Ready { session_id, resume_gateway_url } = frame.parse_data()?;
            let seq = frame.seq.unwrap_or_default();
            self.cursor.session = Some(Session { id: session_id, resume_url: resume_gateway_url, seq });
            self.commit_cursor()?;
        }
        if matches!(name, "READY" | "RESUMED") && self.cursor.has_gap && self.history.is_none() {
            self.history = Some(HistoryReader::new(&self.cursor));
        }
        match self.parse_input(name, frame) {
            Ok(Some(InputEvent::Message(source))) => {
                let Some(message) = self.converter.convert_message(&source) else { return Ok(()) };
                self.cursor.record_conversation(Conversation { id: source.channel_id, guild_id: source.guild_id });
                self.push_event(Entry::Message(message))
            }
            Ok(Some(InputEvent::Interaction(interaction))) => self.handle_interaction(*interaction),
            Ok(None) => Ok(()),
            Err(error) if name == "MESSAGE_CREATE" => {
                let source: Value = frame.parse_data().unwrap_or_default();
                self.push_event(self.converter.reject_message(&source, source["guild_id"].is_null(), &error))
            }
            Err(error) => {
                let id = self.cursor.session.as_ref().map(|session| format!("{}:{}", session.id, session.seq));
                self.push_event(Entry::reject(id.unwrap_or_default(), error, frame.raw_data()))
            }
        }
    }

    fn parse_input(&mut self, name: &str, frame: &Frame) -> serde_json::Result<Option<InputEvent>> {
        Ok(match name {
            "MESSAGE_CREATE" => Some(InputEvent::Message(frame.parse_data()?)),
            "MESSAGE_UPDATE" => match frame.parse_data()? {
                MessageUpdate { id, edited_timestamp: Some(timestamp) }
                    if inbound::is_new_edit(&timestamp, self.cursor.watermark) =>
                {
                    self.converter.invalidate_message(&id);
                    Some(InputEvent::Message(frame.parse_data()?))
                }
                _ => None,
            },
            "INTERACTION_CREATE" => Some(InputEvent::Interaction(frame.parse_data()?)),
            _ => None,
        })
    }

    fn handle_interaction(&mut self, interaction: Interaction) -> Result<()> {
        let guild_id = interaction.guild_id.clone();
        match interactions::parse_interaction(interaction) {
            Some((ParsedInteraction::ButtonPress(decision), pending)) => {
                self.backlog.push(Entry::Decision(decision), None, Receipt::ButtonPress(pending));
            }
            Some((ParsedInteraction::Command(message), pending)) if self.discord.slash_commands => {
                self.cursor.record_conversation(Conversation { id: message.conversation_id.clone(), guild_id });
                self.push_event(Entry::Message(*message))?;
                // A full inbox does not delay the response, because redelivery depends only on the sequence number.
                self.store_backlog()?;
                pending.acknowledge_command();
            }
            _ => {}
        }
        Ok(())
    }

    /// Enqueues the entry of the last received event.
    fn push_event(&mut self, entry: Entry) -> Result<()> {
        let receipt = self.cursor.session.as_ref().map_or(Receipt::Unsequenced, |session| Receipt::Seq(session.seq));
        self.backlog.push(entry, Some(self.cursor.encode()?), receipt);
        Ok(())
    }

    /// Shortens `timeout` to the time at which [`run_background_task`](Self::run_background_task) has work.
    fn limit_timeout(&self, timeout: Duration) -> Duration {
        match &self.history {
            Some(history) if history.is_finished() => Duration::ZERO,
            Some(history) => history.limit_timeout(timeout),
            None => self.registration.limit_timeout(timeout),
        }
    }

    /// Makes at most one request. The backlog must be empty.
    fn run_background_task(&mut self) -> Result<()> {
        let Some(history) = &mut self.history else {
            if let Err(error) = self.registration.run_next(commands::execute_task) {
                log::warn(&format!("cannot register the slash commands: {error}"));
            }
            return Ok(());
        };
        if let Some((conversation, messages)) = history.read_next() {
            messages.iter().for_each(|json| self.push_missed_message(&conversation, json));
        }
        if self.backlog.is_empty() && self.history.take_if(|history| history.is_finished()).is_some() {
            self.cursor.has_gap = false;
            self.commit_cursor()?;
        }
        Ok(())
    }

    fn push_missed_message(&mut self, conversation: &Conversation, json: &Value) {
        let entry = match DiscordMessage::deserialize(json) {
            Ok(source) => {
                // History omits `guild_id`. An edited message keeps its original id, so that it is deduplicated if it
                // has already been answered.
                let source =
                    DiscordMessage { guild_id: conversation.guild_id.clone(), edited_timestamp: None, ..source };
                let Some(message) = self.converter.convert_message(&source) else { return };
                Entry::Message(message)
            }
            Err(error) => self.converter.reject_message(json, conversation.guild_id.is_none(), &error),
        };
        self.backlog.push(entry, None, Receipt::Unsequenced);
    }

    fn process_receipts(&mut self, receipts: Vec<(Receipt, Verdict)>) {
        for (receipt, verdict) in receipts {
            match receipt {
                Receipt::Seq(seq) => self.committed_seq = seq,
                Receipt::ButtonPress(interaction) => interaction.acknowledge_button_press(verdict),
                Receipt::Unsequenced => {}
            }
        }
    }

    fn store_backlog(&mut self) -> Result<()> {
        let receipts = self.backlog.store()?;
        self.process_receipts(receipts);
        Ok(())
    }

    fn flush_backlog(&mut self) -> Result<()> {
        let receipts = self.backlog.flush()?;
        self.process_receipts(receipts);
        Ok(())
    }

    /// The backlog must have no dispatch event, which the stored sequence number would skip.
    fn commit_cursor(&mut self) -> Result<()> {
        inbox::receive(&[], Some(&self.cursor.encode()?))?;
        self.committed_seq = self.cursor.session.as_ref().map_or(0, |session| session.seq);
        Ok(())
    }

    fn advance_watermark(&mut self) -> Result<()> {
        if self.backlog.is_empty() && !self.cursor.has_gap && self.cursor.watermark.advance(SystemTime::now()) {
            self.commit_cursor()?;
        }
        Ok(())
    }

    /// Sends a heartbeat. Also advances the cursor past ignored events, which avoids one commit for each.
    fn send_heartbeat(&mut self, gateway: &Gateway) -> Result<()> {
        let Some(session) = &self.cursor.session else { return gateway.send_frame(HEARTBEAT, Value::Null) };
        if self.committed_seq < session.seq && self.backlog.is_empty() {
            self.commit_cursor()?;
        }
        gateway.send_frame(HEARTBEAT, self.committed_seq.into())
    }

    fn handle_invalid_session(&mut self, can_resume: bool) -> Result<()> {
        if can_resume {
            return Ok(());
        }
        // A rejected Resume is normal after a long downtime. A rejected Identify indicates a rate limit.
        let was_resuming = self.cursor.session.is_some();
        self.end_session()?;
        let identify_error =
            Error::failed("Discord rejected the request for a new session").with_retry_after(Duration::from_secs(5));
        if was_resuming { Ok(()) } else { Err(identify_error) }
    }

    fn handle_close(&mut self, code: u16) -> Result<Error> {
        let fatal_error = gateway::get_fatal_close_error(code);
        if fatal_error.is_some() || gateway::invalidates_session(code) {
            self.end_session()?;
        }
        Ok(fatal_error.unwrap_or_else(|| Error::failed(format!("Discord closed the gateway with code {code}"))))
    }

    fn end_session(&mut self) -> Result<()> {
        // Pending entries carry cursors of the current session, so commit them first.
        self.flush_backlog()?;
        if self.cursor.session.take().is_some() {
            log::info("the gateway session cannot be resumed; the next one reads the missed messages from history");
            self.cursor.has_gap = true;
            self.history = None;
            self.commit_cursor()?;
        }
        Ok(())
    }
}
