//! The subset of GitHub's webhook payloads and REST resources that the connector reads.

use std::{borrow::Cow, time::UNIX_EPOCH};

use chanbox_guest::{Context, Result, host};
use serde::{Deserialize, de::IgnoredAny};

/// The fields that identify the event type. `X-GitHub-Event` is not signed, so a replayed request could alter it.
#[derive(Deserialize)]
pub struct EventSummary {
    pub issue: Option<IgnoredAny>,
    pub pull_request: Option<IgnoredAny>,
    /// Absent if GitHub itself caused the event, or the account is deleted.
    pub sender: Option<IgnoredAny>,
    pub repository: Option<Repository>,
    /// Present only in the ping event of a new webhook.
    pub zen: Option<IgnoredAny>,
}

/// An event about an issue or a pull request.
#[derive(Deserialize)]
pub struct Event {
    pub action: String,
    pub repository: Repository,
    pub sender: User,
    pub issue: Option<Post>,
    pub pull_request: Option<Post>,
    pub comment: Option<Post>,
    pub review: Option<Post>,
    pub assignee: Option<User>,
    pub requested_reviewer: Option<User>,
    pub changes: Option<Changes>,
}

#[derive(Deserialize)]
pub struct Repository {
    pub full_name: String,
}

#[derive(Deserialize)]
pub struct User {
    pub id: u64,
    pub login: String,
    #[serde(default, rename = "type")]
    pub kind: String,
}

#[derive(Deserialize)]
pub struct Changes {
    pub title: Option<IgnoredAny>,
    pub body: Option<IgnoredAny>,
}

/// An issue, a pull request, a comment or a review.
#[derive(Deserialize)]
pub struct Post {
    pub id: u64,
    /// Absent if the author's account is deleted.
    pub user: Option<User>,
    pub number: Option<u64>,
    pub title: Option<String>,
    pub body: Option<String>,
    pub state: Option<String>,
    pub html_url: Option<String>,
    pub created_at: Option<String>,
    pub updated_at: Option<String>,
    pub submitted_at: Option<String>,
    /// Present if the issue is a pull request.
    pub pull_request: Option<IgnoredAny>,
    pub path: Option<String>,
    pub line: Option<u64>,
    /// The diff of a review comment, which ends at the commented line.
    pub diff_hunk: Option<String>,
    pub pull_request_review_id: Option<u64>,
    /// The id of the thread's first comment, even in a reply to a later one.
    pub in_reply_to_id: Option<u64>,
}

/// Returns the JSON in a webhook `body`. By default GitHub sends a form whose only field, `payload`, contains it.
pub fn extract_json(body: &[u8]) -> Result<Cow<'_, str>> {
    if body.starts_with(b"payload=") {
        return form_urlencoded::parse(body).next().map(|(_, json)| json).context("the form has no `payload` field");
    }
    Ok(str::from_utf8(body)?.into())
}

impl User {
    /// Returns the account that owns the token.
    pub fn from_connection() -> Result<Self> {
        let connection = host::connection()?;
        Ok(Self { id: connection.account_id.parse()?, login: connection.state, kind: String::new() })
    }
}

impl Post {
    pub fn is_authored_by(&self, user: &User) -> bool {
        self.user.as_ref().is_some_and(|author| author.id == user.id)
    }

    /// Returns the time of the last change, in seconds since the Unix epoch.
    pub fn parse_update_time(&self) -> Option<u64> {
        parse_timestamp(self.updated_at.as_ref().or(self.submitted_at.as_ref())?)
    }

    /// Returns the time of creation, in seconds since the Unix epoch.
    pub fn parse_creation_time(&self) -> Option<u64> {
        parse_timestamp(self.created_at.as_ref().or(self.submitted_at.as_ref())?)
    }

    /// Returns the body, unless it is blank.
    pub fn get_body(&self) -> Option<&str> {
        self.body.as_deref().filter(|body| !body.trim().is_empty())
    }
}

fn parse_timestamp(text: &str) -> Option<u64> {
    Some(humantime::parse_rfc3339(text).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs())
}
