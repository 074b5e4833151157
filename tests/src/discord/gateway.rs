//! The fake's gateway: one session at a time, with heartbeats and replay.

use serde_json::{Value, json};

use super::{build_user, get_token};
use crate::fake::{Call, SocketHandle};

/// The gateway's state. Tests may modify the public fields.
#[derive(Default)]
pub struct Gateway {
    /// The interval announced to the next socket.
    pub heartbeat_interval_ms: u64,
    /// The remaining daily quota of session starts.
    pub remaining_session_starts: u32,
    /// The reaction to a resume request.
    pub resume_behavior: ResumeBehavior,
    /// The socket that has the session.
    pub socket: Option<SocketHandle>,
    /// The number of times that a session has been started or resumed.
    pub ready_count: usize,
    /// The highest sequence number in a heartbeat. Events up to it cannot be replayed.
    pub confirmed_sequence: usize,
    pub(super) url: String,
    session_id: Option<String>,
    /// The session's dispatch frames. Sequence number `n` is at index `n - 1`.
    events: Vec<Value>,
    buffered_events: Vec<(String, Value)>,
}

/// The gateway's reaction to a resume request.
#[derive(Clone, Copy, Debug, Default)]
pub enum ResumeBehavior {
    /// Replays the missed events.
    #[default]
    Replay,
    /// Replays the missed events, and then requests a reconnect.
    Reconnect,
    /// Closes with this code.
    Close(u16),
    /// Invalidates the session.
    Invalidate,
}

impl Gateway {
    pub(super) fn new(url: String) -> Self {
        Self { url, heartbeat_interval_ms: 41_250, remaining_session_starts: 1000, ..Self::default() }
    }

    pub(super) fn dispatch_event(&mut self, name: &str, data: Value) {
        if self.session_id.is_none() {
            return self.buffered_events.push((name.into(), data));
        }
        let frame = json!({ "op": 0, "s": self.events.len() + 1, "t": name, "d": data });
        self.socket.iter().for_each(|socket| socket.send(&frame));
        self.events.push(frame);
    }

    pub(super) fn send_hello(&self, handshake: &Call, socket: &SocketHandle) {
        if (handshake.get_text("v"), handshake.get_text("encoding")) != ("10", "json") {
            return socket.close(4012);
        }
        socket.send(build_control_frame(10, json!({ "heartbeat_interval": self.heartbeat_interval_ms })));
    }

    pub(super) fn handle_frame(&mut self, frame: &Value, socket: &SocketHandle, bot_id: &str) {
        let data = &frame["d"];
        match frame["op"].as_u64() {
            Some(1) => {
                self.confirmed_sequence = self.confirmed_sequence.max(data.as_u64().unwrap_or(0) as usize);
                socket.send(build_control_frame(11, Value::Null));
            }
            Some(2 | 6) if data["token"] != get_token() => socket.close(4004),
            Some(2) if !data["intents"].is_u64() || !data["properties"].is_object() => socket.close(4002),
            Some(2) => self.handle_identify(socket, bot_id),
            Some(6) => self.handle_resume(data, socket),
            _ => socket.close(4001),
        }
    }

    fn handle_identify(&mut self, socket: &SocketHandle, bot_id: &str) {
        self.remaining_session_starts -= 1;
        self.ready_count += 1;
        self.session_id = Some(format!("session-{}", self.ready_count));
        self.socket = Some(socket.clone());
        self.events.clear();
        self.confirmed_sequence = 0;
        let ready = json!({
            "v": 10, "user": build_user(bot_id), "guilds": [], "application": { "id": bot_id, "flags": 0 },
            "session_id": self.session_id, "resume_gateway_url": format!("{}/resume/", self.url),
        });
        self.dispatch_event("READY", ready);
        std::mem::take(&mut self.buffered_events).into_iter().for_each(|(name, data)| self.dispatch_event(&name, data));
    }

    fn handle_resume(&mut self, data: &Value, socket: &SocketHandle) {
        let sequence = data["seq"].as_u64().unwrap_or(0) as usize;
        let is_known = data["session_id"] == json!(self.session_id) && sequence >= self.confirmed_sequence;
        match self.resume_behavior {
            ResumeBehavior::Close(code) => socket.close(code),
            ResumeBehavior::Replay | ResumeBehavior::Reconnect if is_known => {
                let Some(missed) = self.events.get(sequence..) else { return socket.close(4007) };
                missed.iter().for_each(|frame| socket.send(frame));
                self.socket = Some(socket.clone());
                self.ready_count += 1;
                self.dispatch_event("RESUMED", json!({}));
                if matches!(self.resume_behavior, ResumeBehavior::Reconnect) {
                    socket.send(build_control_frame(7, Value::Null));
                }
            }
            _ => socket.send(build_control_frame(9, false.into())),
        }
    }
}

fn build_control_frame(op: u8, data: Value) -> Value {
    json!({ "op": op, "d": data, "s": null, "t": null })
}
