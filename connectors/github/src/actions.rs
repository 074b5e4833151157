//! The manifest's actions.

use chanbox_guest::{Error, Result, actions::Edit, http::segment};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api, body,
    ids::{CommentId, IssueRef},
    payload::{Post, User},
};

/// Without a `message_id`, the reaction is to the issue itself.
#[derive(Deserialize)]
pub struct React {
    destination: String,
    message_id: Option<String>,
    emoji: String,
}

#[derive(Deserialize)]
pub struct AddLabels {
    destination: String,
    labels: Vec<String>,
}

#[derive(Deserialize)]
pub struct RemoveLabel {
    destination: String,
    label: String,
}

#[derive(Deserialize)]
pub struct Close {
    destination: String,
    reason: Option<String>,
}

pub fn edit_message(edit: Edit) -> Result<Value> {
    let path = IssueRef::parse(&edit.destination)?.comment_path(CommentId::parse(&edit.message_id)?);
    // With write access to a repository, GitHub would let the bot edit any user's comment.
    if !api::send_request(api::build_request("GET", &path))?.json::<Post>()?.is_authored_by(&User::from_connection()?) {
        let id = &edit.message_id;
        return Err(Error::failed(format!("comment {id} has another author; the bot edits only its own comments")));
    }
    let body = body::render_body(&edit.text, edit.format);
    api::send_request(api::build_request("PATCH", &path).json(&json!({ "body": body })))?;
    Ok(json!({ "message_id": edit.message_id }))
}

pub fn add_reaction(arguments: React) -> Result<Value> {
    let issue_ref = IssueRef::parse(&arguments.destination)?;
    let path = match &arguments.message_id {
        Some(id) => issue_ref.comment_path(CommentId::parse(id)?) + "/reactions",
        None => issue_ref.issue_path("/reactions"),
    };
    api::send_request(api::build_request("POST", &path).json(&json!({ "content": arguments.emoji })))?;
    Ok(json!({ "emoji": arguments.emoji }))
}

pub fn add_labels(arguments: AddLabels) -> Result<Value> {
    let path = IssueRef::parse(&arguments.destination)?.issue_path("/labels");
    api::send_request(api::build_request("POST", &path).json(&json!({ "labels": arguments.labels })))?;
    Ok(json!({ "added": arguments.labels }))
}

pub fn remove_label(arguments: RemoveLabel) -> Result<Value> {
    // The egress gate denies a percent-encoded slash, and GitHub treats a literal slash as part of the name.
    let name =
        Vec::from_iter(arguments.label.split('/').map(|name_segment| segment(name_segment).to_string())).join("/");
    let path = IssueRef::parse(&arguments.destination)?.issue_path(&format!("/labels/{name}"));
    api::send_request(api::build_request("DELETE", &path))?;
    Ok(json!({ "removed": arguments.label }))
}

pub fn close_issue(arguments: Close) -> Result<Value> {
    let mut body = json!({ "state": "closed" });
    if let Some(reason) = arguments.reason {
        body["state_reason"] = reason.into();
    }
    let path = IssueRef::parse(&arguments.destination)?.issue_path("");
    api::send_request(api::build_request("PATCH", &path).json(&body))?;
    Ok(body)
}
