//! Converts a tool call that the agent reports into the host's form.

use agent_client_protocol_schema::v1::{self as acp, ContentBlock, ToolCallContent, ToolCallStatus, ToolKind};
use chanbox_core::{JsonObject, ToolCall, ToolResult, ToolSpec};
use serde_json::{Value, json};

use super::tool_server::SERVER_NAME;

/// A larger result is omitted from the transcript, because truncation could split a credential and so hide it from the guard.
const MAX_RESULT_BYTES: usize = 16 << 10;

/// The accumulated updates of one call.
pub(super) struct ReportedToolCall {
    pub state: acp::ToolCall,
    /// The title of its first report. Agents may replace that with text from the model.
    initial_title: String,
    /// True once the chat has had its first notice about the call.
    pub is_announced: bool,
    pub is_recorded: bool,
}

impl ReportedToolCall {
    pub fn new(state: acp::ToolCall) -> Self {
        Self { initial_title: state.title.clone(), state, is_announced: false, is_recorded: false }
    }

    /// Returns true if this is the agent's report of a call to the host's own MCP server.
    ///
    /// ACP has no field for that, so this matches the forms that agents use. It relies only on values that an agent
    /// derives from the tool's identity, since a model can choose the later title of another tool.
    pub fn is_host_tool(&self, tools: &[ToolSpec]) -> bool {
        let acp::ToolCall { name, title, kind, raw_input, .. } = &self.state;
        let is_title_trusted = *title == self.initial_title;
        let identifier = name.as_ref().or((is_title_trusted && *kind == ToolKind::Other).then_some(title));
        let input = raw_input.as_ref().unwrap_or(&Value::Null);
        tools.iter().any(|ToolSpec { name: tool, .. }| {
            // Claude and OpenCode.
            let qualified_names = [format!("mcp__{SERVER_NAME}__{tool}"), format!("{SERVER_NAME}_{tool}")];
            // Codex.
            let has_server_and_tool = is_title_trusted
                && *title == format!("{SERVER_NAME}: {tool}")
                && input["server"] == SERVER_NAME
                && input["tool"] == **tool
                && input.as_object().is_some_and(|input| !input.contains_key("command"));
            identifier.is_some_and(|identifier| qualified_names.contains(identifier)) || has_server_and_tool
        })
    }

    /// Returns false while the model may still be writing the arguments.
    pub fn has_started(&self) -> bool {
        self.state.status != ToolCallStatus::Pending
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.state.status, ToolCallStatus::Completed | ToolCallStatus::Failed)
    }

    /// A title often contains the arguments, so it is passed as one, which the sanitizer of notices then checks.
    pub fn to_host_call(&self) -> ToolCall {
        let acp::ToolCall { tool_call_id, name, title, kind, raw_input, locations, content, .. } = &self.state;
        let is_identifier = |text: &str| {
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
        };
        let name = match name {
            Some(name) => name.clone(),
            None if *kind == ToolKind::Other && is_identifier(&self.initial_title) => self.initial_title.clone(),
            None => json!(kind).as_str().unwrap_or_default().into(),
        };
        let mut arguments = match raw_input {
            Some(Value::Object(input)) => input.clone(),
            None | Some(Value::Null) => JsonObject::new(),
            Some(input) => JsonObject::from_iter([("input".into(), input.clone())]),
        };
        if arguments.is_empty() {
            arguments.insert("title".into(), title.as_str().into());
            if !locations.is_empty() {
                arguments.insert("locations".into(), json!(locations));
            }
        }
        let diffs: Vec<_> = content.iter().filter(|content| matches!(content, ToolCallContent::Diff(_))).collect();
        if !diffs.is_empty() {
            arguments.entry("diffs").or_insert(json!(diffs));
        }
        ToolCall { id: tool_call_id.to_string(), name, arguments: Value::from(arguments).to_string() }
    }

    pub fn to_host_result(&self) -> ToolResult {
        let acp::ToolCall { tool_call_id, status, content, raw_output, .. } = &self.state;
        let texts = content.iter().filter_map(|content| match content {
            ToolCallContent::Content(acp::Content { content: ContentBlock::Text(block), .. }) => Some(&*block.text),
            _ => None,
        });
        let mut content = Vec::from_iter(texts).join("\n");
        if content.is_empty()
            && let Some(output) = raw_output
        {
            content = output.to_string();
        }
        if content.len() > MAX_RESULT_BYTES {
            content = format!("[a result of {} bytes is omitted]", content.len());
        }
        ToolResult { call_id: tool_call_id.to_string(), content, failed: *status == ToolCallStatus::Failed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_call(mut initial: Value, update: Value) -> ReportedToolCall {
        initial["toolCallId"] = "call-1".into();
        let mut call = ReportedToolCall::new(serde_json::from_value(initial).unwrap());
        call.state.update(serde_json::from_value(update).unwrap());
        call
    }

    #[test]
    fn host_tool_is_recognized_only_by_values_that_the_model_cannot_choose() {
        let tools = [ToolSpec { name: "channel_send".into(), ..ToolSpec::default() }];
        let codex_input = json!({"server": "chanbox", "tool": "channel_send", "arguments": {}});
        for (initial, update, expected) in [
            (json!({"title": "Send", "name": "mcp__chanbox__channel_send"}), json!({}), true),
            (json!({"title": "chanbox_channel_send"}), json!({"title": "chanbox_channel_send"}), true),
            (json!({"title": "chanbox: channel_send", "kind": "execute", "rawInput": codex_input}), json!({}), true),
            (json!({"title": "chanbox: channel_send", "kind": "execute"}), json!({}), false),
            (json!({"title": "chanbox_channel_send", "kind": "execute"}), json!({}), false),
            (json!({"title": "chanbox_channel_send", "name": "Task"}), json!({}), false),
            (json!({"title": "bash"}), json!({"title": "chanbox_channel_send"}), false),
            (json!({"title": "chanbox_other"}), json!({}), false),
        ] {
            assert_eq!(build_call(initial.clone(), update).is_host_tool(&tools), expected, "{initial}");
        }
    }

    #[test]
    fn title_with_arguments_is_not_used_as_the_name() {
        let call = build_call(json!({"title": "curl -u user:password", "kind": "execute"}), json!({})).to_host_call();
        assert_eq!([call.name, call.arguments], ["execute", r#"{"title":"curl -u user:password"}"#]);
    }
}
