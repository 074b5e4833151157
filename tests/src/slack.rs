//! A fake Slack: Socket Mode, and the Web API methods that the connector uses. A call is named after its method, or is
//! `upload`, `download` or `response_url`.

use std::collections::{BTreeMap, HashMap};

use axum::body::Bytes;
use serde_json::{Value, json};

use crate::fake::{Call, FakeResponse, FakeServer, Platform, SocketHandle, merge_json};

/// The origins that the fake replaces.
pub const ORIGINS: [&str; 3] = ["https://slack.com", "https://*.slack.com", "https://slack-files.com"];
/// The initial value of [`SlackState::bot_id`].
pub const BOT_ID: &str = "U0BOT";
/// The sender of [`build_direct_message`] and [`build_channel_message`].
pub const USER_ID: &str = "U0SENDER1";
/// The user of another app's bot.
pub const OTHER_BOT_ID: &str = "U0OTHERAPP";
/// The direct conversation with [`USER_ID`].
pub const DM_ID: &str = "D0DIRECT";
/// A channel that the bot is in.
pub const CHANNEL_ID: &str = "C0GENERAL";

/// The running fake.
pub type FakeSlack = FakeServer<SlackState>;

/// The state of one workspace that has the app installed.
#[derive(Default)]
pub struct SlackState {
    /// The bot's user id.
    pub bot_id: String,
    /// The newest socket, to which envelopes are sent.
    pub socket: Option<SocketHandle>,
    /// Unacknowledged envelopes by id. They are redelivered on each new socket.
    pub unacknowledged: BTreeMap<u32, Value>,
    /// The messages that the history methods return, oldest first.
    pub history: Vec<Value>,
    origin: String,
    last_id: u32,
    tickets: Vec<String>,
    /// The media type and bytes of each file, by id.
    files: HashMap<String, (String, Bytes)>,
    /// The channel and `ts` of each message that the bot has sent and not deleted.
    messages: Vec<(String, String)>,
}

/// Returns the only bot token that the fake accepts.
pub fn get_bot_token() -> String {
    format!("xoxb-{}", "test-only-bot".repeat(3))
}

/// Returns the only app-level token that the fake accepts.
pub fn get_app_token() -> String {
    format!("xapp-{}", "test-only-app".repeat(3))
}

/// Builds the `ts` of message `number`.
pub fn build_timestamp(number: u32) -> String {
    format!("1790000000.{number:06}")
}

/// Builds the event for a direct message.
pub fn build_direct_message(number: u32, text: &str) -> Value {
    json!({
        "type": "message", "channel": DM_ID, "channel_type": "im", "user": USER_ID, "text": text,
        "ts": build_timestamp(number),
    })
}

/// Builds the event for a message in [`CHANNEL_ID`].
pub fn build_channel_message(number: u32, text: &str) -> Value {
    merge_json(build_direct_message(number, text), json!({ "channel": CHANNEL_ID, "channel_type": "channel" }))
}

/// Builds a Web API error response, which has status 200.
pub fn build_error(error: &str) -> FakeResponse {
    FakeResponse::json(200, json!({ "ok": false, "error": error }))
}

impl FakeSlack {
    /// Delivers each event in a separate envelope, with a unique `event_id`.
    pub fn push_events(&self, events: impl IntoIterator<Item = Value>) {
        for event in events {
            let id = format!("Ev{}", self.with_state(SlackState::allocate_id));
            self.push_envelope("events_api", json!({ "type": "event_callback", "event_id": id, "event": event }));
        }
    }

    /// Delivers an envelope of any type.
    pub fn push_envelope(&self, envelope_type: &str, payload: Value) {
        self.with_state(|state| {
            let id = state.allocate_id();
            state.push_envelope(id, envelope_type, payload);
        });
    }

    /// Waits until every envelope is acknowledged.
    pub async fn wait_for_acknowledgements(&self) {
        self.wait_for_state("every envelope acknowledged", |state| state.unacknowledged.is_empty()).await;
    }

    /// Waits for at least `count` connections, and returns the newest socket.
    pub async fn wait_for_socket(&self, count: usize) -> SocketHandle {
        self.wait_for_calls("socket", count).await;
        self.with_state(|state| state.socket.clone().unwrap())
    }

    /// Makes `bytes` downloadable as file `id`.
    pub fn add_file(&self, id: &str, media_type: &str, bytes: impl Into<Bytes>) {
        self.with_state(|state| state.files.insert(id.into(), (media_type.into(), bytes.into())));
    }

    /// Returns the rendered text of each `chat.postMessage` call.
    pub fn get_sent_texts(&self) -> Vec<String> {
        let get_elements = |value: &Value| value["elements"].as_array().unwrap().clone();
        let render_section = |part: &Value| {
            get_elements(part).iter().map(|element| element["text"].as_str().unwrap()).collect::<String>()
        };
        let render_message =
            |call: &Call| Vec::from_iter(get_elements(&call.fields["blocks"][0]).iter().map(render_section)).join("\n");
        self.get_calls("chat.postMessage").iter().map(render_message).collect()
    }
}

impl SlackState {
    fn allocate_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    fn push_envelope(&mut self, id: u32, envelope_type: &str, payload: Value) {
        let envelope = json!({
            "envelope_id": id.to_string(), "type": envelope_type, "payload": payload,
            "accepts_response_payload": envelope_type != "events_api",
        });
        self.socket.iter().for_each(|socket| socket.send(&envelope));
        self.unacknowledged.insert(id, envelope);
    }

    /// Slack delivers an app's own messages back to it.
    fn echo_message(&mut self, id: u32, call: &Call) {
        let message = if call.get_text("channel") == DM_ID { build_direct_message } else { build_channel_message }(
            9000 + id,
            call.get_text("text"),
        );
        let bot_fields = json!({ "user": self.bot_id, "bot_id": "B0BOT", "thread_ts": call.fields["thread_ts"] });
        self.push_envelope(
            id,
            "events_api",
            json!({ "type": "event_callback", "event": merge_json(message, bot_fields) }),
        );
    }

    /// Returns a page of a conversation's top-level messages, newest first, or of a thread, oldest first.
    fn read_history(&self, call: &Call) -> Value {
        let messages = self.history.iter().filter(|message| message["channel"] == call.get_text("channel"));
        let list_replies = |parent: &Value| {
            Vec::from_iter(messages.clone().filter(|message| message["thread_ts"] == parent["ts"]).cloned())
        };
        let parents =
            messages.clone().filter(|message| message["thread_ts"].is_null()).map(|parent| {
                match list_replies(parent).last() {
                    Some(reply) => {
                        merge_json(parent.clone(), json!({ "thread_ts": parent["ts"], "latest_reply": reply["ts"] }))
                    }
                    None => parent.clone(),
                }
            });
        let results: Vec<_> = match call.get_text("ts") {
            "" => parents.rev().collect(),
            ts => parents.filter(|parent| parent["ts"] == ts).chain(list_replies(&json!({ "ts": ts }))).collect(),
        };
        let start = call.get_integer("cursor").unwrap_or(0) as usize;
        let end = results.len().min(start + call.get_integer("limit").unwrap_or(100) as usize);
        let next_cursor = if end < results.len() { end.to_string() } else { String::new() };
        let page = results[start..end]
            .iter()
            .map(|message| merge_json(message.clone(), json!({ "channel": null, "channel_type": null })));
        json!({ "messages": page.collect::<Value>(), "response_metadata": { "next_cursor": next_cursor } })
    }

    fn call_method(&mut self, call: &Call) -> Result<Value, &'static str> {
        let id = self.allocate_id();
        let origin = self.origin.clone();
        let get_message_key = |field| (call.get_text("channel").to_owned(), call.get_text(field).to_owned());
        Ok(match &*call.name {
            "auth.test" => {
                json!({ "team_id": "T0TEST", "user_id": self.bot_id, "user": "test_bot", "bot_id": "B0BOT" })
            }
            "apps.connections.open" => {
                self.tickets.push(id.to_string());
                json!({ "url": format!("{}/link/?ticket={id}&app_id=A0TEST", origin.replace("http", "ws")) })
            }
            "users.info" => {
                json!({ "user": { "id": call.get_text("user"), "name": "test_user", "real_name": "Test", "is_bot": call.get_text("user") == OTHER_BOT_ID } })
            }
            "users.conversations" => json!({ "channels": [{ "id": DM_ID, "is_im": true }, { "id": CHANNEL_ID }] }),
            "conversations.history" | "conversations.replies" => self.read_history(call),
            "chat.postMessage" | "chat.update" if call.get_text("text").len() > 4000 => return Err("msg_too_long"),
            "chat.postMessage" if ![DM_ID, CHANNEL_ID].contains(&call.get_text("channel")) => {
                return Err("channel_not_found");
            }
            "chat.postMessage" => {
                self.messages.push((call.get_text("channel").into(), build_timestamp(9000 + id)));
                self.echo_message(id, call);
                json!({ "channel": call.get_text("channel"), "ts": build_timestamp(9000 + id) })
            }
            "chat.update" | "chat.delete" if !self.messages.contains(&get_message_key("ts")) => {
                return Err("message_not_found");
            }
            "chat.delete" => {
                self.messages.retain(|sent| *sent != get_message_key("ts"));
                json!({})
            }
            "chat.update" | "reactions.add" | "assistant.threads.setStatus" => json!({}),
            "files.completeUploadExternal" => {
                json!({ "files": call.fields["files"] })
            }
            "files.getUploadURLExternal" => {
                json!({ "upload_url": format!("{origin}/upload/v1/F{id}"), "file_id": format!("F{id}") })
            }
            "files.info" => {
                let file = call.get_text("file");
                let (media_type, bytes) = self.files.get(file).ok_or("file_not_found")?;
                let url = format!("{origin}/files-pri/T0TEST-{file}/download/name");
                // For audio and video, `url_private` refers to a transcoded copy.
                let transcoded_url = format!("{origin}/files-tmb/T0TEST-{file}/name.mp4");
                json!({
                    "file": {
                        "id": file, "name": "name", "mimetype": media_type, "size": bytes.len(),
                        "url_private": transcoded_url, "url_private_download": url,
                    },
                })
            }
            _ => return Err("unknown_method"),
        })
    }
}

impl Platform for SlackState {
    fn new(origin: &str) -> Self {
        Self { bot_id: BOT_ID.into(), origin: origin.into(), ..Self::default() }
    }

    fn get_call_name(&self, call: &Call) -> String {
        match call.path[1..].split_once('/') {
            Some(("api", method)) => method,
            Some(("upload", _)) => "upload",
            Some(("actions", _)) => "response_url",
            _ => "download",
        }
        .into()
    }

    fn handle_request(&mut self, call: &Call) -> FakeResponse {
        let token = if call.name == "apps.connections.open" { get_app_token() } else { get_bot_token() };
        let is_authorized = call.get_header("authorization") == format!("Bearer {token}");
        match &*call.name {
            "upload" => FakeResponse::new(200, "text/plain", format!("OK - {}", call.bytes.len())),
            "response_url" => FakeResponse::new(200, "text/plain", "ok"),
            "download" => match self.files.iter().find(|(id, _)| call.path.contains(&format!("-{id}/"))) {
                Some((_, (media_type, bytes))) if is_authorized => FakeResponse::new(200, media_type, bytes.clone()),
                _ => FakeResponse::new(200, "text/html; charset=utf-8", "<html>Sign in</html>"),
            },
            _ if !is_authorized => build_error("invalid_auth"),
            _ => self
                .call_method(call)
                .map_or_else(build_error, |result| FakeResponse::json(200, merge_json(json!({ "ok": true }), result))),
        }
    }

    fn handle_connect(&mut self, handshake: &Call, socket: SocketHandle) {
        // A ticket is valid for one connection.
        if self.tickets.extract_if(.., |ticket| ticket == handshake.get_text("ticket")).count() == 0 {
            return socket.close(1008);
        }
        socket.send(json!({ "type": "hello", "num_connections": 1, "connection_info": { "app_id": "A0TEST" } }));
        self.unacknowledged.values().for_each(|envelope| socket.send(envelope));
        self.socket = Some(socket);
    }

    fn handle_frame(&mut self, frame: &Value, _: &SocketHandle) {
        self.unacknowledged.retain(|_, envelope| envelope["envelope_id"] != frame["envelope_id"]);
    }
}
