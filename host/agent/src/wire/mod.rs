//! The request and stream formats of the three model APIs.
//!
//! Stream events are read as JSON values, not as typed structs. Compatible servers omit or null nearly every field,
//! and reasoning must be replayed with the fields that this code does not know.

mod chat;
mod messages;
mod responses;

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use chanbox_core::{File, JsonObject, Part, ToolCall, ToolResult, ToolSpec};
use serde::de::IgnoredAny;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::{
    Api,
    completion::{Completion, Emit},
    provider::ProviderError,
};

/// Replaces an empty or missing assistant message. Providers reject an empty one, and some need one before each input.
pub(crate) const PLACEHOLDER_TEXT: &str = "(no text)";

/// The limit on a response's tool calls, content blocks and reasoning entries, each.
const MAX_ITEM_COUNT: usize = 1024;

/// Encodes requests for one API.
pub(crate) trait WireFormat: Sync {
    /// Returns the path that is appended to `base_url`.
    fn path(&self) -> &'static str;

    /// Returns the name of the request field that contains the conversation.
    fn messages_field(&self) -> &'static str;

    /// Returns the name of the request field that contains the system prompt, or `None` if it is the first message.
    fn system_field(&self) -> Option<&'static str>;

    /// Returns the name of the request field that limits the output tokens.
    fn max_tokens_field(&self) -> &'static str;

    /// Returns the name of the object whose `effort` corresponds to the Chat Completions field `reasoning_effort`.
    fn effort_field(&self) -> Option<&'static str>;

    /// Returns the API's own request fields. The `request` setting overrides them.
    fn build_default_fields(&self, cache_key: Option<&str>) -> Value;

    fn encode_tool(&self, tool: &ToolSpec) -> Value;

    fn encode_part(&self, part: &Part) -> Value;

    fn encode_assistant(&self, message: &AssistantMessage<'_>) -> Vec<Value>;

    /// Encodes the results of all calls of one assistant message.
    fn encode_results(&self, results: &[ToolResult]) -> Vec<Value>;

    fn create_decoder(&self) -> Box<dyn StreamDecoder>;
}

/// Assembles a [`Completion`] from the events of one stream.
pub(crate) trait StreamDecoder: Send {
    fn decode_event(&mut self, event: Value, emit: Emit<'_>) -> Result<(), ProviderError>;

    /// Returns true once an event has stated why the response ended.
    fn has_finish_reason(&self) -> bool;

    fn into_completion(self: Box<Self>) -> Completion;
}

/// An assistant turn to encode.
pub(crate) struct AssistantMessage<'a> {
    /// Blank only if there are `calls`.
    pub text: &'a str,
    /// Each has a valid name, and a JSON object as its arguments.
    pub calls: &'a [ToolCall],
    /// The turn's [`Completion::replay_data`], or null.
    pub replay_data: &'a Value,
    /// Adds a placeholder if `replay_data` has no reasoning, for providers that require it in every message.
    pub pads_reasoning: bool,
}

pub(crate) fn get_format(api: Api) -> &'static dyn WireFormat {
    match api {
        Api::Chat => &chat::ChatFormat,
        Api::Responses => &responses::ResponsesFormat,
        Api::Messages => &messages::MessagesFormat,
    }
}

/// Encodes a text-only user message, which is the same in every API.
pub(crate) fn encode_user_text(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

pub(crate) fn serialize_json(value: &Value) -> Box<RawValue> {
    to_raw_value(value).expect("a JSON value serializes")
}

pub(crate) fn is_json_object(text: &str) -> bool {
    let text = text.trim();
    text.starts_with('{') && text.ends_with('}') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn encode_data_url(file: &File) -> String {
    format!("data:{};base64,{}", file.media_type, Base64Display::new(&file.bytes, &BASE64_STANDARD))
}

fn get_document_name(file: &File) -> &str {
    if file.filename.is_empty() { "document.pdf" } else { &file.filename }
}

/// Returns the string in `value`, or an empty string for any other type.
fn get_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the elements of `value`, or none for any other type.
fn get_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the token count in `value`, or 0 for any other type.
fn get_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// Appends `delta` to the string at `object[field]`, which is created if necessary.
fn append_to_field(object: &mut JsonObject, field: &str, delta: &str) {
    match object.get_mut(field) {
        Some(Value::String(text)) => text.push_str(delta),
        _ => {
            object.insert(field.into(), delta.into());
        }
    }
}

fn check_item_count(count: usize) -> Result<(), ProviderError> {
    if count > MAX_ITEM_COUNT {
        return Err(ProviderError::invalid_response(format!("the response has over {MAX_ITEM_COUNT} items")));
    }
    Ok(())
}
