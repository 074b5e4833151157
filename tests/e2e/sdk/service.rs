//! The example chat service that the templates and probes are written for.

use chanbox_tests::fake::{Call, FakeResponse, Platform, SocketHandle};
use serde_json::{Value, json};

const PAGE_SIZE: usize = 20;

pub fn get_token() -> String {
    "example".repeat(4)
}

/// Builds text with characters that need escaping or multibyte encoding.
pub fn build_special_text(label: impl std::fmt::Display) -> String {
    format!("{label}: \"naïve\" \\ 日本語 🦀\n\t%s")
}

#[derive(Default)]
pub struct ChatState {
    /// The number of messages, with ids from 1. A poll past the last one gets status 401, which ends `listen`.
    pub backlog: usize,
    posted_count: usize,
}

impl ChatState {
    fn build_page(&self, after: usize) -> FakeResponse {
        let last = self.backlog.min(after + PAGE_SIZE);
        if last <= after {
            return FakeResponse::json(401, json!({}));
        }
        let build_item = |id: usize| {
            json!({
                "id": id.to_string(), "room": "lobby", "sender": "sender-1", "text": build_special_text(id),
            })
        };
        FakeResponse::json(
            200,
            json!({ "messages": Vec::from_iter((after + 1..=last).map(build_item)), "next": last.to_string() }),
        )
    }
}

impl Platform for ChatState {
    fn new(_: &str) -> Self {
        Self::default()
    }

    fn get_call_name(&self, call: &Call) -> String {
        format!("{} {}", call.method, call.path.split('/').nth(1).unwrap())
    }

    fn handle_request(&mut self, call: &Call) -> FakeResponse {
        match &*call.name {
            "GET me" => FakeResponse::json(200, json!({ "id": "bot-1" })),
            "GET messages" => self.build_page(call.get_text("after").parse().unwrap()),
            "GET files" => FakeResponse::new(200, "image/png", call.path.clone()),
            "DELETE rooms" => FakeResponse::new(204, "text/plain", ""),
            _ => {
                self.posted_count += 1;
                FakeResponse::json(200, json!({ "id": format!("sent-{}", self.posted_count) }))
            }
        }
    }

    fn handle_connect(&mut self, _: &Call, _: SocketHandle) {}

    fn handle_frame(&mut self, frame: &Value, socket: &SocketHandle) {
        socket.send(build_special_text(&frame["op"]));
    }
}
