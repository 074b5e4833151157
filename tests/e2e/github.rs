//! The bundled GitHub connector, in the real sandbox, against a loopback REST API.

pub mod host;
mod inbound;
mod outbound;
mod recovery;

use std::sync::Arc;

use chanbox::{Channel, Secret, sandbox::Grant};
use chanbox_tests::fake::{Call, FakeResponse, FakeServer, Platform, merge_json};
use serde_json::{Value, json};

const ORIGIN: &str = "https://api.github.com";
const ISSUE: &str = "test/site#7";
pub const COMMENT_CALL: &str = "POST /repos/test/site/issues/7/comments";
const BOT_ID: u64 = 900;
const SENDER_ID: u64 = 1;

/// Names a call by its method and path. Every fetched resource belongs to the bot, and created resources are numbered
/// from 1.
pub struct GitHubState {
    bot_id: u64,
    created_count: u64,
}

impl Platform for GitHubState {
    fn new(_origin: &str) -> Self {
        Self { bot_id: BOT_ID, created_count: 0 }
    }

    fn get_call_name(&self, call: &Call) -> String {
        format!("{} {}", call.method, call.path)
    }

    fn handle_request(&mut self, call: &Call) -> FakeResponse {
        match &*call.method {
            _ if call.get_header("authorization") != format!("Bearer {}", get_token()) => {
                build_error(401, "Bad credentials")
            }
            _ if call.get_header("user-agent").is_empty() => build_error(403, "A User-Agent is required"),
            _ if call.get_text("body").chars().count() > 65_536 => build_error(422, "Validation Failed"),
            "GET" if call.path == "/user" => FakeResponse::json(200, json!({ "id": self.bot_id, "login": "test-bot" })),
            "GET" if ["/comments", "/issues", "/reviews"].iter().any(|suffix| call.path.ends_with(suffix)) => {
                FakeResponse::json(200, json!([]))
            }
            "GET" => FakeResponse::json(200, json!({ "id": 1, "user": build_user(self.bot_id) })),
            _ => {
                self.created_count += 1;
                FakeResponse::json(201, json!({ "id": self.created_count }))
            }
        }
    }
}

pub fn build_error(status: u16, message: &str) -> FakeResponse {
    FakeResponse::json(status, json!({ "message": message }))
}

fn get_token() -> String {
    format!("github_pat_{}", "t0".repeat(20))
}

fn get_webhook_secret() -> String {
    "s1".repeat(16)
}

fn build_grant(origin: &str) -> Grant {
    Grant {
        secrets: [
            ("token".into(), Secret::new(get_token())),
            ("webhook_secret".into(), Secret::new(get_webhook_secret())),
        ]
        .into(),
        origins: [(ORIGIN.into(), origin.into())].into(),
        ..Grant::default()
    }
}

async fn open_channel() -> (FakeServer<GitHubState>, Arc<dyn Channel>) {
    open_channel_with(|_| {}).await
}

async fn open_channel_with(configure_grant: impl FnOnce(&mut Grant)) -> (FakeServer<GitHubState>, Arc<dyn Channel>) {
    let github = FakeServer::start().await;
    let mut grant = build_grant(github.origin());
    configure_grant(&mut grant);
    let channel = chanbox_tests::bundled::create_channel("github", grant).await;
    channel.open().await.unwrap();
    (github, channel)
}

fn build_user(id: u64) -> Value {
    json!({ "id": id, "login": format!("sender-{id}"), "type": "User" })
}

/// Builds an issue, comment or review written by [`SENDER_ID`].
fn build_post(id: u64, body: &str) -> Value {
    json!({ "id": id, "user": build_user(SENDER_ID), "body": body, "updated_at": "2027-01-01T00:00:00Z" })
}

fn build_issue(body: &str) -> Value {
    merge_json(build_post(70, body), json!({ "number": 7, "title": "Title" }))
}

fn build_event(action: &str, fields: Value) -> Value {
    merge_json(
        json!({ "action": action, "repository": { "full_name": "test/site" }, "sender": build_user(SENDER_ID) }),
        fields,
    )
}

pub fn build_comment_event(id: u64, body: &str) -> Value {
    build_event("created", json!({ "issue": build_issue("Third-party text"), "comment": build_post(id, body) }))
}

pub fn get_comment_bodies(github: &FakeServer<GitHubState>) -> Vec<String> {
    github.get_calls(COMMENT_CALL).iter().map(|call| call.get_text("body").into()).collect()
}
