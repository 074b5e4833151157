//! A received model request, and the rules that providers enforce on one.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::http::{HeaderMap, header};
use serde_json::{Value, json};

use super::Api;

/// A received request.
#[derive(Clone, Debug)]
pub struct Request {
    /// The API whose path it was sent to.
    pub api: Api,
    /// The `Authorization` header.
    pub authorization: Option<String>,
    /// All headers.
    pub headers: HeaderMap,
    /// The JSON body.
    pub body: Value,
    /// The rule that it violates, for which the server rejected it.
    pub validation_error: Option<&'static str>,
    messages: Vec<Value>,
}

impl Request {
    pub(super) fn new(api: Api, headers: HeaderMap, body: Value) -> Self {
        let authorization = headers.get(header::AUTHORIZATION).map(|value| value.to_str().unwrap().to_owned());
        let messages = match api {
            Api::Responses => convert_responses_input(&body),
            Api::Messages => convert_messages_input(&body),
            _ => get_array(&body["messages"]).to_vec(),
        };
        Self { api, authorization, headers, body, validation_error: None, messages }
    }

    /// Returns the conversation as Chat Completions messages, starting with the system message.
    pub fn messages(&self) -> &[Value] {
        &self.messages
    }

    /// Returns true if the request has tools. A request for a summary has none.
    pub fn has_tools(&self) -> bool {
        self.body["tools"].is_array()
    }

    /// Returns the text of the last message, if that is a user message and the request has tools.
    pub fn input(&self) -> Option<String> {
        let last = self.messages.last().filter(|last| last["role"] == "user" && self.has_tools())?;
        Some(join_text(&last["content"]))
    }

    /// Returns the parsed tool result that the request ends with.
    pub fn get_tool_result(&self) -> Option<Value> {
        let content = self.messages.last().filter(|last| last["role"] == "tool")?["content"].as_str()?;
        Some(serde_json::from_str(content).unwrap_or_else(|_| content.into()))
    }

    /// Returns the Messages API's signature for a thinking block that follows the first `message_count` messages.
    pub(super) fn compute_signature(&self, message_count: usize) -> String {
        let mut hasher = DefaultHasher::new();
        self.body["system"].to_string().hash(&mut hasher);
        for message in get_array(&self.body["messages"]).iter().take(message_count) {
            message.to_string().hash(&mut hasher);
        }
        format!("{:016x}", hasher.finish())
    }

    pub(super) fn validate(&self, has_reasoning: bool) -> Result<(), &'static str> {
        self.validate_sequence()?;
        let is_valid_tool = |tool: &Value| {
            let schemas = [&tool["function"]["parameters"], &tool["parameters"], &tool["input_schema"]];
            schemas.iter().any(|schema| schema["properties"].is_object())
        };
        require(get_array(&self.body["tools"]).iter().all(is_valid_tool), "object schema missing properties")?;
        match self.api {
            Api::Responses => self.validate_responses(),
            Api::Messages => self.validate_messages(),
            _ => {
                let lacks_reasoning = |message: &Value| {
                    message["role"] == "assistant" && message["reasoning_content"].as_str().is_none_or(str::is_empty)
                };
                let is_valid = !has_reasoning || !self.messages.iter().any(lacks_reasoning);
                require(is_valid, "reasoning_content is missing in an assistant message")
            }
        }
    }

    fn validate_sequence(&self) -> Result<(), &'static str> {
        let mut pending_ids: Vec<&Value> = Vec::new();
        let mut previous_role = "";
        for message in &self.messages {
            let role = message["role"].as_str().unwrap_or_default();
            if role == "tool" {
                let index = pending_ids.iter().position(|&id| id == &message["tool_call_id"]);
                pending_ids.remove(index.ok_or("a tool result answers no call")?);
            } else {
                let calls = get_array(&message["tool_calls"]);
                let is_json = |call: &Value| {
                    let arguments = call["function"]["arguments"].as_str().unwrap_or_default();
                    serde_json::from_str::<Value>(arguments).is_ok()
                };
                require(pending_ids.is_empty(), "a tool call has no result")?;
                require(role != previous_role && (role, previous_role) != ("user", "tool"), "roles do not alternate")?;
                require(!calls.is_empty() || message["content"] != "", "a message is empty")?;
                require(calls.iter().all(is_json), "a call's arguments are not JSON")?;
                pending_ids = calls.iter().map(|call| &call["id"]).collect();
            }
            previous_role = role;
        }
        require(pending_ids.is_empty(), "a tool call has no result")?;
        require(previous_role != "assistant", "the conversation ends with an assistant message")
    }

    fn validate_responses(&self) -> Result<(), &'static str> {
        let items = get_array(&self.body["input"]);
        for (index, item) in items.iter().enumerate() {
            let id = item["id"].as_str().unwrap_or_default();
            if item["type"] == "reasoning" {
                require(item["encrypted_content"] == format!("encrypted {id}"), "invalid encrypted content")?;
                let has_successor = items.get(index + 1).is_some_and(|next| next["id"].is_string());
                require(has_successor, "a reasoning item was provided without its required following item")?;
            } else if let Some((_, reasoning_id)) = id.split_once("_after_") {
                let has_reasoning_item = items[..index].iter().any(|earlier| earlier["id"] == reasoning_id);
                require(has_reasoning_item, "an item was provided without its required reasoning item")?;
            }
        }
        Ok(())
    }

    fn validate_messages(&self) -> Result<(), &'static str> {
        require(self.headers.contains_key("anthropic-version"), "anthropic-version: header is required")?;
        require(self.body["max_tokens"].is_u64(), "max_tokens: field required")?;
        let messages = get_array(&self.body["messages"]);
        let alternates = messages.array_windows().all(|[first, second]| first["role"] != second["role"]);
        require(alternates, "roles do not alternate")?;
        let mut call_ids = Vec::new();
        for (index, message) in messages.iter().enumerate() {
            for block in get_array(&message["content"]) {
                if block["type"] == "thinking" {
                    let is_valid = block["signature"] == self.compute_signature(index);
                    require(is_valid, "Invalid `signature` in `thinking` block")?;
                } else if block["type"] == "tool_use" {
                    let id = block["id"].as_str().unwrap_or_default();
                    let is_valid = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
                    require(is_valid && !call_ids.contains(&id), "tool_use ids must be unique and match the pattern")?;
                    call_ids.push(id);
                }
            }
        }
        Ok(())
    }
}

fn require(condition: bool, message: &'static str) -> Result<(), &'static str> {
    if condition { Ok(()) } else { Err(message) }
}

fn convert_responses_input(body: &Value) -> Vec<Value> {
    let mut messages = vec![json!({"role": "system", "content": body["instructions"]})];
    for item in get_array(&body["input"]) {
        match item["type"].as_str() {
            Some("reasoning") => {}
            Some("function_call") => {
                if messages.last().is_some_and(|last| last["role"] != "assistant") {
                    messages.push(json!({"role": "assistant", "content": null}));
                }
                let last = messages.last_mut().unwrap();
                let call = build_call(&item["call_id"], &item["name"], item["arguments"].clone());
                last["tool_calls"] = get_array(&last["tool_calls"]).iter().cloned().chain([call]).collect();
            }
            Some("function_call_output") => {
                messages.push(json!({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}));
            }
            _ if item["role"] == "assistant" => {
                messages.push(json!({"role": "assistant", "content": join_text(&item["content"])}));
            }
            _ => messages.push(item.clone()),
        }
    }
    messages
}

fn convert_messages_input(body: &Value) -> Vec<Value> {
    let mut messages = vec![json!({"role": "system", "content": body["system"]})];
    for message in get_array(&body["messages"]) {
        let list_blocks =
            |name: &'static str| get_array(&message["content"]).iter().filter(move |block| block["type"] == name);
        if message["role"] == "assistant" {
            let calls: Value = list_blocks("tool_use")
                .map(|block| build_call(&block["id"], &block["name"], block["input"].to_string().into()))
                .collect();
            messages.push(json!({"role": "assistant", "content": join_text(&message["content"]), "tool_calls": calls}));
        } else if list_blocks("tool_result").next().is_some() {
            messages.extend(list_blocks("tool_result").map(
                |block| json!({"role": "tool", "tool_call_id": block["tool_use_id"], "content": block["content"]}),
            ));
        } else {
            messages.push(message.clone());
        }
    }
    messages
}

fn build_call(id: &Value, name: &Value, arguments: Value) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn join_text(content: &Value) -> String {
    let texts = get_array(content).iter().filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(texts).collect()
}

pub(super) fn get_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
