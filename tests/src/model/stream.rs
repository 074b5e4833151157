//! Encodes one generation as the event stream of each API.

use serde_json::{Value, json};

use super::{Api, Request, request::get_array};

/// The reasoning of a server that has it [enabled](super::FakeModel::enable_reasoning).
pub const REASONING_TEXT: &str = "Private reasoning.";
/// The number of input tokens that every response reports as cached.
pub const CACHED_TOKENS: u64 = 3;

/// The reason for which a response ends early.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopReason {
    /// The output token limit.
    Length,
    /// A content filter.
    Filtered,
}

/// A tool's name and the text of its arguments.
type Call = (String, String);

pub(super) struct Generation {
    api: Api,
    model: Value,
    /// The request's index, which makes ids unique.
    index: usize,
    has_reasoning: bool,
    signature: String,
    pub input_tokens: u64,
    pub stop_reason: Option<StopReason>,
}

impl Generation {
    pub fn new(request: &Request, index: usize, has_reasoning: bool) -> Self {
        let message_count = get_array(&request.body["messages"]).len();
        Self {
            api: request.api,
            model: request.body["model"].clone(),
            index,
            has_reasoning,
            signature: if has_reasoning { request.compute_signature(message_count) } else { String::new() },
            input_tokens: request.body.to_string().len() as u64 / 4,
            stop_reason: None,
        }
    }

    pub fn encode_stream(&self, text: &str, calls: &[Call]) -> String {
        match self.api {
            Api::Responses => encode_named_events(&self.build_responses_events(text, calls)),
            Api::Messages => encode_named_events(&self.build_messages_events(text, calls)),
            _ => encode_data_events(&self.build_chat_chunks(text, calls)),
        }
    }

    fn build_call_id(&self, call_index: usize) -> String {
        format!("call_{}_{call_index}", self.index)
    }

    fn build_chat_chunks(&self, text: &str, calls: &[Call]) -> Vec<Value> {
        let mut deltas = vec![json!({"role": "assistant"})];
        if self.has_reasoning {
            deltas.extend(split_words(REASONING_TEXT).map(|word| json!({"reasoning_content": word})));
        }
        deltas.extend(split_words(text).map(|word| json!({"content": word})));
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let function = json!({"name": name, "arguments": ""});
            let start =
                json!({"index": index, "id": self.build_call_id(index), "type": "function", "function": function});
            deltas.push(json!({"tool_calls": [start]}));
            deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]}));
        }
        let finish_reason = match self.stop_reason {
            Some(StopReason::Length) => "length",
            Some(StopReason::Filtered) => "content_filter",
            None if calls.is_empty() => "stop",
            None => "tool_calls",
        };
        let build_chunk = |choices: Value| {
            let id = format!("chatcmpl-{}", self.index);
            json!({"id": id, "object": "chat.completion.chunk", "created": 1, "model": self.model, "choices": choices})
        };
        let mut chunks: Vec<Value> = deltas
            .iter()
            .map(|delta| build_chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}])))
            .collect();
        chunks.push(build_chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}])));
        let mut usage_chunk = build_chunk(json!([]));
        usage_chunk["usage"] = json!({
            "prompt_tokens": self.input_tokens,
            "completion_tokens": 1,
            "total_tokens": self.input_tokens + 1,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        });
        chunks.push(usage_chunk);
        chunks
    }

    fn build_responses_items(&self, text: &str, calls: &[Call]) -> Vec<Value> {
        let reasoning_id = format!("rs_{}", self.index);
        // The suffix lets the server check that the reasoning item is replayed too.
        let id_suffix =
            if self.has_reasoning { format!("{}_after_{reasoning_id}", self.index) } else { self.index.to_string() };
        let mut items = Vec::new();
        if self.has_reasoning {
            items.push(json!({
                "type": "reasoning",
                "id": reasoning_id,
                "summary": [{"type": "summary_text", "text": REASONING_TEXT}],
                "encrypted_content": format!("encrypted {reasoning_id}"),
            }));
        }
        if !text.is_empty() {
            items.push(json!({
                "type": "message",
                "id": format!("msg_{id_suffix}"),
                "role": "assistant",
                "status": if self.stop_reason.is_some() { "incomplete" } else { "completed" },
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            }));
        }
        items.extend(calls.iter().enumerate().map(|(index, (name, arguments))| {
            json!({
                "type": "function_call",
                "id": format!("fc_{index}_{id_suffix}"),
                "call_id": self.build_call_id(index),
                "name": name,
                "arguments": arguments,
                "status": "completed",
            })
        }));
        items
    }

    fn build_responses_events(&self, text: &str, calls: &[Call]) -> Vec<Value> {
        let mut response = json!({
            "id": format!("resp_{}", self.index),
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": true,
            "tool_choice": "auto",
            "tools": [],
        });
        let mut events = vec![json!({"type": "response.created", "response": response})];
        let items = self.build_responses_items(text, calls);
        for (output_index, item) in items.iter().enumerate() {
            events.extend(build_item_events(item, output_index));
        }
        response["output"] = items.into();
        response["usage"] = json!({
            "input_tokens": self.input_tokens,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
            "output_tokens": 1,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self.input_tokens + 1,
        });
        let status = if self.stop_reason.is_some() { "incomplete" } else { "completed" };
        response["status"] = status.into();
        response["incomplete_details"] = match self.stop_reason {
            Some(StopReason::Length) => json!({"reason": "max_output_tokens"}),
            Some(StopReason::Filtered) => json!({"reason": "content_filter"}),
            None => Value::Null,
        };
        events.push(json!({"type": format!("response.{status}"), "response": response}));
        for (sequence_number, event) in events.iter_mut().enumerate() {
            event["sequence_number"] = sequence_number.into();
        }
        events
    }

    fn build_messages_events(&self, text: &str, calls: &[Call]) -> Vec<Value> {
        let mut blocks: Vec<(Value, Vec<Value>)> = Vec::new();
        if self.has_reasoning {
            let deltas = split_words(REASONING_TEXT).map(|word| json!({"type": "thinking_delta", "thinking": word}));
            let signature = json!({"type": "signature_delta", "signature": self.signature});
            blocks.push((
                json!({"type": "thinking", "thinking": "", "signature": ""}),
                deltas.chain([signature]).collect(),
            ));
        }
        if !text.is_empty() {
            let deltas = split_words(text).map(|word| json!({"type": "text_delta", "text": word}));
            blocks.push((json!({"type": "text", "text": ""}), deltas.collect()));
        }
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let block = json!({"type": "tool_use", "id": self.build_call_id(index), "name": name, "input": {}});
            let deltas = split_words(arguments).map(|word| json!({"type": "input_json_delta", "partial_json": word}));
            blocks.push((block, deltas.collect()));
        }
        let usage = json!({
            "input_tokens": self.input_tokens.saturating_sub(CACHED_TOKENS),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": CACHED_TOKENS,
            "output_tokens": 0,
        });
        let message = json!({
            "id": format!("msg_{}", self.index),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": null,
            "stop_sequence": null,
            "usage": usage,
        });
        let mut events = vec![json!({"type": "message_start", "message": message}), json!({"type": "ping"})];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            events.extend(
                deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
            );
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let stop_reason = match self.stop_reason {
            Some(StopReason::Length) => "max_tokens",
            Some(StopReason::Filtered) => "refusal",
            None if calls.is_empty() => "end_turn",
            None => "tool_use",
        };
        let delta = json!({"stop_reason": stop_reason, "stop_sequence": null});
        events.push(json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 1}}));
        events.push(json!({"type": "message_stop"}));
        events
    }
}

/// Returns the Responses events that stream `item`.
fn build_item_events(item: &Value, output_index: usize) -> Vec<Value> {
    let mut empty_item = item.clone();
    let mut events = Vec::new();
    if item["type"] == "reasoning" {
        empty_item["summary"] = json!([]);
        empty_item["encrypted_content"] = "incomplete".into();
        let part = json!({"type": "summary_text", "text": ""});
        events.push(json!({"type": "response.reasoning_summary_part.added", "summary_index": 0, "part": part}));
        events.push(
            json!({"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": REASONING_TEXT}),
        );
    } else if item["type"] == "message" {
        empty_item["content"] = json!([]);
        let part = &item["content"][0];
        let text = part["text"].as_str().unwrap();
        let empty_part = json!({"type": "output_text", "text": "", "annotations": []});
        events.push(json!({"type": "response.content_part.added", "content_index": 0, "part": empty_part}));
        events.extend(split_words(text).map(
            |word| json!({"type": "response.output_text.delta", "content_index": 0, "delta": word, "logprobs": []}),
        ));
        events.push(json!({"type": "response.output_text.done", "content_index": 0, "text": text, "logprobs": []}));
        events.push(json!({"type": "response.content_part.done", "content_index": 0, "part": part}));
    } else {
        empty_item["arguments"] = "".into();
        let arguments = &item["arguments"];
        events.push(json!({"type": "response.function_call_arguments.delta", "delta": arguments}));
        events.push(
            json!({"type": "response.function_call_arguments.done", "name": item["name"], "arguments": arguments}),
        );
    }
    for event in &mut events {
        event["item_id"] = item["id"].clone();
    }
    events.insert(0, json!({"type": "response.output_item.added", "item": empty_item}));
    events.push(json!({"type": "response.output_item.done", "item": item}));
    for event in &mut events {
        event["output_index"] = output_index.into();
    }
    events
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(' ')
}

pub(super) fn encode_data_events(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).chain(["data: [DONE]\n\n".into()]).collect()
}

fn encode_named_events(events: &[Value]) -> String {
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).collect()
}
