//! OpenAI Chat Completions, with the extensions of compatible servers.

use chanbox_core::{JsonObject, Part, RunEvent, TokenUsage, ToolCall, ToolResult, ToolSpec};
use serde_json::{Value, json};

use super::{
    AssistantMessage, StreamDecoder, WireFormat, append_to_field, check_item_count, encode_data_url, get_array,
    get_count, get_document_name, get_str, is_json_object,
};
use crate::{
    completion::{Completion, Emit, FinishReason, TextBuffer},
    provider::ProviderError,
};

/// Not empty, because some providers treat an empty `reasoning_content` as missing.
const PLACEHOLDER_REASONING: &str = " ";

pub(super) struct ChatFormat;

impl WireFormat for ChatFormat {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn messages_field(&self) -> &'static str {
        "messages"
    }

    fn system_field(&self) -> Option<&'static str> {
        None
    }

    fn max_tokens_field(&self) -> &'static str {
        "max_tokens"
    }

    fn effort_field(&self) -> Option<&'static str> {
        None
    }

    fn build_default_fields(&self, _cache_key: Option<&str>) -> Value {
        json!({"stream_options": {"include_usage": true}})
    }

    fn encode_tool(&self, tool: &ToolSpec) -> Value {
        json!({"type": "function", "function": tool})
    }

    fn encode_part(&self, part: &Part) -> Value {
        match part {
            Part::Text(text) => json!({"type": "text", "text": text}),
            Part::Image(file) => json!({"type": "image_url", "image_url": {"url": encode_data_url(file)}}),
            Part::Document(file) => {
                json!({"type": "file", "file": {"filename": get_document_name(file), "file_data": encode_data_url(file)}})
            }
        }
    }

    fn encode_assistant(&self, message: &AssistantMessage<'_>) -> Vec<Value> {
        let content = (!message.text.trim_start().is_empty()).then_some(message.text);
        let mut encoded = json!({"role": "assistant", "content": content});
        let encode_call = |(index, call): (usize, &ToolCall)| {
            let function = json!({"name": call.name, "arguments": call.arguments});
            let mut encoded = json!({"id": call.id, "type": "function", "function": function});
            let extra_content = &message.replay_data["extra_content"][index];
            if !extra_content.is_null() {
                encoded["extra_content"] = extra_content.clone();
            }
            encoded
        };
        if !message.calls.is_empty() {
            encoded["tool_calls"] = message.calls.iter().enumerate().map(encode_call).collect();
        }
        for (field, value) in message.replay_data["message"].as_object().into_iter().flatten() {
            encoded[field] = value.clone();
        }
        if message.pads_reasoning && get_str(&encoded["reasoning_content"]).is_empty() {
            encoded["reasoning_content"] = PLACEHOLDER_REASONING.into();
        }
        vec![encoded]
    }

    fn encode_results(&self, results: &[ToolResult]) -> Vec<Value> {
        let encode_result =
            |result: &ToolResult| json!({"role": "tool", "tool_call_id": result.call_id, "content": result.content});
        results.iter().map(encode_result).collect()
    }

    fn create_decoder(&self) -> Box<dyn StreamDecoder> {
        Box::<ChatDecoder>::default()
    }
}

#[derive(Default)]
struct ChatDecoder {
    text: TextBuffer,
    /// `reasoning_content` and `reasoning`, under the names that the server used.
    reasoning_fields: JsonObject,
    reasoning_details: Vec<JsonObject>,
    /// The text of `thinking` chunks in `content`.
    thinking: String,
    calls: Vec<PartialCall>,
    usage: Option<TokenUsage>,
    finish_reason: String,
}

#[derive(Default)]
struct PartialCall {
    /// The server's index, which need not be unique.
    index: Option<i64>,
    call: ToolCall,
    /// Contains the thought signature of a Gemini model.
    extra_content: Value,
}

impl StreamDecoder for ChatDecoder {
    fn decode_event(&mut self, event: Value, emit: Emit<'_>) -> Result<(), ProviderError> {
        let choice = &event["choices"][0];
        if let Some(error) = [&event["error"], &choice["error"]].into_iter().find(|error| !error.is_null()) {
            return Err(ProviderError::from_stream_error(error));
        }
        if event["usage"].is_object() {
            let usage = &event["usage"];
            self.usage = Some(TokenUsage {
                input_tokens: get_count(&usage["prompt_tokens"]),
                output_tokens: get_count(&usage["completion_tokens"]),
                cached_input_tokens: get_count(&usage["prompt_tokens_details"]["cached_tokens"]),
            });
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = reason.to_lowercase();
        }
        let delta = &choice["delta"];
        self.decode_reasoning(delta, emit)?;
        self.decode_content(&delta["content"], emit);
        self.text.push_delta(get_str(&delta["refusal"]), emit);
        get_array(&delta["tool_calls"]).iter().try_for_each(|call| self.decode_call(call))
    }

    fn has_finish_reason(&self) -> bool {
        !self.finish_reason.is_empty()
    }

    fn into_completion(self: Box<Self>) -> Completion {
        let text = self.text.into_text();
        let mut message = self.reasoning_fields;
        if !self.reasoning_details.is_empty() {
            message.insert("reasoning_details".into(), self.reasoning_details.into());
        }
        if !self.thinking.is_empty() {
            let mut chunks = vec![json!({"type": "thinking", "thinking": [{"type": "text", "text": self.thinking}]})];
            if !text.is_empty() {
                chunks.push(json!({"type": "text", "text": text}));
            }
            message.insert("content".into(), chunks.into());
        }
        let (calls, extra_content): (Vec<_>, Vec<_>) =
            self.calls.into_iter().map(|partial| (partial.call, partial.extra_content)).unzip();
        let mut replay_data = Value::Null;
        if !message.is_empty() {
            replay_data["message"] = message.into();
        }
        if !extra_content.iter().all(Value::is_null) {
            replay_data["extra_content"] = extra_content.into();
        }
        let reason = self.finish_reason;
        let finish_reason = match reason.as_str() {
            "length" | "max_tokens" | "model_length" => FinishReason::Length,
            "error" | "insufficient_system_resource" => FinishReason::Invalid(reason),
            "tool_calls" if calls.is_empty() && text.is_empty() => {
                FinishReason::Invalid("tool_calls without a call".into())
            }
            _ if reason.contains("malformed") => FinishReason::Invalid(reason),
            _ if reason.starts_with("content_filter") => FinishReason::Filtered(reason),
            _ => FinishReason::Stop,
        };
        Completion { text, calls, replay_data, usage: self.usage, finish_reason }
    }
}

impl ChatDecoder {
    fn decode_reasoning(&mut self, delta: &Value, emit: Emit<'_>) -> Result<(), ProviderError> {
        let mut is_emitted = false;
        for field in ["reasoning_content", "reasoning"] {
            let reasoning = get_str(&delta[field]);
            if reasoning.is_empty() {
                continue;
            }
            append_to_field(&mut self.reasoning_fields, field, reasoning);
            // Some servers send the same text under both names.
            if !is_emitted {
                emit(RunEvent::Reasoning(reasoning));
                is_emitted = true;
            }
        }
        for detail in get_array(&delta["reasoning_details"]).iter().filter_map(Value::as_object) {
            self.merge_reasoning_detail(detail);
        }
        check_item_count(self.reasoning_details.len())
    }

    /// Joins the fragments of a text or summary entry, because its signature covers the whole text.
    fn merge_reasoning_detail(&mut self, detail: &JsonObject) {
        let is_continued = |previous: &&mut JsonObject| {
            let is_signed = previous.get("signature").is_some_and(|signature| !get_str(signature).is_empty());
            let is_same_entry = ["type", "index"].into_iter().all(|field| previous.get(field) == detail.get(field));
            is_same_entry && !is_signed && !detail.contains_key("data")
        };
        let Some(previous) = self.reasoning_details.last_mut().filter(is_continued) else {
            self.reasoning_details.push(detail.clone());
            return;
        };
        for (field, value) in detail.iter().filter(|(_, value)| !value.is_null()) {
            if matches!(field.as_str(), "text" | "summary") {
                append_to_field(previous, field, get_str(value));
            } else {
                previous.insert(field.clone(), value.clone());
            }
        }
    }

    /// Accepts a string, or a list of `text` and `thinking` chunks.
    fn decode_content(&mut self, content: &Value, emit: Emit<'_>) {
        self.text.push_delta(get_str(content), emit);
        for chunk in get_array(content) {
            if chunk["type"] == "text" {
                self.text.push_delta(get_str(&chunk["text"]), emit);
            }
            let thinking = &chunk["thinking"];
            let fragments = get_array(thinking).iter().map(|fragment| &fragment["text"]).chain([thinking]);
            for fragment in fragments.filter_map(Value::as_str) {
                emit(RunEvent::Reasoning(fragment));
                self.thinking += fragment;
            }
        }
    }

    fn decode_call(&mut self, delta: &Value) -> Result<(), ProviderError> {
        let index = delta["index"].as_i64();
        let id = get_str(&delta["id"]);
        let name = get_str(&delta["function"]["name"]);
        // Some servers give every call the same index, or none. A name under a new id then starts the next call.
        let existing_position = self.calls.iter().rposition(|partial| partial.index == index).filter(|&position| {
            let call = &self.calls[position].call;
            name.is_empty() || call.name.is_empty() || (call.id == id && !is_json_object(&call.arguments))
        });
        let position = existing_position.unwrap_or_else(|| {
            self.calls.push(PartialCall { index, ..PartialCall::default() });
            self.calls.len() - 1
        });
        let PartialCall { call, extra_content, .. } = &mut self.calls[position];
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                *field = value.into();
            }
        }
        match &delta["function"]["arguments"] {
            Value::Null => {}
            Value::String(fragment) => call.arguments += fragment,
            arguments => call.arguments = arguments.to_string(),
        }
        if !delta["extra_content"].is_null() {
            *extra_content = delta["extra_content"].clone();
        }
        check_item_count(self.calls.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_deltas(deltas: impl IntoIterator<Item = Value>) -> Completion {
        let mut decoder = ChatFormat.create_decoder();
        for delta in deltas {
            decoder.decode_event(json!({"choices": [{"delta": delta}], "usage": null}), &|_| {}).unwrap();
        }
        decoder.into_completion()
    }

    fn decode_calls(deltas: Value) -> Vec<String> {
        let completion = decode_deltas(get_array(&deltas).iter().map(|delta| json!({"tool_calls": [delta]})));
        completion.calls.iter().map(|call| format!("{}:{}:{}", call.id, call.name, call.arguments)).collect()
    }

    #[test]
    fn interleaved_call_fragments_are_joined_by_index() {
        let calls = decode_calls(json!([
            {"index": 0, "id": "x", "function": {"name": "a", "arguments": "{\"n\""}},
            {"index": 1, "id": "y", "function": {"name": "b"}},
            {"index": 0, "id": "x", "function": {"name": "a", "arguments": ":"}},
            {"index": 0, "id": null, "function": {"name": null, "arguments": "1}"}},
        ]));
        assert_eq!(calls, [r#"x:a:{"n":1}"#, "y:b:"]);
    }

    #[test]
    fn calls_without_index_or_id_stay_separate() {
        let calls = decode_calls(json!([
            {"function": {"name": "a", "arguments": "{}"}},
            {"function": {"name": "a", "arguments": {"n": 2}}},
        ]));
        assert_eq!(calls, [":a:{}", r#":a:{"n":2}"#]);
    }

    #[test]
    fn reasoning_details_are_joined_up_to_their_signature() {
        let fragments = [
            json!({"type": "reasoning.text", "index": 0, "text": "a", "signature": null}),
            json!({"type": "reasoning.text", "index": 0, "text": "b"}),
            json!({"type": "reasoning.text", "index": 0, "signature": "s"}),
            json!({"type": "reasoning.text", "index": 0, "text": "c"}),
            json!({"type": "reasoning.encrypted", "index": 0, "data": "d"}),
            json!({"type": "reasoning.encrypted", "index": 0, "data": "e"}),
        ];
        let completion = decode_deltas(fragments.iter().map(|fragment| json!({"reasoning_details": [fragment]})));
        let details = get_array(&completion.replay_data["message"]["reasoning_details"]);
        assert_eq!(details[0], json!({"type": "reasoning.text", "index": 0, "text": "ab", "signature": "s"}));
        assert_eq!(details[1..], fragments[3..]);
    }
}
