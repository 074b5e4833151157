//! A real Synapse on loopback, with federation disabled. `make test-synapse` installs it.

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::{
    body::{Body, Bytes},
    http::Request,
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::daemon::Daemon;

const PYTHON: &str = "../target/synapse/bin/python";

/// The running server. Dropping it kills the process.
pub struct Synapse {
    /// The server's URL.
    pub origin: String,
    _daemon: Daemon,
}

/// A client that is logged in to one account.
pub struct MatrixClient {
    /// Such as `@bot:localhost`.
    pub id: String,
    /// The account's access token.
    pub token: String,
    origin: String,
    next_transaction_id: AtomicU64,
}

impl Synapse {
    /// Starts with an empty database, and waits until the server listens.
    pub async fn start() -> Self {
        let unlimited = json!({ "per_second": 1000, "burst_count": 1000 });
        let build_listener = |port: u16| {
            json!({
                "port": port, "bind_addresses": ["127.0.0.1"], "type": "http", "resources": [{ "names": ["client"] }],
            })
        };
        let config = |port| {
            json!({
                "server_name": "localhost",
                "listeners": [build_listener(port)],
                "database": { "name": "sqlite3", "args": { "database": ":memory:" } },
                "signing_key": format!("ed25519 test {}", "A".repeat(43)),
                "report_stats": false,
                "trusted_key_servers": [],
                "federation_domain_whitelist": [],
                "send_federation": false,
                "enable_registration": true,
                "enable_registration_without_verification": true,
                "bcrypt_rounds": 4,
                "rc_message": unlimited,
                "rc_registration": unlimited,
                "rc_room_creation": unlimited,
                "rc_invites": { "per_user": unlimited, "per_issuer": unlimited },
            })
        };
        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(PYTHON));
        command.args(["-m", "synapse.app.homeserver", "--config-path", "config"]).env_clear();
        let daemon = Daemon::start(&mut command, |port| config(port).to_string()).await;
        Self { origin: format!("http://{}", daemon.address), _daemon: daemon }
    }

    /// Registers an account whose display name is `name`.
    pub async fn register_user(&self, name: &str) -> MatrixClient {
        let anonymous = MatrixClient {
            id: String::new(),
            token: String::new(),
            origin: self.origin.clone(),
            next_transaction_id: 0.into(),
        };
        let form = json!({ "username": name, "password": name.repeat(4), "auth": { "type": "m.login.dummy" } });
        let account = anonymous.call_api("POST", "register", form).await;
        MatrixClient {
            id: expect_string(&account["user_id"]),
            token: expect_string(&account["access_token"]),
            ..anonymous
        }
    }
}

impl MatrixClient {
    /// Sends a request for `path` under `/_matrix/`, which must succeed.
    pub async fn send_request(&self, method: &str, path: &str, media_type: &str, body: impl Into<Body>) -> Bytes {
        let mut request = Request::builder().method(method).uri(format!("{}/_matrix/{path}", self.origin));
        if !self.token.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.token));
        }
        let request = request.header("content-type", media_type).body(body.into()).unwrap();
        let response = Client::builder(TokioExecutor::new()).build_http().request(request).await.unwrap();
        let status = response.status();
        let bytes = axum::body::to_bytes(Body::new(response.into_body()), usize::MAX).await.unwrap();
        assert!(status.is_success(), "{method} {path}: {bytes:?}");
        bytes
    }

    /// Calls the client API with JSON.
    pub async fn call_api(&self, method: &str, path: &str, body: Value) -> Value {
        let response =
            self.send_request(method, &format!("client/v3/{path}"), "application/json", body.to_string()).await;
        serde_json::from_slice(&response).unwrap()
    }

    /// Sends a GET request to the client API.
    pub async fn get(&self, path: &str) -> Value {
        self.call_api("GET", path, json!({})).await
    }

    /// Creates a room with `options`, and returns its id.
    pub async fn create_room(&self, options: Value) -> String {
        expect_string(&self.call_api("POST", "createRoom", options).await["room_id"])
    }

    /// Accepts an invitation.
    pub async fn join_room(&self, room: &str) {
        self.call_api("POST", &format!("rooms/{room}/join"), json!({})).await;
    }

    /// Sends a message, and returns its id.
    pub async fn send_message(&self, room: &str, content: Value) -> String {
        let path = format!("rooms/{room}/send/m.room.message/{}", self.next_transaction_id.fetch_add(1, Relaxed));
        expect_string(&self.call_api("PUT", &path, content).await["event_id"])
    }

    /// Sends text, and returns its id.
    pub async fn send_text(&self, room: &str, body: &str) -> String {
        self.send_message(room, json!({ "msgtype": "m.text", "body": body })).await
    }

    /// Returns the messages from `sender` in `room`, oldest first.
    pub async fn list_messages_from(&self, sender: &Self, room: &str) -> Vec<Value> {
        let page = self.get(&format!("rooms/{room}/messages?dir=f&limit=1000")).await;
        let is_from_sender = |event: &&Value| event["type"] == "m.room.message" && event["sender"] == *sender.id;
        page["chunk"].as_array().unwrap().iter().filter(is_from_sender).cloned().collect()
    }
}

fn expect_string(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}
