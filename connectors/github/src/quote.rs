//! Builds the quote that gives a comment its context.

use chanbox_guest::{MAX_QUOTE_BYTES, Quote, Result, log};

use crate::{
    api,
    ids::{CommentId, IssueRef},
    payload::Post,
    threads::LOOKUP_TIMEOUT,
};

/// Leaves half of the quote for the thread's first comment.
const MAX_HUNK_BYTES: usize = MAX_QUOTE_BYTES / 2;

/// Quotes the body of `post` under the title of `issue`.
pub fn quote_post(post: &Post, issue: &Post) -> Quote {
    Quote {
        text: post.get_body().unwrap_or("(no description)").to_owned(),
        author: get_author(post),
        title: issue.title.clone().unwrap_or_default(),
        is_forward: false,
    }
}

/// Quotes the diff that a review `comment` refers to and, for a reply, the thread's first comment.
pub fn quote_review_thread(comment: &Post, pull_request: &Post, issue_ref: &str) -> Quote {
    let parent = comment.in_reply_to_id.and_then(|id| {
        let log_error = |error: &_| log::warn(&format!("cannot fetch the parent of a review comment: {error}"));
        fetch_review_comment(issue_ref, id).inspect_err(log_error).ok()
    });
    // Keep the end of a long hunk, which is the commented line.
    let hunk = comment
        .diff_hunk
        .as_ref()
        .map(|hunk| &hunk[hunk.ceil_char_boundary(hunk.len().saturating_sub(MAX_HUNK_BYTES))..]);
    let sections: Vec<&str> = hunk.into_iter().chain(parent.as_ref().and_then(Post::get_body)).collect();
    let quote = quote_post(pull_request, pull_request);
    if sections.is_empty() {
        return quote;
    }
    Quote { text: sections.join("\n\n"), author: get_author(parent.as_ref().unwrap_or(pull_request)), ..quote }
}

fn fetch_review_comment(issue_ref: &str, id: u64) -> Result<Post> {
    let path = IssueRef::parse(issue_ref)?.comment_path(CommentId::Review(id));
    api::send_request(api::build_request("GET", &path).timeout(LOOKUP_TIMEOUT))?.json()
}

fn get_author(post: &Post) -> String {
    post.user.as_ref().map(|user| user.login.clone()).unwrap_or_default()
}
