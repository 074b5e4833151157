//! Sends outbound messages and failure notices as `POST` requests.

use std::{
    hash::{BuildHasher, RandomState},
    time::{SystemTime, UNIX_EPOCH},
};

use chanbox_guest::{Delivery, ExecutionEvent, Format, Outbound, Phase, Result, deliver, host, http, notice::Notice};
use serde_json::{Value, json};

use crate::{NOTICE_EVENT_TYPE, REPLY_EVENT_TYPE};

/// The `chanbox status` condition for a misconfigured receiver.
const RECEIVER_CONDITION: &str = "receiver";

pub fn send_message(url: &str, message: &Outbound) -> Result<Delivery> {
    deliver(&message.parts, |index, text| {
        let id = format!("msg_{}", message.key_for(index));
        let data = json!({
            "conversation_id": message.destination,
            "thread_id": to_optional_id(&message.thread_id),
            "reply_to": to_optional_id(&message.reply_to),
            "text": text,
            "format": if message.format == Format::Markdown { "markdown" } else { "plain" },
        });
        post_event(url, &id, REPLY_EVENT_TYPE, &data).map(|()| id)
    })
}

/// Reports only failures. The data has every field of a reply, so a receiver that ignores `type` can still display it.
pub fn send_notice(url: &str, event: &ExecutionEvent) -> Result<()> {
    let metadata: Value = serde_json::from_str(&event.metadata).unwrap_or_default();
    let reason = match event.phase {
        Phase::Failed => metadata["notice"].as_str().unwrap_or("failed"),
        Phase::Cancelled => "cancelled",
        _ => return Ok(()),
    };
    let data = json!({
        "conversation_id": event.conversation_id,
        "thread_id": to_optional_id(&event.thread_id),
        "reply_to": to_optional_id(&event.message_id),
        "text": Notice::describe(event).map(|notice| notice.headline),
        "format": "plain",
        "reason": reason,
    });
    let id = format!("notice_{:016x}", RandomState::new().hash_one(SystemTime::now()));
    post_event(url, &id, NOTICE_EVENT_TYPE, &data)
}

fn to_optional_id(id: &str) -> Option<&str> {
    (!id.is_empty()).then_some(id)
}

fn post_event(url: &str, id: &str, event_type: &str, data: &Value) -> Result<()> {
    let now = SystemTime::now();
    let payload =
        json!({ "type": event_type, "timestamp": humantime::format_rfc3339_seconds(now).to_string(), "data": data });
    let timestamp = now.duration_since(UNIX_EPOCH)?.as_secs().to_string();
    let request = http::post(url).header("webhook-id", id).header("webhook-timestamp", timestamp);
    check_response(&request.json(&payload).send()?)
}

fn check_response(response: &http::Response) -> Result<()> {
    let summary = format!("the receiver returned HTTP {}", response.status);
    let hint = match response.status {
        200..=299 => {
            host::clear_condition(RECEIVER_CONDITION);
            return Ok(());
        }
        300..=399 => "redirects are not followed, so set `url` to the new location",
        401 | 403 => "check that it verifies with the channel's `send_secret`",
        404 | 405 => "check the channel's `url`",
        410 => "the endpoint is permanently removed, so change or remove `url`",
        _ => return Err(response.error(summary)),
    };
    let error = response.error(format!("{summary}; {hint}"));
    host::set_condition(RECEIVER_CONDITION, &error.message);
    Err(error)
}
