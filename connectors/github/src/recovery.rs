//! Recovers the posts whose webhooks failed while the host was down, because GitHub does not redeliver them.
//!
//! The cursor holds the repositories that have sent a webhook, and the last time at which the host was known to be
//! online. A recovered post has the same id as its webhook's message, so the host deduplicates the two.

use std::{
    thread,
    time::{Duration, UNIX_EPOCH},
};

use chanbox_guest::{
    Entry, Result,
    http::{Request, Response},
    inbox, log, scratch,
};
use serde::{Deserialize, Serialize};

use crate::{
    GitHub, api,
    ids::IssueRef,
    inbound::{EventKind, PostEvent, Subject},
    payload::{Post, User},
};

const HEARTBEAT_INTERVAL_SECONDS: u64 = 60;
/// Covers clock skew, and webhooks that were in flight when the host stopped.
const OVERLAP_SECONDS: u64 = 120;
/// Less than the 30 days for which the host keeps deduplication keys.
const MAX_LOOKBACK_SECONDS: u64 = 28 * 24 * 60 * 60;
/// Only `listen` can commit a cursor, so it polls scratch storage for the repositories of new webhooks.
const SCRATCH_POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_REPOSITORIES: usize = 200;
const PAGE_SIZE: usize = 100;
const REPOSITORIES_KEY: &str = "repositories";

#[derive(Deserialize, Serialize)]
struct Cursor {
    /// In seconds since the Unix epoch.
    online_at: u64,
    /// The most recently added is last.
    repositories: Vec<String>,
}

/// Records that `repository` has a webhook to this channel.
pub fn record_repository(repository: &str) -> Result<()> {
    let mut repositories = load_recorded_repositories();
    insert_repository(&mut repositories, repository);
    // Write even if unchanged, because scratch storage evicts the least recently written entry.
    scratch::set(REPOSITORIES_KEY, &repositories.join(" "))
}

/// Records that an edit of `post_id` was submitted. Its key differs from the post's, so recovery must skip the post.
pub fn record_edit(post_id: &str) -> Result<()> {
    scratch::set(&build_edit_key(post_id), "")
}

fn build_edit_key(post_id: &str) -> String {
    format!("edited-{post_id}")
}

fn load_recorded_repositories() -> Vec<String> {
    scratch::get(REPOSITORIES_KEY).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

fn insert_repository(repositories: &mut Vec<String>, repository: &str) {
    if !repositories.iter().any(|name| name == repository) {
        repositories.drain(..repositories.len().saturating_sub(MAX_REPOSITORIES - 1));
        repositories.push(repository.to_owned());
    }
}

fn get_unix_time() -> Result<u64> {
    Ok(UNIX_EPOCH.elapsed()?.as_secs())
}

impl GitHub {
    pub fn run_recovery_loop(&self, cursor: Option<&str>) -> Result<()> {
        let mut cursor = match cursor.and_then(|cursor| serde_json::from_str(cursor).ok()) {
            Some(cursor) => cursor,
            None => Cursor { online_at: get_unix_time()?, repositories: Vec::new() },
        };
        self.recover_posts(&mut cursor)?;
        let mut recorded_repositories = Vec::new();
        loop {
            let previous_repositories = std::mem::replace(&mut recorded_repositories, load_recorded_repositories());
            if recorded_repositories != previous_repositories {
                for repository in &recorded_repositories {
                    insert_repository(&mut cursor.repositories, repository);
                }
                cursor.commit()?;
            }
            thread::sleep(SCRATCH_POLL_INTERVAL);
            let now = get_unix_time()?;
            let elapsed_seconds = now.abs_diff(cursor.online_at);
            if elapsed_seconds > OVERLAP_SECONDS {
                // The machine was suspended.
                self.recover_posts(&mut cursor)?;
            } else if elapsed_seconds >= HEARTBEAT_INTERVAL_SECONDS {
                // During a network outage this fails, and the host restarts `listen` from the last cursor.
                api::send_request(api::build_request("GET", "/user"))?;
                cursor.online_at = now;
                cursor.commit()?;
            }
        }
    }

    /// Submits the posts that were created after `cursor`, and then advances it.
    fn recover_posts(&self, cursor: &mut Cursor) -> Result<()> {
        let start_time = get_unix_time()?;
        let since =
            cursor.online_at.saturating_sub(OVERLAP_SECONDS).clamp(start_time - MAX_LOOKBACK_SECONDS, start_time);
        let bot = User::from_connection()?;
        for repository in &cursor.repositories {
            let scan = RepositoryScan { github: self, bot: &bot, repository, since };
            let build_request = || {
                let request = scan.build_request_since(&format!("/repos/{repository}/issues"));
                request.query("state", "all").query("direction", "asc")
            };
            visit_pages(build_request, |issue| scan.recover_issue(&issue))?;
        }
        cursor.online_at = start_time;
        cursor.commit()
    }
}

impl Cursor {
    fn commit(&self) -> Result<()> {
        inbox::receive(&[], Some(&serde_json::to_string(self)?))?;
        Ok(())
    }
}

struct RepositoryScan<'a> {
    github: &'a GitHub,
    bot: &'a User,
    repository: &'a str,
    /// In seconds since the Unix epoch.
    since: u64,
}

impl RepositoryScan<'_> {
    fn build_request_since(&self, path: &str) -> Request {
        let since = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(self.since));
        api::build_request("GET", path).query("since", &since.to_string())
    }

    fn is_new(&self, post: &Post) -> bool {
        post.parse_creation_time().is_some_and(|created_at| created_at >= self.since)
    }

    /// Submits the new posts of an updated issue or pull request, oldest first.
    fn recover_issue(&self, issue: &Post) -> Result<()> {
        let destination = format!("{}#{}", self.repository, issue.number.unwrap_or_default());
        let issue_ref = IssueRef::parse(&destination)?;
        let is_pull_request = issue.pull_request.is_some();
        if self.is_new(issue) && is_pull_request {
            // The issues API gives a pull request a different id than its webhook does.
            if let Some(response) = send_optional_request(api::build_request("GET", &issue_ref.pull_request_path()))? {
                self.submit_post(issue, Subject::Issue, &response.json()?)?;
            }
        } else if self.is_new(issue) {
            self.submit_post(issue, Subject::Issue, issue)?;
        }

        let mut posts = Vec::new();
        visit_pages(
            || self.build_request_since(&issue_ref.issue_path("/comments")),
            |comment| {
                posts.extend(self.is_new(&comment).then_some((Subject::Comment, comment)));
                Ok(())
            },
        )?;
        if is_pull_request {
            visit_pages(
                || api::build_request("GET", &issue_ref.reviews_path()),
                |review| {
                    posts.extend(self.is_new(&review).then_some((Subject::Review, review)));
                    Ok(())
                },
            )?;
            visit_pages(
                || self.build_request_since(&issue_ref.review_comments_path()),
                |comment| {
                    // A comment is created when it is drafted, and published with its review.
                    let is_in_new_review = posts.iter().any(|(subject, review)| {
                        *subject == Subject::Review && comment.pull_request_review_id == Some(review.id)
                    });
                    if is_in_new_review || self.is_new(&comment) {
                        posts.push((Subject::ReviewComment, comment));
                    }
                    Ok(())
                },
            )?;
        }
        posts.sort_by_key(|(_, post)| post.parse_creation_time());
        posts.iter().try_for_each(|(subject, post)| self.submit_post(issue, *subject, post))
    }

    fn submit_post(&self, issue: &Post, subject: Subject, post: &Post) -> Result<()> {
        let Some(sender) = &post.user else { return Ok(()) };
        // A review has no update time.
        let is_unchanged = post.updated_at.is_some() && post.updated_at == post.created_at;
        let event = PostEvent {
            kind: if is_unchanged { EventKind::Created } else { EventKind::CreatedThenChanged },
            action: "",
            repository: self.repository,
            sender,
            issue,
            is_pull_request: issue.pull_request.is_some(),
            subject,
            post,
        };
        if scratch::get(&build_edit_key(&event.format_post_id())).is_none()
            && let Some(message) = self.github.convert_event(&event, self.bot)?
        {
            inbox::receive(&[Entry::Message(message)], None)?;
        }
        Ok(())
    }
}

/// Calls `visit` for each post of a paginated list.
fn visit_pages(build_request: impl Fn() -> Request, mut visit: impl FnMut(Post) -> Result<()>) -> Result<()> {
    for page in 1_u32.. {
        let request = build_request().query("per_page", &PAGE_SIZE.to_string()).query("page", &page.to_string());
        let Some(response) = send_optional_request(request)? else { break };
        let posts: Vec<Post> = response.json()?;
        let is_last_page = posts.len() < PAGE_SIZE;
        posts.into_iter().try_for_each(&mut visit)?;
        if is_last_page {
            break;
        }
    }
    Ok(())
}

/// Returns `None` if the resource was moved or deleted, or the token cannot access it, because a retry would fail too
/// and block the other repositories.
fn send_optional_request(request: Request) -> Result<Option<Response>> {
    let response = request.send()?;
    let is_unavailable = matches!(response.status, 301 | 403 | 404 | 410 | 451);
    match api::check_response(response) {
        Err(error) if is_unavailable && error.retry_after.is_none() => {
            log::warn(&format!("cannot recover missed posts: {error}"));
            Ok(None)
        }
        result => result.map(Some),
    }
}
