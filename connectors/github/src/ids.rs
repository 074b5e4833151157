//! The identifiers of issues and comments, and their API paths.

use std::fmt;

use chanbox_guest::{Error, Result, http::segment};

/// A reference to an issue or a pull request, in the format `owner/repo#number`.
pub struct IssueRef<'a> {
    owner: &'a str,
    repo: &'a str,
    number: u64,
}

/// Issue comments and review comments have separate id spaces. Each id is formatted as the fragment of its URL.
#[derive(Clone, Copy)]
pub enum CommentId {
    Issue(u64),
    Review(u64),
}

const ISSUE_COMMENT: &str = "issuecomment-";
const REVIEW_COMMENT: &str = "discussion_r";

impl<'a> IssueRef<'a> {
    pub fn parse(destination: &'a str) -> Result<Self> {
        let parse_components = || {
            let (repository, number) = destination.split_once('#')?;
            let (owner, repo) = repository.split_once('/')?;
            Some(Self { owner, repo, number: number.parse().ok()? })
        };
        parse_components().ok_or_else(|| {
            Error::failed(format!("`destination` must have the format owner/repo#number, not {destination:?}"))
        })
    }

    /// The issues API also serves pull requests.
    pub fn issue_path(&self, suffix: &str) -> String {
        format!("{}/issues/{}{suffix}", self.repository_path(), self.number)
    }

    pub fn pull_request_path(&self) -> String {
        format!("{}/pulls/{}", self.repository_path(), self.number)
    }

    pub fn review_comments_path(&self) -> String {
        self.pull_request_path() + "/comments"
    }

    pub fn reviews_path(&self) -> String {
        self.pull_request_path() + "/reviews"
    }

    pub fn replies_path(&self, thread: u64) -> String {
        format!("{}/{thread}/replies", self.review_comments_path())
    }

    pub fn comment_path(&self, id: CommentId) -> String {
        match id {
            CommentId::Issue(id) => format!("{}/issues/comments/{id}", self.repository_path()),
            CommentId::Review(id) => format!("{}/pulls/comments/{id}", self.repository_path()),
        }
    }

    fn repository_path(&self) -> String {
        format!("/repos/{}/{}", segment(self.owner), segment(self.repo))
    }
}

impl CommentId {
    pub fn parse(text: &str) -> Result<Self> {
        let parse_number = |prefix| text.strip_prefix(prefix)?.parse().ok();
        let id =
            parse_number(ISSUE_COMMENT).map(Self::Issue).or_else(|| parse_number(REVIEW_COMMENT).map(Self::Review));
        id.ok_or_else(|| Error::failed(format!("`message_id` must be a comment id, not {text:?}")))
    }
}

impl fmt::Display for CommentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Issue(id) => write!(f, "{ISSUE_COMMENT}{id}"),
            Self::Review(id) => write!(f, "{REVIEW_COMMENT}{id}"),
        }
    }
}
