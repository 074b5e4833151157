//! Outbound comments, review thread replies and failure notices.

use chanbox_guest::{Context, Delivery, ExecutionEvent, Format, Outbound, Phase, Result, deliver, notice::Notice};
use serde::Deserialize;
use serde_json::json;

use crate::{
    api, body,
    ids::{CommentId, IssueRef},
    threads,
};

#[derive(Deserialize)]
struct CreatedComment {
    id: u64,
}

pub fn send_comment(message: &Outbound) -> Result<Delivery> {
    deliver(message.fenced_parts().iter().filter(|part| !part.trim().is_empty()), |_, part| {
        post_comment(&message.destination, &message.thread_id, &body::render_body(part, message.format))
    })
}

/// Reports only failures, because each comment is permanent and notifies every subscriber.
pub fn send_notice(event: &ExecutionEvent) -> Result<()> {
    if matches!(event.phase, Phase::Failed | Phase::Cancelled)
        && let Some(notice) = Notice::describe(event)
    {
        post_comment(&event.conversation_id, &event.thread_id, &body::render_body(notice.headline, Format::Plain))?;
    }
    Ok(())
}

/// Returns the id of the new comment.
fn post_comment(destination: &str, thread_id: &str, body: &str) -> Result<String> {
    let issue_ref = IssueRef::parse(destination)?;
    let (path, to_comment_id): (_, fn(u64) -> CommentId) = match thread_id {
        "" => (issue_ref.issue_path("/comments"), CommentId::Issue),
        thread => {
            let thread = thread.parse().ok().context("`thread_id` must be the numeric thread id of an input")?;
            threads::record_reply(thread)?;
            (issue_ref.replies_path(thread), CommentId::Review)
        }
    };
    let request = api::build_request("POST", &path).json(&json!({ "body": body }));
    Ok(to_comment_id(api::send_request(request)?.receipt::<CreatedComment>()?.id).to_string())
}
