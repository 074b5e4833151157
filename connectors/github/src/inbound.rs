//! Converts webhook payloads and recovered posts to inbound messages.

use std::hash::Hasher;

use chanbox_guest::{Command, Context, Message, MessageMetadata, Result, log};
use fnv::FnvHasher;
use serde_json::json;

use crate::{
    GitHub,
    ids::CommentId,
    mention::has_mention,
    payload::{self, Event, EventSummary, Post, User},
    quote, recovery, threads,
};

/// The type of object that an event refers to.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    /// The issue or pull request itself.
    Issue,
    Comment,
    ReviewComment,
    Review,
}

/// The change that an event reports.
#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    Created,
    /// A missed post that has changed since its creation. The API does not name the editor, who can be any user with
    /// write access, so the text must not be presented as the author's.
    CreatedThenChanged,
    Edited,
    /// The bot was assigned, or its review was requested.
    Assigned,
    StateChanged,
}

/// An event from a webhook or from recovery.
pub struct PostEvent<'a> {
    pub kind: EventKind,
    /// The webhook's `action`, which only `Assigned` and `StateChanged` use.
    pub action: &'a str,
    pub repository: &'a str,
    pub sender: &'a User,
    pub issue: &'a Post,
    pub is_pull_request: bool,
    pub subject: Subject,
    pub post: &'a Post,
}

impl GitHub {
    /// Returns `None` for an event that must not start a run. Reads only `body`, because the headers are not signed.
    pub fn parse_webhook(&self, body: &[u8], bot: &User) -> Result<Option<Message>> {
        let json = payload::extract_json(body)?;
        let summary: EventSummary = serde_json::from_str(&json)?;
        let has_issue = summary.issue.is_some() || summary.pull_request.is_some();
        if summary.zen.is_some() {
            log::info("received GitHub's ping event: the webhook's URL and secret are correct");
        }
        if let Some(repository) = &summary.repository
            && (has_issue || summary.zen.is_some())
        {
            recovery::record_repository(&repository.full_name)?;
        }
        if !has_issue || summary.sender.is_none() {
            return Ok(None);
        }
        let event: Event = serde_json::from_str(&json)?;
        let issue = event
            .pull_request
            .as_ref()
            .or(event.issue.as_ref())
            .context("the payload has no `issue` or `pull_request`")?;
        let (subject, post) = match (&event.comment, &event.review) {
            (Some(comment), _) if event.pull_request.is_some() => (Subject::ReviewComment, comment),
            (Some(comment), _) => (Subject::Comment, comment),
            (None, Some(review)) => (Subject::Review, review),
            (None, None) => (Subject::Issue, issue),
        };
        let Some(kind) = classify_event(&event, post, bot) else { return Ok(None) };
        let event = PostEvent {
            kind,
            action: &event.action,
            repository: &event.repository.full_name,
            sender: &event.sender,
            issue,
            is_pull_request: event.pull_request.is_some() || issue.pull_request.is_some(),
            subject,
            post,
        };
        self.convert_event(&event, bot)
    }

    /// Returns `None` for an event that must not start a run.
    pub fn convert_event(&self, event: &PostEvent<'_>, bot: &User) -> Result<Option<Message>> {
        let &PostEvent { kind, sender, issue, subject, post, .. } = event;
        let is_mentioned = [&post.title, &post.body].into_iter().flatten().any(|text| has_mention(text, &bot.login));
        if sender.id == bot.id {
            // The connector escapes the mentions that it sends, so a human wrote this one with the bot's account.
            if is_mentioned && kind == EventKind::Created {
                log::warn("ignored a mention by the token's own account; use a dedicated account for the bot");
            }
            return Ok(None);
        }
        let number = issue.number.context("the issue or pull request has no `number`")?;
        let issue_ref = format!("{}#{number}", event.repository);
        if sender.kind == "Bot" && !self.allow_bots {
            return Ok(None);
        }
        let is_reply_to_bot =
            || post.in_reply_to_id.is_some_and(|thread| threads::has_bot_replied(&issue_ref, thread, bot));
        let is_addressed = match kind {
            EventKind::Assigned => true,
            EventKind::StateChanged => false,
            _ => is_mentioned || issue.is_authored_by(bot) || is_reply_to_bot(),
        };
        let is_comment = matches!(subject, Subject::Comment | Subject::ReviewComment);
        let command = if is_comment && kind == EventKind::Created { parse_command(post, bot) } else { None };
        if self.mentions_only && !is_addressed && command.as_ref().is_none_or(|command| command.name != "pair") {
            return Ok(None);
        }
        let Some(full_text) = format_text(event) else { return Ok(None) };

        let post_id = event.format_post_id();
        let sent_at = post.parse_update_time().or_else(|| issue.parse_update_time());
        let id = match kind {
            EventKind::Created | EventKind::CreatedThenChanged => post_id.clone(),
            _ => build_revision_id(&post_id, sent_at, &full_text),
        };
        // `allow_from` applies to the sender, so another user's text is only ever quoted.
        let (text, quote) = match (kind, subject) {
            (EventKind::Assigned, _) => (format_action(event), Some(quote::quote_post(issue, issue))),
            (EventKind::CreatedThenChanged, _) => (
                "[posted the quoted text while you were offline; another user may have edited it since]".to_owned(),
                Some(quote::quote_post(post, issue)),
            ),
            (_, Subject::Issue) => (full_text, None),
            (_, Subject::ReviewComment) => (full_text, Some(quote::quote_review_thread(post, issue, &issue_ref))),
            (_, Subject::Comment | Subject::Review) => (full_text, Some(quote::quote_post(issue, issue))),
        };
        let metadata =
            MessageMetadata { quote, is_edit: kind == EventKind::Edited, is_addressed, ..Default::default() };
        if metadata.is_edit {
            recovery::record_edit(&post_id)?;
        }
        let thread = (subject == Subject::ReviewComment).then(|| post.in_reply_to_id.unwrap_or(post.id));
        Ok(Some(Message {
            id,
            conversation_id: issue_ref,
            conversation_type: event.get_conversation_type().to_owned(),
            thread_id: thread.map(|id| id.to_string()).unwrap_or_default(),
            reply_to: if is_comment { post_id } else { String::new() },
            sender_id: sender.id.to_string(),
            sender_username: sender.login.clone(),
            sent_at,
            event_type: match kind {
                EventKind::Created | EventKind::CreatedThenChanged => String::new(),
                EventKind::Edited => "edited_message".to_owned(),
                EventKind::Assigned | EventKind::StateChanged => event.action.to_owned(),
            },
            text,
            command,
            metadata: metadata.to_json_with(json!({ "title": issue.title, "url": post.html_url })),
            ..Message::default()
        }))
    }
}

impl PostEvent<'_> {
    /// Returns the deduplication key of the post's creation, which is the same for a webhook and for recovery.
    pub fn format_post_id(&self) -> String {
        match self.subject {
            Subject::Issue => format!("{}-{}", self.get_conversation_type(), self.post.id),
            Subject::Comment => CommentId::Issue(self.post.id).to_string(),
            Subject::ReviewComment => CommentId::Review(self.post.id).to_string(),
            Subject::Review => format!("pullrequestreview-{}", self.post.id),
        }
    }

    fn get_conversation_type(&self) -> &'static str {
        if self.is_pull_request { "pull_request" } else { "issue" }
    }
}

fn classify_event(event: &Event, post: &Post, bot: &User) -> Option<EventKind> {
    let is_bot = |user: &Option<User>| user.as_ref().is_some_and(|user| user.id == bot.id);
    let is_text_changed = event.changes.as_ref().is_some_and(|changes| changes.title.or(changes.body).is_some());
    match &*event.action {
        // The sender must be the author: transferring another user's issue emits `opened`, and a maintainer's edit of
        // it emits `edited`.
        "opened" | "created" | "submitted" if post.is_authored_by(&event.sender) => Some(EventKind::Created),
        "edited" if is_text_changed && post.is_authored_by(&event.sender) => Some(EventKind::Edited),
        "assigned" if is_bot(&event.assignee) => Some(EventKind::Assigned),
        "review_requested" if is_bot(&event.requested_reviewer) => Some(EventKind::Assigned),
        "closed" | "reopened" | "ready_for_review" => Some(EventKind::StateChanged),
        _ => None,
    }
}

/// Parses a command that follows a mention of the bot. Without the mention it could be for another bot, so only `pair`
/// is accepted.
fn parse_command(comment: &Post, bot: &User) -> Option<Command> {
    let body = comment.get_body()?.trim();
    match body.strip_prefix('@').and_then(|rest| rest.split_once(char::is_whitespace)) {
        Some((login, rest)) if login.eq_ignore_ascii_case(&bot.login) => Command::parse(rest.trim_start(), '/'),
        _ => Command::parse(body, '/').filter(|command| command.name == "pair"),
    }
}

fn format_action(event: &PostEvent<'_>) -> String {
    format!("[{}]", event.action.replace('_', " "))
}

/// Formats the event with its post's text. Stored deduplication keys contain a hash of this, so it must not change.
fn format_text(event: &PostEvent<'_>) -> Option<String> {
    let post = event.post;
    let body = post.get_body();
    let prefix = match (event.kind, event.subject) {
        (EventKind::StateChanged, _) => return Some(format_action(event)),
        (EventKind::Assigned, _) => Some(format_action(event)),
        (_, Subject::Review) => match post.state.as_deref().unwrap_or_default().to_lowercase().replace('_', " ") {
            // GitHub wraps each standalone review comment in a review with an empty body.
            state if state == "commented" && body.is_none() => return None,
            state => Some(format!("[review: {state}]")),
        },
        (_, Subject::ReviewComment) => post.path.as_ref().map(|path| match post.line {
            Some(line) => format!("[{path}:{line}]"),
            None => format!("[{path}]"),
        }),
        (_, Subject::Issue | Subject::Comment) => None,
    };
    Some([prefix.as_deref(), post.title.as_deref(), body].into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

/// Builds the id of an event that can recur for one post, even within the same second.
fn build_revision_id(post_id: &str, timestamp: Option<u64>, text: &str) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    format!("{post_id}-{}-{:x}", timestamp.unwrap_or_default(), hasher.finish())
}
