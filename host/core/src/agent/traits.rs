//! The traits that an agent implements and receives.

use std::{io, num::NonZeroUsize, path::PathBuf};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{error::AgentError, observer::RunEvent};
use crate::{
    contract::{ChannelError, ChannelName, File, Message},
    model::{
        ApprovalOutcome, AssistantTurn, Chat, History, Part, RowId, TokenUsage, ToolCall, ToolResult, ToolSpec,
        ToolStep,
    },
    util::Secret,
};

/// The values of [`Message::conversation_type`] that denote a one-to-one chat.
const PRIVATE_CONVERSATION_TYPES: [&str; 3] = ["private", "dm", "im"];

/// Handles each input. Only the tools that it calls reach a chat.
#[async_trait]
pub trait Agent: Send + Sync {
    /// Handles one input. Runs of one session never overlap; those of different sessions may.
    ///
    /// Once the run is cancelled, the host gives a tool call in flight a few seconds to return, then drops this future.
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError>;

    /// The agent's credentials, which the host masks in everything that it passes to a connector or a log.
    fn secrets(&self) -> Vec<Secret> {
        Vec::new()
    }

    /// The media types that it can read, so that the operator may upload them. See [`INPUT_TYPES`](crate::INPUT_TYPES).
    fn input_types(&self) -> Vec<String> {
        Vec::new()
    }

    /// Selects the wording of [`Run::instructions`]. In either mode, the host itself never sends the final text.
    fn reply_mode(&self) -> ReplyMode {
        ReplyMode::Tool
    }

    /// Return true if all its side effects go through [`Run::call_tool`]. The host then requeues an input whose run
    /// crashed before the first of them.
    fn uses_only_host_tools(&self) -> bool {
        false
    }

    /// Return true to have the host resend, a bounded number of times, the messages that provably did not arrive.
    fn requests_resend(&self) -> bool {
        false
    }

    /// The number of runs that the agent can have at once, including those that wait for an approval. Further input
    /// stays queued.
    fn max_concurrent_runs(&self) -> Option<NonZeroUsize> {
        None
    }

    /// Compacts a session's context on request. No run of that session is in progress.
    async fn compact(&self, _transcript: &dyn Transcript) -> Result<(), AgentError> {
        Ok(())
    }
}

/// The way in which a model's answer reaches the originating chat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplyMode {
    /// The model calls `channel_send`.
    #[default]
    Tool,
    /// The agent passes the model's final text to `channel_send`, unless the text is `NO_REPLY`.
    Text,
}

/// One input, and the operations that an agent may perform for it.
#[async_trait]
pub trait Run: Send + Sync {
    /// The header and text, then any images and documents. It is already the transcript's last row.
    fn input(&self) -> &[Part];

    /// The message that the input was built from, and its channel.
    fn message(&self) -> (&ChannelName, &Message);

    /// The only chat that the run can reach, if it is restricted to one.
    fn owner(&self) -> Option<&Chat> {
        None
    }

    /// Returns true if the input came from a chat that this run can send text to.
    ///
    /// False for the operator's input, whose author reads the transcript.
    fn can_reply(&self) -> bool;

    /// Returns true if the run [can reply](Self::can_reply), and the chat is private or the message's metadata has
    /// `is_addressed: true`.
    fn expects_reply(&self) -> bool {
        let (_, message) = self.message();
        let is_private = PRIVATE_CONVERSATION_TYPES.contains(&message.conversation_type.as_str());
        self.can_reply() && (is_private || message.is_addressed())
    }

    /// Returns true if this run has sent to the originating chat.
    ///
    /// A send that was not approved, or that can be resent, counts. One that failed permanently does not.
    fn has_replied(&self) -> bool;

    /// Reports a persistent problem in [`HostConditions::agent_conditions`](crate::HostConditions::agent_conditions),
    /// replacing the previous message for `key`. `None` clears it, as does a restart of the listener.
    fn set_condition(&self, key: &str, message: Option<&str>);

    /// The instructions to give the model with each request. They do not belong in the transcript.
    fn instructions(&self) -> &str;

    /// The tools that the model may call.
    fn tools(&self) -> &[ToolSpec];

    /// The session's conversation so far.
    fn transcript(&self) -> &dyn Transcript;

    /// Calls a tool once, and appends its result to the transcript. After a call that may have had a side effect, the
    /// input is never run again unless the operator retries it.
    ///
    /// Calls are serialized. Push the assistant turn that contains `call` first; if there is none, the host adds one.
    /// A tool that fails, is unknown or has invalid arguments yields a result for the model. An error ends the run.
    async fn call_tool(&self, call: &ToolCall) -> Result<ToolResult, AgentError>;

    /// Like [`call_tool`](Self::call_tool), for the call that completes the run, such as the send of its answer.
    ///
    /// If a shutdown cancels the call, its undelivered message can be resent, since no other work is missing.
    async fn call_final_tool(&self, call: &ToolCall) -> Result<ToolResult, AgentError> {
        self.call_tool(call).await
    }

    /// Downloads the attachment at `index` of the [message](Self::message), whatever its type.
    async fn fetch_attachment(&self, _index: usize, _max_bytes: u64) -> Result<File, ChannelError> {
        Err(ChannelError::unsupported("downloads"))
    }

    /// Creates the session's own directory in the workspace, and returns its absolute path. `None` means that there
    /// is no workspace. This call blocks.
    fn create_workspace_directory(&self) -> io::Result<Option<PathBuf>> {
        Ok(None)
    }

    /// Sends a notice about a tool that the agent runs itself. The input is then never requeued.
    async fn notify(&self, call: &ToolCall, step: ToolStep);

    /// Waits for a person's decision on a tool that the agent runs itself. Run it only after `Allowed`; the input is
    /// then never requeued.
    ///
    /// The operator of a routed listener can decide, and so can the session's own chat with `chat_approvals`. If neither
    /// can, the result is `Denied`. Requests are serialized with tool calls, and dropping the future withdraws one.
    async fn request_approval(&self, call: &ToolCall) -> Result<ApprovalOutcome, AgentError>;

    /// Declares that the run may have had a side effect that the host did not observe, so that it is not requeued.
    fn mark_side_effects(&self);

    /// Reports an event to the local observer. The host itself reports tool calls and their results.
    fn emit(&self, event: RunEvent<'_>);

    /// Fires when the run must stop.
    fn cancellation(&self) -> &CancellationToken;
}

/// A session's conversation.
#[async_trait]
pub trait Transcript: Send + Sync {
    /// The session that it belongs to.
    fn session_id(&self) -> &str;

    /// Returns the current context, in which every tool call of an earlier run has its result.
    ///
    /// The newest 16 MiB of earlier runs' files are loaded, and each older file is replaced by a text note.
    async fn history(&self) -> Result<History, AgentError>;

    /// Appends an assistant turn. It is stored before the next tool starts, or when the run ends. A run that fails
    /// before any side effect leaves nothing in the transcript, not even its input.
    fn push_turn(&self, turn: AssistantTurn) -> RowId;

    /// [`push_turn`](Self::push_turn) without provider state or warnings.
    fn push(&self, text: String, calls: Vec<ToolCall>) -> RowId {
        self.push_turn(AssistantTurn { text, calls, ..AssistantTurn::default() })
    }

    /// Appends the result of a tool that the agent ran itself. It is ignored unless the last assistant turn has that call.
    fn push_result(&self, result: ToolResult);

    /// Records the usage of one model request. The sum is stored when the run or compaction ends, even if it fails.
    fn record_usage(&self, usage: TokenUsage);

    /// Replaces the earlier summary and every row before `keep_from`, which should be a user turn, with `summary`.
    /// With `None`, no row is kept. The rows stay in the store.
    async fn compact(&self, summary: String, keep_from: Option<RowId>) -> Result<(), AgentError>;
}
