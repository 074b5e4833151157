//! The webhook server, and the bundled Standard Webhooks connector in the real sandbox.

mod connector;
pub mod host;
mod server;

use chanbox_tests::{
    fake::{Call, FakeResponse, Platform},
    webhook::SigningKey,
};
use serde_json::{Value, json};

pub const KEY: SigningKey = SigningKey(1);
const SEND_KEY: SigningKey = SigningKey(2);

/// Accepts requests with a valid signature. Each call is named after its path.
pub struct WebhookReceiver;

impl Platform for WebhookReceiver {
    fn new(_origin: &str) -> Self {
        Self
    }

    fn get_call_name(&self, call: &Call) -> String {
        call.path.clone()
    }

    fn handle_request(&mut self, call: &Call) -> FakeResponse {
        let expected = SEND_KEY.compute_signature(
            call.get_header("webhook-id"),
            call.get_header("webhook-timestamp"),
            &call.bytes,
        );
        FakeResponse::json(if call.get_header("webhook-signature") == expected { 200 } else { 401 }, json!({}))
    }
}

pub fn build_chat_payload(data: Value) -> String {
    json!({ "type": "chanbox.message", "data": data }).to_string()
}
