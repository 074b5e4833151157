use serde::{Deserialize, Serialize};

use crate::redact::Summary;

/// A stage of a run's lifecycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Input was claimed; the model has not started.
    RunStarted,
    /// The model asked for a tool, which has been neither approved nor run.
    ToolRequested,
    /// A tool returned. That does not prove that its effect happened.
    ToolCompleted,
    /// A tool call waits at an approval gate.
    WaitingForApproval,
    /// The run ended and its input's final state is stored.
    Completed,
    /// The run ended in an error.
    Failed,
    /// The run was stopped; tools that it asked for may have run.
    Cancelled,
}

/// Qualifies a failure notice, so that a connector can word it accurately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    /// The input is still queued, and will be answered later.
    Delayed,
    /// The chat has received a reply, which may be incomplete.
    Incomplete,
    /// The message was quarantined.
    Unreadable,
}

/// A run's progress, for the conversation that started it. It contains no prompts, results or error text.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExecutionEvent {
    /// The stage that the run reached.
    pub phase: Phase,
    /// The conversation to display it in.
    pub conversation_id: String,
    /// The thread within that conversation.
    pub thread_id: String,
    /// The session that is running.
    pub session_id: String,
    /// Unique to the run.
    pub run_id: String,
    /// Identifies the inbox item that the run claimed.
    pub activation_id: String,
    /// The id of the message that started the run.
    pub message_id: String,
    /// The model's id for the tool call.
    pub call_id: String,
    /// The tool's name.
    pub tool_name: String,
    /// Its arguments, for display.
    pub tool_arguments: Summary,
    /// True if the tool returned an error.
    pub tool_failed: bool,
    /// The id that a [`Decision`](super::Decision) must carry; empty unless the chat may decide.
    pub approval_id: String,
    /// Set if a `Failed` or `Cancelled` phase does not simply mean that there is no reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<NoticeKind>,
}

/// A change of the typing indicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Activity {
    /// The conversation to display it in.
    pub conversation_id: String,
    /// The thread within that conversation.
    pub thread_id: String,
    /// The session that is running.
    pub session_id: String,
    /// True to start, false to stop.
    pub active: bool,
}
