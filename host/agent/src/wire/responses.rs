//! OpenAI Responses, used statelessly: every request contains the whole context, and the server stores nothing.

use chanbox_core::{Part, RunEvent, TokenUsage, ToolCall, ToolResult, ToolSpec};
use serde_json::{Value, json};

use super::{
    AssistantMessage, StreamDecoder, WireFormat, check_item_count, encode_data_url, get_array, get_count,
    get_document_name, get_str,
};
use crate::{
    completion::{Completion, Emit, FinishReason, TextBuffer},
    provider::ProviderError,
};

pub(super) struct ResponsesFormat;

impl WireFormat for ResponsesFormat {
    fn path(&self) -> &'static str {
        "/responses"
    }

    fn messages_field(&self) -> &'static str {
        "input"
    }

    fn system_field(&self) -> Option<&'static str> {
        Some("instructions")
    }

    fn max_tokens_field(&self) -> &'static str {
        "max_output_tokens"
    }

    fn effort_field(&self) -> Option<&'static str> {
        Some("reasoning")
    }

    fn build_default_fields(&self, cache_key: Option<&str>) -> Value {
        let mut fields = json!({"store": false, "include": ["reasoning.encrypted_content"]});
        if let Some(cache_key) = cache_key {
            fields["prompt_cache_key"] = cache_key.into();
        }
        fields
    }

    /// Disables strict mode, which is this API's default and allows no optional arguments.
    fn encode_tool(&self, tool: &ToolSpec) -> Value {
        let ToolSpec { name, description, parameters } = tool;
        json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false})
    }

    fn encode_part(&self, part: &Part) -> Value {
        match part {
            Part::Text(text) => json!({"type": "input_text", "text": text}),
            Part::Image(file) => json!({"type": "input_image", "image_url": encode_data_url(file), "detail": "auto"}),
            Part::Document(file) => {
                json!({"type": "input_file", "filename": get_document_name(file), "file_data": encode_data_url(file)})
            }
        }
    }

    /// Replays the output items in order and with their ids, which link a reasoning item to the item after it.
    fn encode_assistant(&self, message: &AssistantMessage<'_>) -> Vec<Value> {
        let encode_call = |mut item: Value, call: &ToolCall| {
            item["call_id"] = call.id.as_str().into();
            item["name"] = call.name.as_str().into();
            item["arguments"] = call.arguments.as_str().into();
            item
        };
        let mut calls = message.calls.iter();
        let mut items = Vec::new();
        for item in get_array(message.replay_data) {
            if item["type"] == "function_call" {
                items.extend(calls.next().map(|call| encode_call(item.clone(), call)));
            } else {
                items.push(item.clone());
            }
        }
        // The API rejects a reasoning item without its following item.
        while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
        if !message.text.trim_start().is_empty() && !items.iter().any(|item| item["type"] == "message") {
            items.insert(0, json!({"type": "message", "role": "assistant", "content": message.text}));
        }
        items.extend(calls.map(|call| encode_call(json!({"type": "function_call"}), call)));
        items
    }

    fn encode_results(&self, results: &[ToolResult]) -> Vec<Value> {
        let encode_result = |result: &ToolResult| json!({"type": "function_call_output", "call_id": result.call_id, "output": result.content});
        results.iter().map(encode_result).collect()
    }

    fn create_decoder(&self) -> Box<dyn StreamDecoder> {
        Box::<ResponsesDecoder>::default()
    }
}

#[derive(Default)]
struct ResponsesDecoder {
    streamed_text: TextBuffer,
    items: Vec<Value>,
    usage: Option<TokenUsage>,
    finish_reason: Option<FinishReason>,
}

impl StreamDecoder for ResponsesDecoder {
    fn decode_event(&mut self, event: Value, emit: Emit<'_>) -> Result<(), ProviderError> {
        let response = &event["response"];
        match get_str(&event["type"]) {
            _ if !event["error"].is_null() => return Err(ProviderError::from_stream_error(&event["error"])),
            "error" => return Err(ProviderError::from_stream_error(&event)),
            "response.failed" => return Err(ProviderError::from_stream_error(&response["error"])),
            "response.output_text.delta" | "response.refusal.delta" => {
                self.streamed_text.push_delta(get_str(&event["delta"]), emit);
            }
            "response.reasoning_text.delta" | "response.reasoning_summary_text.delta" => {
                emit(RunEvent::Reasoning(get_str(&event["delta"])));
            }
            // Only this event has the complete `encrypted_content`.
            "response.output_item.done" => self.items.push(event["item"].clone()),
            "response.completed" | "response.incomplete" => self.decode_response(response),
            _ => {}
        }
        check_item_count(self.items.len())
    }

    fn has_finish_reason(&self) -> bool {
        self.finish_reason.is_some()
    }

    fn into_completion(self: Box<Self>) -> Completion {
        let mut items = self.items;
        items.retain(|item| match get_str(&item["type"]) {
            "message" => !get_message_text(item).trim_start().is_empty(),
            item_type => !item_type.is_empty(),
        });
        let decode_call = |item: &Value| ToolCall {
            id: get_str(&item["call_id"]).into(),
            name: get_str(&item["name"]).into(),
            arguments: get_str(&item["arguments"]).into(),
        };
        let calls = items.iter().filter(|item| item["type"] == "function_call").map(decode_call).collect();
        let has_final_answer = items.iter().any(|item| item["phase"] == "final_answer");
        let texts: Vec<String> = items
            .iter()
            .filter(|item| item["type"] == "message" && !(has_final_answer && item["phase"] == "commentary"))
            .map(get_message_text)
            .collect();
        let mut text = self.streamed_text;
        if !texts.is_empty() {
            text = TextBuffer::default();
            text.push_delta(&texts.join("\n\n"), &|_| {});
        }
        Completion {
            text: text.into_text(),
            calls,
            replay_data: items.into(),
            usage: self.usage,
            finish_reason: self.finish_reason.unwrap_or_default(),
        }
    }
}

impl ResponsesDecoder {
    fn decode_response(&mut self, response: &Value) {
        if self.items.is_empty() {
            self.items = get_array(&response["output"]).to_vec();
        }
        let usage = &response["usage"];
        self.usage = usage.is_object().then(|| TokenUsage {
            input_tokens: get_count(&usage["input_tokens"]),
            output_tokens: get_count(&usage["output_tokens"]),
            cached_input_tokens: get_count(&usage["input_tokens_details"]["cached_tokens"]),
        });
        self.finish_reason = Some(match get_str(&response["incomplete_details"]["reason"]) {
            "" if response["status"] != "incomplete" => FinishReason::Stop,
            "" | "max_output_tokens" => FinishReason::Length,
            reason @ "content_filter" => FinishReason::Filtered(reason.into()),
            reason => FinishReason::Invalid(reason.into()),
        });
    }
}

fn get_message_text(item: &Value) -> String {
    let parts = get_array(&item["content"]).iter();
    parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commentary_is_replayed_and_is_not_part_of_the_final_text() {
        let build_message = |phase, text| json!({"type": "message", "phase": phase, "content": [{"text": text}]});
        let output = [build_message("commentary", "Checking."), build_message("final_answer", "Nine.")];
        let mut decoder = ResponsesFormat.create_decoder();
        decoder.decode_event(json!({"type": "response.completed", "response": {"output": output}}), &|_| {}).unwrap();
        let Completion { text, replay_data, .. } = decoder.into_completion();
        assert_eq!(text, "Nine.");
        let message = AssistantMessage { text: &text, calls: &[], replay_data: &replay_data, pads_reasoning: false };
        assert_eq!(ResponsesFormat.encode_assistant(&message), output);
    }
}
