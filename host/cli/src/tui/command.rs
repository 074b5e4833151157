//! Parses the operator's slash commands.

use anyhow::{Context, Result};
use chanbox::{ItemChange, ItemId};

pub const HELP_TEXT: &str = "\
Enter              Send, or queue behind the active run
Alt-Enter, Ctrl-J  Insert a line break
Esc                Close this overlay, or cancel the run
PgUp, PgDn         Scroll; with no draft, also Up, Down, Home and End
Ctrl-O             Expand or collapse tool cards
Ctrl-Y, Ctrl-N     Allow or deny the pending tool call
Ctrl-L             Redraw the screen
Ctrl-C             Clear the draft; if it is empty, quit

/new [TITLE]       Create a session
/sessions          Switch sessions
/compact           Replace the context with a summary
/retry [ITEM]      Run an unanswered, failed or interrupted item again
/resend [ITEM]     Resend an item's undelivered messages
/discard [ITEM]    Discard an unfinished item
/log               Show the log
/help              Show this help
/quit              Stop the host and exit";

#[derive(Debug, PartialEq)]
pub enum Command<'a> {
    /// Input for the agent, including any unrecognized command.
    Message(&'a str),
    New(&'a str),
    Sessions,
    Compact,
    ChangeItem(ItemChange, Option<ItemId>),
    Log,
    Help,
    Quit,
}

impl<'a> Command<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (name, argument) = text.split_once(' ').unwrap_or((text, ""));
        Ok(match (name, argument.trim()) {
            _ if text.contains('\n') => Self::Message(text),
            ("/new", title) => Self::New(title),
            ("/sessions", "") => Self::Sessions,
            ("/compact", "") => Self::Compact,
            ("/retry", number) => Self::ChangeItem(ItemChange::Retry, parse_item_id(number)?),
            ("/resend", number) => Self::ChangeItem(ItemChange::Resend, parse_item_id(number)?),
            ("/discard", number) => Self::ChangeItem(ItemChange::Discard, parse_item_id(number)?),
            ("/log", "") => Self::Log,
            ("/help", "") => Self::Help,
            ("/quit", "") => Self::Quit,
            _ => Self::Message(text),
        })
    }
}

fn parse_item_id(number: &str) -> Result<Option<ItemId>> {
    if number.is_empty() {
        return Ok(None);
    }
    let id = number.trim_start_matches('#').parse().ok();
    id.map(Some).with_context(|| format!("expected an item number or no argument, found `{number}`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_single_line_command_is_parsed_as_a_command() {
        assert_eq!(Command::parse("/retry #12 ").unwrap(), Command::ChangeItem(ItemChange::Retry, Some(ItemId(12))));
        assert!(Command::parse("/discard all").is_err());
        for text in ["/etc/hosts", "/new plan\nof two lines", " /quit", "/log in fails"] {
            assert_eq!(Command::parse(text).unwrap(), Command::Message(text));
        }
    }
}
