//! The chat commands that manage a chat's sessions, and their replies.

use crate::{
    contract::Command,
    model::{Session, SessionId, Task, derive_title},
    store::SessionSelector,
};

/// The number of sessions that `/sessions` lists.
pub(crate) const MAX_LISTED_SESSIONS: u32 = 20;

pub(crate) const COMPACTED_REPLY: &str = "The context was compacted.";
pub(crate) const NOT_COMPACTED_REPLY: &str = "The context could not be compacted, and is as it was.";

/// The same reply for a session that is another chat's, not offered, trashed or missing, so that it reveals nothing.
const UNAVAILABLE_REPLY: &str = "That session is not available here. /sessions lists those that are.";

/// A command that never reaches the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ChatCommand {
    /// `/new [title]`
    New(String),
    /// `/sessions`
    List,
    /// `/session`
    Show,
    /// `/session ID-OR-TITLE`
    Switch(String),
    /// `/compact`
    Compact,
}

impl ChatCommand {
    /// Returns `None` for any other command, such as Telegram's `/start`, which is input for the agent.
    pub fn parse(Command { name, arguments }: &Command) -> Option<Self> {
        Some(match (name.as_str(), derive_title(arguments)) {
            ("new", title) => Self::New(title),
            ("sessions", _) => Self::List,
            ("session", name) if name.is_empty() => Self::Show,
            ("session", name) => Self::Switch(name),
            ("compact", _) => Self::Compact,
            _ => return None,
        })
    }

    /// Returns the session that the command selects, the title to give it, and the task that replies.
    pub fn into_route(self) -> (SessionSelector, String, Task) {
        match self {
            Self::New(title) => {
                let id = SessionId::generate();
                let reply = format!("New session: {}", format_label(&id, &title));
                (SessionSelector::New(id), title, Task::Answer(reply))
            }
            Self::Switch(name) => {
                let fallback = Task::Answer(UNAVAILABLE_REPLY.into());
                (SessionSelector::Named { name, fallback }, String::new(), Task::ShowSession)
            }
            Self::Show => (SessionSelector::Attached, String::new(), Task::ShowSession),
            Self::List => (SessionSelector::Attached, String::new(), Task::ListSessions),
            Self::Compact => (SessionSelector::Attached, String::new(), Task::Compact),
        }
    }
}

pub(crate) fn format_session(session: &Session) -> String {
    format!("Session: {}", format_label(&session.id, &session.title))
}

pub(crate) fn format_session_list(sessions: &[Session]) -> String {
    let mut reply = String::from("Send /session with an id or a title to switch.");
    for session in sessions {
        let suffix = match session {
            Session { attached: true, .. } => " (current)",
            Session { owner: None, .. } => " (offered to this chat)",
            _ => "",
        };
        reply.extend(["\n", &format_label(&session.id, &session.title), suffix]);
    }
    reply
}

fn format_label(id: &SessionId, title: &str) -> String {
    format!("{id} {title}").trim_end().to_owned()
}
