//! The handling of a model's final text, for an agent that uses [`ReplyMode::Text`](super::ReplyMode::Text).

use super::{error::AgentError, traits::Run};
use crate::model::ToolCall;

/// The text with which a model chooses silence.
const NO_REPLY: &str = "NO_REPLY";

/// Returns true if `text` is `NO_REPLY`, ignoring the quotes, emphasis and punctuation that models add.
pub fn is_no_reply(text: &str) -> bool {
    text.trim_matches(|character: char| character.is_whitespace() || character.is_ascii_punctuation()) == NO_REPLY
}

/// Appends `text` to the transcript, and passes it to `channel_send` for the originating chat, as Markdown.
///
/// It sends nothing if `text` is blank or `NO_REPLY`, if the run has replied, or if the input is the operator's.
///
/// Returns false if the send was denied or is kept for a resend, which the run has recorded. Any other failed send
/// yields [`AgentError::Unanswered`].
pub async fn deliver_final_text(run: &dyn Run, text: &str) -> Result<bool, AgentError> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(true);
    }
    run.transcript().push(text.into(), Vec::new());
    if !run.can_reply() || run.has_replied() || is_no_reply(text) {
        return Ok(true);
    }
    let result = run.call_final_tool(&ToolCall::reply_markdown(run.message(), text)).await?;
    if result.failed && !run.has_replied() {
        return Err(AgentError::Unanswered(format!("the send of the final text failed: {}", result.content)));
    }
    Ok(!result.failed)
}
