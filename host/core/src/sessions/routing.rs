//! Selects the session and the task for each inbound message.

use std::sync::Arc;

use super::commands::ChatCommand;
use crate::{
    contract::{ChannelName, Message},
    model::{SessionId, Task, derive_title},
    store::{SessionSelector, SessionTarget},
};

type SessionFunction = dyn Fn(&ChannelName, &Message) -> SessionId + Send + Sync;

/// The assignment of chats to sessions.
#[derive(Clone, Default)]
pub(crate) enum SessionRouting {
    /// Each chat owns its sessions, and manages them with commands.
    #[default]
    PerChat,
    /// The function names the session of each message. Session commands are ordinary input.
    Shared(Arc<SessionFunction>),
}

impl SessionRouting {
    pub fn is_per_chat(&self) -> bool {
        matches!(self, Self::PerChat)
    }

    pub fn route_message(&self, channel: &ChannelName, message: &Message) -> (SessionTarget, Task) {
        if let Self::Shared(select_session) = self {
            return (SessionTarget::Shared(select_session(channel, message)), Task::Chat);
        }
        let (selector, title, task) = match message.command.as_ref().and_then(ChatCommand::parse) {
            Some(command) => command.into_route(),
            None => (SessionSelector::Attached, derive_title(&message.text), Task::Chat),
        };
        (SessionTarget::Chat { conversation_id: message.conversation_id.clone(), selector, title }, task)
    }
}
