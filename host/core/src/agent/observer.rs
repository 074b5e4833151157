//! In-process observation of runs.

use std::sync::Arc;

use super::error::AgentError;
use crate::{
    contract::ChannelName,
    model::{Part, TokenUsage, ToolCall, ToolResult},
};

/// An event of a run. It is not masked, and never leaves the process.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum RunEvent<'a> {
    /// The agent is about to receive this input.
    Started(&'a [Part]),
    /// The next chunk of assistant text.
    Text(&'a str),
    /// The text since the last assistant turn is void: its request is being repeated, or it was reasoning.
    TextDiscarded,
    /// The next chunk of the model's reasoning.
    Reasoning(&'a str),
    /// The usage of one model request. The host emits it from [`Transcript::record_usage`](crate::Transcript::record_usage).
    Usage(TokenUsage),
    /// The model requested a tool.
    ToolCall(&'a ToolCall),
    /// A tool returned.
    ToolResult(&'a ToolResult),
    /// The context was compacted.
    Compacted,
    /// The run has ended, and its item's state is stored.
    Ended(Result<(), &'a AgentError>),
}

/// A [`RunEvent`] with the identity of its run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ObservedEvent<'a> {
    /// The running session.
    pub session_id: &'a str,
    /// The run's id.
    pub run_id: &'a str,
    /// The channel of the input.
    pub channel: &'a ChannelName,
    /// The id of the message that started the run.
    pub message_id: &'a str,
    /// The event.
    pub event: RunEvent<'a>,
}

/// Receives every run's events. It is called inline, so it must not block. If it panics, the run fails.
pub type Observer = Arc<dyn Fn(ObservedEvent<'_>) + Send + Sync>;
