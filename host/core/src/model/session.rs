//! Sessions, and the changes that an operator makes to them.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{chat::Chat, ids::SessionId};
use crate::util::{Escaped, is_displayable};

const MAX_TITLE_CHARS: usize = 100;

/// The parties whose input a session holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionKind {
    /// One chat, which owns it, and the operator.
    Chat,
    /// Any number of chats, because a listener named it as their session.
    Shared,
    /// Only the operator.
    Operator,
}

/// One conversation with the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Session {
    /// The id, which never changes.
    pub id: SessionId,
    /// The parties whose input it holds.
    pub kind: SessionKind,
    /// One line of untrusted text, which may be empty.
    pub title: String,
    /// The only chat that it can receive from or send to. Once set, it never changes.
    pub owner: Option<Chat>,
    /// True if its owner's next message is routed to it.
    pub attached: bool,
    /// The chat that may adopt it.
    pub offered_to: Option<Chat>,
    /// True if it is in the trash.
    pub trashed: bool,
    /// The time of its creation.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub created_at: SystemTime,
    /// The time at which input was last routed to it.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub active_at: SystemTime,
    /// The number of its queued inputs.
    pub queued: u32,
    /// True if one of its inputs is running.
    pub running: bool,
}

/// Returns the first line of `text`, truncated to the length of a title.
pub(crate) fn derive_title(text: &str) -> String {
    let line = text.trim_start().lines().next().unwrap_or_default();
    line.trim_end().chars().filter(|character| is_displayable(*character)).take(MAX_TITLE_CHARS).collect()
}

/// Selects the sessions to list.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SessionFilter {
    /// Lists the sessions in the trash instead of the others.
    pub trashed: bool,
    /// The number of sessions to skip, for paging.
    pub offset: u32,
    /// The maximum number to return; 50 by default.
    pub limit: u32,
}

impl Default for SessionFilter {
    fn default() -> Self {
        Self { trashed: false, offset: 0, limit: 50 }
    }
}

/// An operator's change to a session.
#[derive(Clone, Debug)]
pub enum SessionChange {
    /// Sets the title.
    Rename(String),
    /// Lets this chat adopt the session. `None` withdraws the offer.
    Offer(Option<Chat>),
    /// Routes the owner's next message to a new session.
    Detach,
    /// Detaches the session, deletes its staged uploads, and blocks access to it.
    Trash,
    /// Takes the session out of the trash.
    Restore,
    /// Erases the session with its transcript, deliveries, files, inbox items and their sends.
    Delete,
}

/// The state of a session does not allow an operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SessionError {
    /// No session has that id.
    #[error("session not found")]
    NotFound,
    /// The session is in the trash.
    #[error("the session is in the trash; restore it first")]
    Trashed,
    /// Only a session in the trash can be restored or deleted.
    #[error("the session is not in the trash")]
    NotInTrash,
    /// The session has input that is queued or running.
    #[error("the session has input that is queued or running; wait for it, or stop the run and discard the rest")]
    Busy,
    /// Only a session without an owner can be offered.
    #[error("the session is already owned by {}/{}", .0.channel, Escaped::new(&.0.conversation_id))]
    Owned(Chat),
}

impl SessionChange {
    /// Checks the precondition, which a backend evaluates in the transaction that applies the change.
    pub fn check_precondition(&self, session: &Session) -> Result<(), SessionError> {
        match (self, &session.owner) {
            (Self::Restore | Self::Delete, _) if !session.trashed => Err(SessionError::NotInTrash),
            (Self::Rename(_) | Self::Offer(_) | Self::Detach | Self::Trash, _) if session.trashed => {
                Err(SessionError::Trashed)
            }
            (Self::Offer(_), Some(owner)) => Err(SessionError::Owned(owner.clone())),
            (Self::Trash | Self::Delete, _) if session.running || session.queued > 0 => Err(SessionError::Busy),
            _ => Ok(()),
        }
    }
}
