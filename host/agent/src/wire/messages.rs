//! Anthropic Messages.

use base64::{Engine, prelude::BASE64_STANDARD};
use chanbox_core::{File, JsonObject, Part, RunEvent, TokenUsage, ToolCall, ToolResult, ToolSpec};
use serde_json::{Value, json};

use super::{
    AssistantMessage, StreamDecoder, WireFormat, append_to_field, check_item_count, get_array, get_count,
    get_document_name, get_str,
};
use crate::{
    completion::{Completion, Emit, FinishReason, TextBuffer},
    provider::ProviderError,
};

/// The API requires a limit.
const DEFAULT_MAX_TOKENS: u32 = 8192;

pub(super) struct MessagesFormat;

impl WireFormat for MessagesFormat {
    fn path(&self) -> &'static str {
        "/messages"
    }

    fn messages_field(&self) -> &'static str {
        "messages"
    }

    fn system_field(&self) -> Option<&'static str> {
        Some("system")
    }

    fn max_tokens_field(&self) -> &'static str {
        "max_tokens"
    }

    fn effort_field(&self) -> Option<&'static str> {
        Some("output_config")
    }

    /// A cache write costs more than uncached input, so only requests with a `cache_key` are cached.
    fn build_default_fields(&self, cache_key: Option<&str>) -> Value {
        let mut fields = json!({"max_tokens": DEFAULT_MAX_TOKENS});
        if cache_key.is_some() {
            fields["cache_control"] = json!({"type": "ephemeral"});
        }
        fields
    }

    fn encode_tool(&self, tool: &ToolSpec) -> Value {
        json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
    }

    fn encode_part(&self, part: &Part) -> Value {
        let encode_source = |file: &File| json!({"type": "base64", "media_type": file.media_type, "data": BASE64_STANDARD.encode(&file.bytes)});
        match part {
            Part::Text(text) => json!({"type": "text", "text": text}),
            Part::Image(file) => json!({"type": "image", "source": encode_source(file)}),
            Part::Document(file) => {
                json!({"type": "document", "title": get_document_name(file), "source": encode_source(file)})
            }
        }
    }

    /// Replays the content blocks in order, because the API rejects modified or reordered thinking blocks.
    fn encode_assistant(&self, message: &AssistantMessage<'_>) -> Vec<Value> {
        let encode_call = |call: &ToolCall| {
            let input: JsonObject = serde_json::from_str(&call.arguments).unwrap_or_default();
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
        };
        let mut calls = message.calls.iter();
        let mut blocks = Vec::new();
        for block in get_array(message.replay_data) {
            if block["type"] == "tool_use" {
                blocks.extend(calls.next().map(encode_call));
            } else {
                blocks.push(block.clone());
            }
        }
        if !message.text.trim_start().is_empty() && !blocks.iter().any(|block| block["type"] == "text") {
            blocks.push(json!({"type": "text", "text": message.text}));
        }
        blocks.extend(calls.map(encode_call));
        vec![json!({"role": "assistant", "content": blocks})]
    }

    fn encode_results(&self, results: &[ToolResult]) -> Vec<Value> {
        let encode_result = |ToolResult { call_id, content, failed }: &ToolResult| json!({"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": failed});
        vec![json!({"role": "user", "content": results.iter().map(encode_result).collect::<Value>()})]
    }

    fn create_decoder(&self) -> Box<dyn StreamDecoder> {
        Box::<MessagesDecoder>::default()
    }
}

#[derive(Default)]
struct MessagesDecoder {
    text: TextBuffer,
    blocks: Vec<PartialBlock>,
    /// The counts are cumulative, so a later event overwrites an earlier one.
    usage: JsonObject,
    stop_reason: String,
}

struct PartialBlock {
    index: Option<u64>,
    block: JsonObject,
    /// The arguments of a `tool_use` block.
    input_json: String,
}

impl StreamDecoder for MessagesDecoder {
    fn decode_event(&mut self, event: Value, emit: Emit<'_>) -> Result<(), ProviderError> {
        let index = event["index"].as_u64();
        match get_str(&event["type"]) {
            _ if !event["error"].is_null() => return Err(ProviderError::from_stream_error(&event["error"])),
            "error" => return Err(ProviderError::from_stream_error(&event)),
            "message_start" => self.merge_usage(&event["message"]["usage"]),
            "content_block_start" => {
                let block = &event["content_block"];
                self.text.push_delta(get_str(&block["text"]), emit);
                let block = block.as_object().cloned().unwrap_or_default();
                self.blocks.push(PartialBlock { index, block, input_json: String::new() });
            }
            "content_block_delta" => self.decode_delta(index, &event["delta"], emit)?,
            "message_delta" => {
                self.merge_usage(&event["usage"]);
                if let Some(reason) = event["delta"]["stop_reason"].as_str() {
                    self.stop_reason = reason.into();
                }
            }
            "message_stop" if self.stop_reason.is_empty() => self.stop_reason = "end_turn".into(),
            _ => {}
        }
        check_item_count(self.blocks.len())
    }

    fn has_finish_reason(&self) -> bool {
        !self.stop_reason.is_empty()
    }

    fn into_completion(self: Box<Self>) -> Completion {
        let mut calls = Vec::new();
        let mut blocks = Vec::new();
        for PartialBlock { block, mut input_json, .. } in self.blocks {
            let block = Value::Object(block);
            match get_str(&block["type"]) {
                "tool_use" => {
                    if input_json.is_empty() && block["input"].as_object().is_some_and(|input| !input.is_empty()) {
                        input_json = block["input"].to_string();
                    }
                    let id = get_str(&block["id"]).into();
                    calls.push(ToolCall { id, name: get_str(&block["name"]).into(), arguments: input_json });
                    // The row stores the call, so only its position is needed.
                    blocks.push(json!({"type": "tool_use"}));
                }
                // The API generates blank text blocks, and rejects them as input.
                "text" if get_str(&block["text"]).trim_start().is_empty() => {}
                "text" => blocks.push(json!({"type": "text", "text": block["text"]})),
                "" => {}
                _ => blocks.push(block),
            }
        }
        let has_reasoning = blocks.iter().any(|block| !matches!(get_str(&block["type"]), "text" | "tool_use"));
        let get_usage = |field: &str| self.usage.get(field).map_or(0, get_count);
        let cached_input_tokens = get_usage("cache_read_input_tokens");
        let usage = (!self.usage.is_empty()).then(|| TokenUsage {
            input_tokens: get_usage("input_tokens")
                .saturating_add(get_usage("cache_creation_input_tokens"))
                .saturating_add(cached_input_tokens),
            output_tokens: get_usage("output_tokens"),
            cached_input_tokens,
        });
        let finish_reason = match self.stop_reason.as_str() {
            "max_tokens" | "model_context_window_exceeded" => FinishReason::Length,
            "refusal" => FinishReason::Filtered(self.stop_reason),
            "schema_enforcement_failed" => FinishReason::Invalid(self.stop_reason),
            _ => FinishReason::Stop,
        };
        let replay_data = if has_reasoning { blocks.into() } else { Value::Null };
        Completion { text: self.text.into_text(), calls, replay_data, usage, finish_reason }
    }
}

impl MessagesDecoder {
    fn merge_usage(&mut self, usage: &Value) {
        let counts = usage.as_object().into_iter().flatten().filter(|(_, count)| count.is_u64());
        self.usage.extend(counts.map(|(field, count)| (field.clone(), count.clone())));
    }

    fn decode_delta(&mut self, index: Option<u64>, delta: &Value, emit: Emit<'_>) -> Result<(), ProviderError> {
        let Some(partial) = self.blocks.iter_mut().rfind(|partial| partial.index == index) else {
            return Err(ProviderError::invalid_response("`content_block_delta` precedes its `content_block_start`"));
        };
        partial.input_json += get_str(&delta["partial_json"]);
        for field in ["text", "thinking", "signature"] {
            if let Some(fragment) = delta[field].as_str() {
                append_to_field(&mut partial.block, field, fragment);
            }
        }
        self.text.push_delta(get_str(&delta["text"]), emit);
        if let Some(thinking) = delta["thinking"].as_str() {
            emit(RunEvent::Reasoning(thinking));
        }
        Ok(())
    }
}
