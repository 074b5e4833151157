//! Adapts tool schemas to what providers accept, and detects repeated sends.

use chanbox_core::{JsonObject, ToolCall, ToolResult, ToolSpec};
use serde_json::{Value, json, value::RawValue};

use crate::wire::{WireFormat, serialize_json};

pub(crate) const SEND_TOOL: &str = "channel_send";
/// The number of identical sends that one run may make.
pub(crate) const MAX_IDENTICAL_SENDS: usize = 2;

pub(crate) fn encode_tools(tools: &[ToolSpec], format: &dyn WireFormat) -> Vec<Box<RawValue>> {
    tools.iter().map(|tool| serialize_json(&format.encode_tool(&adapt_schema(tool.clone())))).collect()
}

pub(crate) fn adapt_schema(mut tool: ToolSpec) -> ToolSpec {
    let schema = &mut tool.parameters;
    // MCP allows a schema without these, and OpenAI rejects one.
    schema.entry("type").or_insert_with(|| "object".into());
    let properties = schema.entry("properties").or_insert_with(|| json!({}));
    // Models write Markdown and omit optional arguments, so the chat would show the markup as plain text.
    if tool.name == SEND_TOOL
        && let Some(Value::Object(format)) = properties.get_mut("format")
    {
        format.insert("description".into(), "`markdown` renders the text; `plain` sends it verbatim.".into());
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.push("format".into());
        }
    }
    tool
}

/// The sends that one run has requested.
#[derive(Default)]
pub(crate) struct SendHistory(Vec<[String; 5]>);

impl SendHistory {
    /// Records `calls`, and removes those that exceed [`MAX_IDENTICAL_SENDS`]. Returns true if it removed any.
    pub fn remove_excess_sends(&mut self, calls: &mut Vec<ToolCall>) -> bool {
        let call_count = calls.len();
        calls.retain(|call| {
            let Some(key) = build_send_key(call) else { return true };
            let copy_count = self.0.iter().filter(|earlier| **earlier == key).count();
            self.0.push(key);
            copy_count < MAX_IDENTICAL_SENDS
        });
        calls.len() < call_count
    }

    /// Forbids any further copy of a send that may have arrived although it failed.
    pub fn record_result(&mut self, call: &ToolCall, result: &ToolResult) {
        if result.failed
            && serde_json::from_str::<Value>(&result.content).is_ok_and(|error| error["outcome_unknown"] == true)
            && let Some(key) = build_send_key(call)
        {
            self.0.extend(std::iter::repeat_n(key, MAX_IDENTICAL_SENDS));
        }
    }
}

/// Returns the arguments that determine what the recipient sees, regardless of their order and JSON type.
pub(crate) fn build_send_key(call: &ToolCall) -> Option<[String; 5]> {
    if call.name != SEND_TOOL {
        return None;
    }
    let arguments: JsonObject = serde_json::from_str(&call.arguments).ok()?;
    Some(["channel", "destination", "thread_id", "text", "attachments"].map(|name| match arguments.get(name) {
        None | Some(Value::Null) => String::new(),
        Some(Value::Array(values)) if values.is_empty() => String::new(),
        Some(Value::String(text)) => text.trim().into(),
        Some(value) => value.to_string(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schema_without_properties_gets_them() {
        let parameters = JsonObject::from_iter([("type".into(), "object".into())]);
        let tool = adapt_schema(ToolSpec { parameters, ..ToolSpec::default() });
        assert_eq!(Value::from(tool.parameters), json!({"type": "object", "properties": {}}));
    }

    #[test]
    fn only_the_same_text_to_the_same_chat_is_a_repeat() {
        let build_call =
            |destination: Value| ToolCall::new(SEND_TOOL, json!({"destination": destination, "text": "a"}));
        let mut history = SendHistory::default();
        assert!(!history.remove_excess_sends(&mut [json!(1), json!(2), json!(3), json!("1")].map(build_call).into()));
        let mut calls = Vec::from([json!(1), json!(2)].map(build_call));
        let expected = calls[1..].to_vec();
        assert!(history.remove_excess_sends(&mut calls));
        assert_eq!(calls, expected);
    }

    #[test]
    fn send_with_an_unknown_outcome_is_not_repeated() {
        let call = ToolCall::new(SEND_TOOL, json!({"destination": 1, "text": "a"}));
        let content = json!({"outcome_unknown": true}).to_string();
        let mut history = SendHistory::default();
        history.record_result(&call, &ToolResult { call_id: call.id.clone(), content, failed: true });
        assert!(history.remove_excess_sends(&mut vec![call]));
    }
}
