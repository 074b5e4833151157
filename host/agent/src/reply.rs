//! Decides whether a completion is usable, and delivers the final text under `reply = "text"`.

pub(crate) use chanbox_core::is_no_reply;
use chanbox_core::{AgentError, AssistantTurn, ChannelName, Message, Run, ToolCall, ToolResult};
use serde_json::Value;

use crate::{
    completion::{Completion, FinishReason},
    context::ProviderState,
    tools::build_send_key,
};

/// Appended to a reply that the output token limit truncated.
const TRUNCATION_MARKER: &str = "\n\n… (reply truncated at the length limit)";

/// The reason why a completion cannot be acted on.
pub(crate) struct CompletionDefect {
    pub reason: String,
    /// False if the same request would end the same way.
    pub is_retryable: bool,
}

/// Returns the defect of `completion`, if any. Without `requires_output`, an empty completion chooses silence.
pub(crate) fn find_defect(completion: &Completion, requires_output: bool) -> Option<CompletionDefect> {
    let reason = match &completion.finish_reason {
        FinishReason::Filtered(reason) => format!("the provider filtered the model's response ({reason})"),
        FinishReason::Invalid(reason) => format!("the model's response is invalid ({reason})"),
        FinishReason::Length if completion.is_empty() => {
            "the model reached its output token limit before writing any text; increase `request.max_tokens`".into()
        }
        FinishReason::Stop if completion.is_empty() && requires_output => "the model's response is empty".into(),
        FinishReason::Length | FinishReason::Stop => return None,
    };
    Some(CompletionDefect { reason, is_retryable: !matches!(completion.finish_reason, FinishReason::Filtered(_)) })
}

/// The messages that a run has sent to the originating chat before its final text.
#[derive(Default)]
pub(crate) struct InterimReplies {
    texts: Vec<String>,
    /// True if any other tool was called after the latest of them.
    has_later_call: bool,
}

impl InterimReplies {
    pub fn record_call(&mut self, (channel, message): (&ChannelName, &Message), call: &ToolCall, result: &ToolResult) {
        let may_arrive = !result.failed
            || serde_json::from_str::<Value>(&result.content)
                .is_ok_and(|error| error["will_resend"] == true || error["outcome_unknown"] == true);
        match build_send_key(call) {
            Some([name, destination, _, text, _])
                if name == channel.as_str() && destination == message.conversation_id =>
            {
                self.texts.extend(may_arrive.then_some(text));
                self.has_later_call = false;
            }
            _ => self.has_later_call = true,
        }
    }

    /// A preamble may also follow, in the same turn, the call that it announces.
    pub fn record_turn(&mut self, calls: &[ToolCall]) {
        self.has_later_call |= calls.iter().any(|call| build_send_key(call).is_none());
    }

    /// Returns true if the latest message was a preamble such as "Let me check", and `text` is the answer.
    ///
    /// A model that has sent its answer itself tends to end with a short confirmation, or with the answer again.
    pub fn is_new_answer(&self, text: &str) -> bool {
        let text = text.trim();
        let is_repeat = |sent: &String| contains_mostly(sent, text) || contains_mostly(text, sent);
        self.texts.last().is_some_and(|last| self.has_later_call || text.len() > last.len())
            && !self.texts.iter().any(is_repeat)
    }
}

/// Returns true if `part` is more than half of `text`.
fn contains_mostly(text: &str, part: &str) -> bool {
    text.len() < part.len() * 2 && text.contains(part)
}

/// Passes `text` to `channel_send` for the originating chat.
pub(crate) async fn send_final_text(run: &dyn Run, text: &str, is_truncated: bool) -> Result<(), AgentError> {
    let marker = if is_truncated { TRUNCATION_MARKER } else { "" };
    let call = ToolCall::reply_markdown(run.message(), &format!("{}{marker}", text.trim()));
    run.transcript().push_turn(AssistantTurn {
        calls: vec![call.clone()],
        provider_state: Some(ProviderState::encode_final_text_send()),
        ..AssistantTurn::default()
    });
    let result = run.call_final_tool(&call).await?;
    if result.failed {
        return Err(AgentError::Unanswered(format!("the send of the model's reply failed: {}", result.content)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reply_must_be_the_whole_text() {
        assert!(["NO_REPLY", " `NO_REPLY`\n", "**NO_REPLY**."].into_iter().all(is_no_reply));
        assert!(!["", "No reply", "NO_REPLY means silence"].into_iter().any(is_no_reply));
    }
}
