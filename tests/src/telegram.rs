//! A fake Telegram Bot API, which validates calls as the real one does.
//!
//! A call is named after its method, such as `sendMessage`. A download is `file`, and a request with the wrong token
//! is `unauthorized`.

mod methods;

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use axum::body::Bytes;
use serde_json::{Value, json};

use crate::fake::{Call, FakeResponse, FakeServer, Platform, merge_json};

/// The origin that the fake replaces.
pub const ORIGIN: &str = "https://api.telegram.org";
/// The bot's id, until [`FakeTelegram::replace_bot`].
pub const BOT_ID: i64 = 4_242_424_242;
/// The bot's username.
pub const BOT_USERNAME: &str = "test_bot";
/// The id of the sender in [`build_update`], and of the private chat with that sender.
pub const CHAT_ID: i64 = 7001;

/// The running fake.
pub type FakeTelegram = FakeServer<TelegramState>;

/// The state of one bot.
#[derive(Default)]
pub struct TelegramState {
    bot_id: i64,
    updates: VecDeque<Value>,
    newest_update_id: i64,
    offset: i64,
    files: HashMap<String, Bytes>,
    /// The chat id and message id of each message that the bot has sent and not deleted.
    messages: Vec<(i64, i64)>,
    last_message_id: i64,
    commands: Vec<Value>,
}

/// Builds a Bot API error response.
pub fn build_error(status: u16, description: &str) -> FakeResponse {
    build_error_with(status, description, json!({}))
}

/// Like [`build_error`], with `parameters` such as `retry_after`.
pub fn build_error_with(status: u16, description: &str, parameters: Value) -> FakeResponse {
    let body = json!({ "ok": false, "error_code": status, "description": description, "parameters": parameters });
    FakeResponse::json(status, body)
}

/// Builds update `id`: a private text message whose message id is `id + 500`.
pub fn build_update(id: i64, text: &str) -> Value {
    build_update_with(id, json!({ "text": text }))
}

/// Like [`build_update`], with `fields` merged into the message. A null value removes the field.
pub fn build_update_with(id: i64, fields: Value) -> Value {
    let chat = json!({ "id": CHAT_ID, "type": "private" });
    let message = json!({ "message_id": id + 500, "date": 1_790_000_000, "from": build_user(CHAT_ID), "chat": chat });
    json!({ "update_id": id, "message": merge_json(message, fields) })
}

/// Builds update `id`: `sender_id` presses a button with callback `data` on one of the bot's messages in `chat_id`.
pub fn build_button_press(id: i64, chat_id: i64, sender_id: i64, data: &str) -> Value {
    let message = json!({ "message_id": 9001, "date": 1_790_000_001, "chat": { "id": chat_id, "type": "private" } });
    let query = json!({
        "id": format!("press-{id}"), "from": build_user(sender_id), "message": message, "chat_instance": "1",
        "data": data,
    });
    json!({ "update_id": id, "callback_query": query })
}

/// Builds a user named Test.
pub fn build_user(id: i64) -> Value {
    json!({ "id": id, "is_bot": false, "first_name": "Test", "username": "test_user" })
}

impl FakeTelegram {
    /// The only token that the fake accepts.
    pub fn token(&self) -> String {
        self.with_state(|state| state.token())
    }

    /// Switches to another bot, with another token and an empty update queue.
    pub fn replace_bot(&self, bot_id: i64) {
        self.with_state(|state| {
            state.bot_id = bot_id;
            state.offset = 0;
            state.newest_update_id = 0;
            state.updates.clear();
        });
    }

    /// Queues `updates` atomically. Each is redelivered until a poll confirms it.
    pub fn push_updates(&self, updates: impl IntoIterator<Item = Value>) {
        self.with_state(|state| {
            state.updates.extend(updates);
            state.newest_update_id = state.updates.back().map_or(state.newest_update_id, methods::get_update_id);
        });
    }

    /// Makes `bytes` downloadable as `file_id`.
    pub fn add_file(&self, file_id: &str, bytes: impl Into<Bytes>) {
        self.with_state(|state| state.files.insert(file_id.into(), bytes.into()));
    }

    /// Returns the text of each `sendMessage` call.
    pub fn get_sent_texts(&self) -> Vec<String> {
        self.get_calls("sendMessage").iter().map(|call| call.get_text("text").to_owned()).collect()
    }

    /// The latest poll's offset. Updates with a lower id have been deleted.
    pub fn offset(&self) -> i64 {
        self.with_state(|state| state.offset)
    }

    /// Waits until a poll confirms `update_id`.
    pub async fn wait_for_confirmation(&self, update_id: i64) {
        self.wait_for_state(&format!("confirmation of update {update_id}"), |state| state.offset > update_id).await;
    }
}

impl TelegramState {
    fn token(&self) -> String {
        format!("{}:{}", self.bot_id, "test-only".repeat(4))
    }
}

impl Platform for TelegramState {
    fn new(_origin: &str) -> Self {
        Self { bot_id: BOT_ID, last_message_id: 9000, ..Self::default() }
    }

    fn get_call_name(&self, call: &Call) -> String {
        let path = call.path.replace("%3A", ":");
        let bot_segment = format!("bot{}", self.token());
        match Vec::from_iter(path.split('/').skip(1))[..] {
            [bot, method] if bot == bot_segment => method,
            ["file", bot, "files", _] if bot == bot_segment => "file",
            _ => "unauthorized",
        }
        .into()
    }

    fn begin_request(&mut self, call: &Call) -> Duration {
        if call.name == "getUpdates" {
            methods::confirm_updates(self, call.get_integer("offset").unwrap_or(0));
        }
        Duration::from_secs(call.get_integer("timeout").unwrap_or(0).clamp(0, 50).unsigned_abs())
    }

    fn is_ready(&self, call: &Call) -> bool {
        call.name != "getUpdates" || !self.updates.is_empty()
    }

    fn handle_request(&mut self, call: &Call) -> FakeResponse {
        match &*call.name {
            "unauthorized" => build_error(401, "Unauthorized"),
            "file" => match self.files.get(call.path.rsplit('/').next().unwrap()) {
                Some(bytes) => FakeResponse::new(200, "application/octet-stream", bytes.clone()),
                None => build_error(404, "Not Found"),
            },
            _ => match methods::call_method(self, call) {
                Ok(result) => FakeResponse::json(200, json!({ "ok": true, "result": result })),
                Err(response) => response,
            },
        }
    }
}
