//! A loopback server that implements the subset of the Telegram Bot API that the demo uses.

use std::{
    io,
    time::{Duration, UNIX_EPOCH},
};

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::any,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, time::timeout};

pub const CHAT_ID: u64 = 7001;
pub const TOKEN: &str = "1:demo-only-not-a-real-token";
/// Shorter than the connector's timeout for a long poll.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct TelegramState {
    /// Updates that no poll has returned yet.
    pending_updates: Vec<Value>,
    /// The number of updates returned to the connector.
    pub delivered_count: usize,
    /// The texts that the bot sent.
    pub sent_texts: Vec<String>,
}

pub struct FakeTelegram {
    pub origin: String,
    state: watch::Sender<TelegramState>,
}

impl FakeTelegram {
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let origin = format!("http://{}", listener.local_addr()?);
        let state = watch::Sender::default();
        let routes = Router::new().route("/{bot}/{method}", any(handle_request)).with_state(state.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { origin, state })
    }

    /// Queues a message for the next poll regardless of its offset, which simulates a lost acknowledgement.
    pub fn push_message(&self, id: usize, text: &str) {
        let sender = json!({ "id": CHAT_ID, "is_bot": false, "first_name": "Demo" });
        let chat = json!({ "id": CHAT_ID, "type": "private" });
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let message = json!({ "message_id": id, "date": now, "from": sender, "chat": chat, "text": text });
        self.push_update(json!({ "update_id": id, "message": message }));
    }

    pub fn push_update(&self, update: Value) {
        self.state.send_modify(|state| state.pending_updates.push(update));
    }

    /// Waits until `extract` returns a value for the current state.
    pub async fn wait_until<T>(&self, mut extract: impl FnMut(&TelegramState) -> Option<T>) -> T {
        let mut state = self.state.subscribe();
        loop {
            if let Some(value) = extract(&state.borrow_and_update()) {
                return value;
            }
            state.changed().await.expect("`self` holds a sender");
        }
    }
}

async fn handle_request(
    State(state): State<watch::Sender<TelegramState>>,
    Path((bot, method)): Path<(String, String)>,
    body: String,
) -> Result<Json<Value>, StatusCode> {
    if bot.strip_prefix("bot") != Some(TOKEN) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let result = match method.as_str() {
        "getMe" => json!({ "id": 1, "is_bot": true, "first_name": "Demo", "username": "demo_bot" }),
        "getUpdates" => {
            let _ =
                timeout(LONG_POLL_TIMEOUT, state.subscribe().wait_for(|state| !state.pending_updates.is_empty())).await;
            let mut updates = Vec::new();
            state.send_modify(|state| {
                state.delivered_count += state.pending_updates.len();
                updates.append(&mut state.pending_updates);
            });
            updates.into()
        }
        "sendMessage" => {
            let request: Value = serde_json::from_str(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
            let text = request["text"].as_str().ok_or(StatusCode::BAD_REQUEST)?;
            state.send_modify(|state| state.sent_texts.push(text.to_owned()));
            json!({ "message_id": 100 + state.borrow().sent_texts.len(), "chat": { "id": CHAT_ID, "type": "private" } })
        }
        _ => true.into(),
    };
    Ok(Json(json!({ "ok": true, "result": result })))
}
