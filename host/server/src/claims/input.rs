//! The structured forms of a run's input and of a tool's result.

use chanbox_core::{ActiveRun, AgentError, ChannelName, File, ItemId, Message, Part, Run, ToolOutput, ToolResult};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

/// The input of a claimed item.
#[derive(Serialize, JsonSchema)]
pub struct ClaimInput {
    /// The inbox item's id.
    pub item: ItemId,
    /// The key for the model's history. A session has one claim at a time.
    pub session_id: String,
    /// The channel that received the message.
    pub channel: ChannelName,
    /// The message. Every field is untrusted.
    pub message: Message,
    /// The header and the message's text, for a model.
    pub text: String,
}

impl ClaimInput {
    pub fn from_run(run: &ActiveRun) -> Self {
        let (channel, message) = run.message();
        let texts = run.input().iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Image(_) | Part::Document(_) => None,
        });
        Self {
            item: run.item(),
            session_id: run.transcript().session_id().into(),
            channel: channel.clone(),
            message: message.clone(),
            text: texts.collect::<Vec<_>>().join("\n"),
        }
    }
}

/// Lists the images and documents that were downloaded for the model.
pub fn list_input_files(run: &ActiveRun) -> impl Iterator<Item = &File> {
    run.input().iter().filter_map(|part| match part {
        Part::Text(_) => None,
        Part::Image(file) | Part::Document(file) => Some(file),
    })
}

/// A tool's content is JSON, unless the tool returned plain text.
pub fn parse_tool_result(ToolResult { content, failed, .. }: ToolResult) -> ToolOutput {
    ToolOutput { value: serde_json::from_str(&content).unwrap_or(Value::String(content)), failed }
}

/// Converts the `error` with which a worker finishes an item. An empty one means success, as models fill every field.
pub fn to_run_result(error: Option<String>) -> Result<(), AgentError> {
    error.filter(|error| !error.is_empty()).map_or(Ok(()), |error| Err(AgentError::Failed(error)))
}
