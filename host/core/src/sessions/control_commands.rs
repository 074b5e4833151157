//! The chat commands that bypass the inbox under every routing, and their replies.

use crate::contract::Message;

/// The note of an inbox item that `/stop` ended.
pub(crate) const STOPPED_NOTE: &str = "its chat sent /stop";

const SESSION_COMMAND_HELP: &str = "\
/new [title] - start a new session
/sessions - list this chat's sessions
/session [id or title] - show the current session, or switch to another
/compact - replace the context with a summary
";

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum ControlCommand {
    /// `/stop`
    Stop,
    /// `/help`
    Help,
    /// `/pair CODE`
    Pair(String),
}

impl ControlCommand {
    /// Parses the command of `message`. A pairing code is removed from the message, so that it cannot be stored.
    ///
    /// A forward loses its command, so it cannot act as a session command either.
    pub fn extract(message: &mut Message) -> Option<Self> {
        // A forward is another person's words.
        if message.forwarded_from().is_some() {
            message.command = None;
        }
        let command = message.command.as_mut()?;
        match command.name.as_str() {
            "stop" => Some(Self::Stop),
            "help" => Some(Self::Help),
            "pair" => {
                message.text = "/pair".into();
                message.metadata.clear();
                Some(Self::Pair(std::mem::take(&mut command.arguments)))
            }
            _ => None,
        }
    }
}

pub(crate) fn format_stop_reply(has_stopped_input: bool) -> String {
    if has_stopped_input { "Stopped." } else { "Nothing is running for this chat." }.into()
}

pub(crate) fn format_help(has_session_commands: bool) -> String {
    format!(
        "/stop - cancel the reply in progress\n{}/pair CODE - gain access with a code from the bot's operator\n\
         /help - show this list",
        if has_session_commands { SESSION_COMMAND_HELP } else { "" }
    )
}

/// A sender who is not admitted gets this reply only in a conversation of `allow_chats`.
pub(crate) fn format_pair_reply(is_admitted: bool) -> String {
    if is_admitted {
        "You are paired with this bot. Send a message, or /help for the commands."
    } else {
        "That code is invalid or has expired, or you have made too many attempts."
    }
    .into()
}
