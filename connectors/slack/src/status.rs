//! Shows that the agent is working. Slack has no typing indicator for apps, so this sets a thread's status.

use chanbox_guest::{ActivityState, Message, Result, scratch};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::api;

const STATUS_TEXT: &str = "is working…";

/// Records `message` as the anchor of a status in its conversation, if it is outside a thread.
pub fn record_anchor(message: &Message) -> Result<()> {
    if !message.thread_id.is_empty() || message.reply_to.is_empty() {
        return Ok(());
    }
    scratch::set(&build_anchor_key(&message.conversation_id), &message.reply_to)
}

pub fn update_status(state: &ActivityState) -> Result<()> {
    let thread = if state.thread_id.is_empty() { select_anchor(state)? } else { Some(state.thread_id.clone()) };
    let Some(thread) = thread else { return Ok(()) };
    let status = if state.active { STATUS_TEXT } else { "" };
    let arguments = json!({ "channel_id": state.conversation_id, "thread_ts": thread, "status": status });
    api::send_effect_request::<IgnoredAny>("assistant.threads.setStatus", &arguments)?;
    Ok(())
}

/// Returns the message that was the latest when the run started, so that the status is cleared where it was set.
fn select_anchor(state: &ActivityState) -> Result<Option<String>> {
    let run_key = format!("status:{}:{}", state.conversation_id, state.session_id);
    let run_anchor = scratch::get(&run_key);
    if !state.active {
        scratch::remove(&run_key)?;
        return Ok(run_anchor);
    }
    let anchor = run_anchor.or_else(|| scratch::get(&build_anchor_key(&state.conversation_id)));
    if let Some(anchor) = &anchor {
        scratch::set(&run_key, anchor)?;
    }
    Ok(anchor)
}

fn build_anchor_key(conversation_id: &str) -> String {
    format!("latest:{conversation_id}")
}
