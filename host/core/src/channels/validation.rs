//! Validates what a channel submits. The limits are far above what any platform sends.

use serde::Serialize;
use serde_json::Value;

use crate::{
    contract::{Batch, Message, ReceiveError, Reject, RejectOrigin},
    util::{JsonObject, MAX_ID_BYTES, MAX_INPUT_ATTACHMENTS, MAX_INPUT_TEXT_CHARS},
};

const MAX_BATCH_ENTRIES: usize = 10_000;
const MAX_CURSOR_BYTES: usize = 64 << 10;
const MAX_METADATA_DEPTH: usize = 32;
const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_REASON_BYTES: usize = 1 << 10;
const MAX_RAW_BYTES: usize = 16 << 10;

pub(super) fn check_batch(batch: &Batch) -> Result<(), ReceiveError> {
    if batch.entries.len() > MAX_BATCH_ENTRIES {
        return Err(ReceiveError::Failed(format!("a batch may have at most {MAX_BATCH_ENTRIES} entries")));
    }
    if batch.cursor.as_ref().is_some_and(|cursor| cursor.len() > MAX_CURSOR_BYTES) {
        return Err(ReceiveError::Failed(format!("a cursor may have at most {MAX_CURSOR_BYTES} bytes")));
    }
    Ok(())
}

/// Encodes a valid message as the JSON of its [`Entry`](crate::Entry), or returns the reject to quarantine instead.
#[expect(clippy::result_large_err, reason = "the reject is moved into the batch")]
pub(crate) fn encode_message(message: &Message) -> Result<String, Reject> {
    #[derive(Serialize)]
    struct AsEntry<'a> {
        message: &'a Message,
    }
    let reject = |reason, raw| Reject { id: message.id.clone(), reason, raw, origin: Some(message.into()) };
    if message.attachments.iter().map(|file| &file.metadata).chain([&message.metadata]).any(is_too_deep) {
        return Err(reject(
            format!("the message's metadata is nested more than {MAX_METADATA_DEPTH} deep"),
            message.text.clone(),
        ));
    }
    let json = serde_json::to_string(&AsEntry { message }).map_err(|error| reject(error.to_string(), String::new()))?;
    match find_violation(message, json.len()) {
        None => Ok(json),
        Some(reason) => Err(reject(reason, json)),
    }
}

/// Returns the reason for which the inbox would quarantine `message`, if it would.
pub fn find_validation_error(message: &Message) -> Option<String> {
    encode_message(message).err().map(|reject| reject.reason)
}

/// Truncates a reject to the size that is stored, and removes an origin that cannot be notified once. Mask it first.
pub(super) fn truncate_reject(reject: &mut Reject) {
    reject.origin.take_if(|RejectOrigin { conversation_id, thread_id, sender_id }| {
        let required = [&reject.id, &*conversation_id, &*sender_id];
        required.iter().any(|id| id.trim().is_empty() || id.len() > MAX_ID_BYTES) || thread_id.len() > MAX_ID_BYTES
    });
    for (text, limit) in
        [(&mut reject.id, MAX_ID_BYTES), (&mut reject.reason, MAX_REASON_BYTES), (&mut reject.raw, MAX_RAW_BYTES)]
    {
        text.truncate(text.floor_char_boundary(limit));
    }
}

fn find_violation(message: &Message, encoded_bytes: usize) -> Option<String> {
    let required =
        [("id", &message.id), ("conversation id", &message.conversation_id), ("sender id", &message.sender_id)];
    let optional = [("thread id", &message.thread_id), ("reply id", &message.reply_to)];
    if let Some((field, _)) = required.iter().find(|(_, id)| id.trim().is_empty()) {
        Some(format!("the message has no {field}"))
    } else if let Some((field, _)) = required.iter().chain(&optional).find(|(_, id)| id.len() > MAX_ID_BYTES) {
        Some(format!("the message's {field} is longer than {MAX_ID_BYTES} bytes"))
    } else if message.text.len() > MAX_INPUT_TEXT_CHARS && message.text.chars().count() > MAX_INPUT_TEXT_CHARS {
        Some(format!("the message's text is longer than {MAX_INPUT_TEXT_CHARS} characters"))
    } else if message.attachments.len() > MAX_INPUT_ATTACHMENTS {
        Some(format!("the message has more than {MAX_INPUT_ATTACHMENTS} attachments"))
    } else {
        (encoded_bytes > MAX_MESSAGE_BYTES)
            .then(|| format!("the message is larger than {MAX_MESSAGE_BYTES} bytes as JSON"))
    }
}

fn is_too_deep(metadata: &JsonObject) -> bool {
    fn exceeds_depth(value: &Value, depth_left: usize) -> bool {
        match value {
            Value::Array(_) | Value::Object(_) if depth_left == 0 => true,
            Value::Array(values) => values.iter().any(|value| exceeds_depth(value, depth_left - 1)),
            Value::Object(object) => object.values().any(|value| exceeds_depth(value, depth_left - 1)),
            _ => false,
        }
    }
    metadata.values().any(|value| exceeds_depth(value, MAX_METADATA_DEPTH - 1))
}
