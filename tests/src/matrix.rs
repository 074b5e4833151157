//! A fake homeserver, for faults that cannot be injected into a real one. A test supplies each sync response.
//!
//! A call is named after its endpoint, such as `send` or `messages`. A sync without `since` is `initial_sync`.

use serde_json::{Value, json};

use crate::fake::{Call, FakeResponse, FakeServer, Platform, merge_json};

/// The bot's id.
pub const BOT_ID: &str = "@bot:matrix.test";
/// The sender in [`build_message`].
pub const SENDER_ID: &str = "@sender-1:matrix.test";
/// The room in [`build_timeline`].
pub const ROOM_ID: &str = "!room:matrix.test";

/// The running fake.
pub type FakeMatrix = FakeServer<MatrixState>;

/// The state of the bot's account.
#[derive(Default)]
pub struct MatrixState {
    /// The `rooms` of each sync response. The token `sN` selects index N.
    syncs: Vec<Value>,
    sent_count: usize,
}

/// Returns the only token that the fake accepts.
pub fn get_token() -> String {
    "test-only".repeat(4)
}

/// Builds a text message whose event id is `$` followed by `body`.
pub fn build_message(body: &str) -> Value {
    build_message_with(body, json!({}))
}

/// Like [`build_message`], with `fields` merged into its content.
pub fn build_message_with(body: &str, fields: Value) -> Value {
    let content = merge_json(json!({ "msgtype": "m.text", "body": body }), fields);
    let id = format!("${body}");
    json!({
        "type": "m.room.message", "event_id": id, "sender": SENDER_ID, "origin_server_ts": 1_790_000_000_000_u64,
        "content": content,
    })
}

/// Builds a state event from [`SENDER_ID`].
pub fn build_state_event(event_type: &str, state_key: &str, content: Value) -> Value {
    json!({ "type": event_type, "event_id": "$state", "sender": SENDER_ID, "state_key": state_key, "content": content })
}

/// Builds the `rooms` of a sync response with `events` in [`ROOM_ID`], which has `member_count` members.
pub fn build_timeline(member_count: u32, events: impl IntoIterator<Item = Value>) -> Value {
    let timeline = json!({ "events": Value::from_iter(events) });
    json!({ "join": { ROOM_ID: { "summary": { "m.joined_member_count": member_count }, "timeline": timeline } } })
}

/// Builds a 200 response with `body`.
pub fn build_success(body: Value) -> FakeResponse {
    FakeResponse::json(200, body)
}

/// Builds a Matrix error response.
pub fn build_error(status: u16, errcode: &str) -> FakeResponse {
    FakeResponse::json(status, json!({ "errcode": errcode, "error": "No" }))
}

impl FakeMatrix {
    /// Appends a sync response. It is returned to every poll with the preceding token, and never to an initial sync.
    pub fn push_sync(&self, rooms: Value) {
        self.with_state(|state| state.syncs.push(rooms));
    }

    /// Returns the body of each message that the bot has sent.
    pub fn get_sent_texts(&self) -> Vec<String> {
        self.get_calls("send").iter().map(|call| call.get_text("body").to_owned()).collect()
    }
}

impl Platform for MatrixState {
    fn new(_: &str) -> Self {
        Self::default()
    }

    fn get_call_name(&self, call: &Call) -> String {
        match Vec::from_iter(call.path.split('/').skip(1))[..] {
            ["_matrix", _, _, "sync"] if call.get_text("since").is_empty() => "initial_sync",
            ["_matrix", _, _, "rooms", _, name, ..] | ["_matrix", _, _, "account" | "media", name, ..] => name,
            ["_matrix", _, _, name, ..] | [name, ..] => name,
            [] => "",
        }
        .into()
    }

    fn is_ready(&self, call: &Call) -> bool {
        call.name != "sync" || parse_sync_index(call) < self.syncs.len()
    }

    fn handle_request(&mut self, call: &Call) -> FakeResponse {
        if call.get_header("authorization") != format!("Bearer {}", get_token()) {
            return build_error(401, "M_UNKNOWN_TOKEN");
        }
        build_success(match &*call.name {
            "whoami" => json!({ "user_id": BOT_ID }),
            "initial_sync" => json!({ "next_batch": format!("s{}", self.syncs.len()) }),
            "sync" => {
                json!({
                    "next_batch": format!("s{}", parse_sync_index(call) + 1),
                    "rooms": self.syncs[parse_sync_index(call)],
                })
            }
            "upload" => json!({ "content_uri": "mxc://matrix.test/file" }),
            "leave" => json!({}),
            "join" => json!({ "room_id": ROOM_ID }),
            "send" => {
                self.sent_count += 1;
                json!({ "event_id": format!("${}", self.sent_count) })
            }
            _ => return build_error(404, "M_NOT_FOUND"),
        })
    }
}

fn parse_sync_index(poll: &Call) -> usize {
    poll.get_text("since")[1..].parse().unwrap()
}
