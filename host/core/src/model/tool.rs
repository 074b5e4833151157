//! Tool definitions, calls and results.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ids::{RowId, RunId, SessionId},
    transcript::Turn,
};
use crate::{
    contract::{ChannelError, ChannelName, Format, Message, Outcome},
    util::{Escaped, JsonObject},
};

pub(crate) const LIST_TOOL: &str = "channel_list";
pub(crate) const SEND_TOOL: &str = "channel_send";
pub(crate) const ACTION_TOOL: &str = "channel_action";

const MAX_ERROR_CHARS: usize = 4096;

/// The definition of a tool that a model receives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct ToolSpec {
    /// The name that the model uses.
    pub name: String,
    /// A description for the model.
    pub description: String,
    /// A JSON Schema for its arguments.
    pub parameters: JsonObject,
}

impl ToolSpec {
    /// Defines a tool that accepts `properties` and no other arguments.
    pub(crate) fn with_properties(name: &str, description: &str, properties: Value, required: &[&str]) -> Self {
        let parameters = [
            ("type", json!("object")),
            ("properties", properties),
            ("required", json!(required)),
            ("additionalProperties", json!(false)),
        ];
        let parameters = parameters.into_iter().map(|(keyword, value)| (keyword.into(), value)).collect();
        Self { name: name.into(), description: description.into(), parameters }
    }
}

/// The model's request to call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// The model's id for the call.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// JSON text as the model wrote it, which may be invalid.
    pub arguments: String,
}

impl ToolCall {
    /// Creates a call with a new id.
    pub fn new(name: impl Into<String>, arguments: impl Into<Value>) -> Self {
        Self { id: Self::new_id(), name: name.into(), arguments: arguments.into().to_string() }
    }

    /// Creates a `channel_send` of plain text to the chat and thread of a [run's message](crate::Run::message).
    pub fn reply(source: (&ChannelName, &Message), text: &str) -> Self {
        Self::new(SEND_TOOL, Self::build_reply_arguments(source, text))
    }

    /// Like [`reply`](Self::reply), with `text` formatted as Markdown.
    pub fn reply_markdown(source: (&ChannelName, &Message), text: &str) -> Self {
        let mut arguments = Self::build_reply_arguments(source, text);
        arguments["format"] = json!(Format::Markdown);
        Self::new(SEND_TOOL, arguments)
    }

    /// Generates a call id of nine letters and digits, which the strictest provider requires.
    pub fn new_id() -> String {
        (0..9).map(|_| fastrand::alphanumeric()).collect()
    }

    fn build_reply_arguments((channel, message): (&ChannelName, &Message), text: &str) -> Value {
        let Message { conversation_id, thread_id, .. } = message;
        json!({"channel": channel, "destination": conversation_id, "thread_id": thread_id, "text": text})
    }
}

/// The stage of a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolStep {
    /// The model requested it.
    Requested,
    /// The call is waiting for approval.
    WaitingForApproval,
    /// The call returned.
    Completed {
        /// True if it returned an error.
        failed: bool,
    },
}

/// The result of a [`ToolCall`], as the transcript stores it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ToolResult {
    /// The id of the call.
    pub call_id: String,
    /// The text that the model receives.
    pub content: String,
    /// True if `content` describes an error.
    pub failed: bool,
}

/// The return value of a tool. An error is passed to the model, and does not fail the run.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolOutput {
    /// The result, or an object with an `error` key.
    pub value: Value,
    /// True if it is an error.
    pub failed: bool,
}

impl ToolOutput {
    /// Creates a successful output.
    pub fn ok(value: impl Into<Value>) -> Self {
        Self { value: value.into(), failed: false }
    }

    /// Creates an error output that has only a message.
    pub fn error(message: impl Into<String>) -> Self {
        Self { value: json!({"error": message.into()}), failed: true }
    }
}

impl From<ChannelError> for ToolOutput {
    fn from(error: ChannelError) -> Self {
        let delay = error.retry_after.unwrap_or_default();
        let retry_after = if delay.subsec_nanos() == 0 { json!(delay.as_secs()) } else { json!(delay.as_secs_f64()) };
        let mut value = json!({
            "error": Escaped::truncated(&error.message, MAX_ERROR_CHARS).to_string(),
            "retry_after": retry_after,
            "outcome_unknown": error.outcome == Outcome::Unknown,
            "outcome": error.outcome,
            "delivered": error.delivered,
        });
        if let Some(rest) = error.undelivered {
            let filenames: Vec<_> = rest.files.iter().map(|file| &file.filename).collect();
            value["undelivered"] = json!({"text": rest.text, "attachments": filenames});
        }
        Self { value, failed: true }
    }
}

/// The position of a tool call in a session. Holding one grants no access.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct CallOrigin {
    /// The running session.
    pub session_id: SessionId,
    /// The run that made the call.
    pub run_id: RunId,
    /// The model's id for the call.
    pub call_id: String,
    /// The tool's name.
    pub tool_name: String,
    /// The assistant row that contains the call.
    pub anchor: RowId,
    /// The call's index within that row.
    pub position: usize,
}

impl CallOrigin {
    /// Returns true if `turn` contains this call at its position.
    pub fn is_in_turn(&self, turn: &Turn) -> bool {
        let Turn::Assistant { calls, .. } = turn else { return false };
        calls.get(self.position).is_some_and(|call| call.id == self.call_id && call.name == self.tool_name)
    }
}
