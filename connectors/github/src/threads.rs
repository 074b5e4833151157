//! Tracks the review threads in which the bot has replied. A webhook payload does not list a thread's participants.

use std::time::Duration;

use chanbox_guest::{Result, log, scratch};

use crate::{
    api,
    ids::IssueRef,
    payload::{Post, User},
};

/// GitHub requires the webhook response within 10 s.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

pub fn record_reply(thread: u64) -> Result<()> {
    scratch::set(&build_scratch_key(thread), "")
}

/// Scratch storage is lost when the host exits, so a cache miss queries GitHub.
pub fn has_bot_replied(pull_request: &str, thread: u64, bot: &User) -> bool {
    let log_error =
        |error: &_| log::warn(&format!("cannot determine whether a review comment is a reply to the bot: {error}"));
    scratch::get(&build_scratch_key(thread)).is_some()
        || fetch_has_bot_replied(pull_request, thread, bot).inspect_err(log_error).unwrap_or(false)
}

fn fetch_has_bot_replied(pull_request: &str, thread: u64, bot: &User) -> Result<bool> {
    let request = api::build_request("GET", &IssueRef::parse(pull_request)?.review_comments_path());
    let request = request.query("sort", "created").query("direction", "desc").query("per_page", "100");
    let comments: Vec<Post> = api::send_request(request.timeout(LOOKUP_TIMEOUT))?.json()?;
    Ok(comments
        .iter()
        .any(|comment| comment.in_reply_to_id.unwrap_or(comment.id) == thread && comment.is_authored_by(bot)))
}

fn build_scratch_key(thread: u64) -> String {
    format!("thread-{thread}")
}
