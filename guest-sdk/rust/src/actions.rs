//! Argument types of the common actions, for [`Action::arguments`](crate::Action::arguments).

use serde::Deserialize;

use crate::Format;

/// The arguments of `edit_message`.
#[derive(Clone, Debug, Deserialize)]
pub struct Edit {
    /// The conversation id.
    pub destination: String,
    /// The id of the message to edit.
    pub message_id: String,
    /// The replacement text.
    pub text: String,
    /// The format of `text`. Defaults to plain.
    #[serde(default)]
    pub format: Format,
}

/// The arguments of `delete_message`.
#[derive(Clone, Debug, Deserialize)]
pub struct Delete {
    /// The conversation id.
    pub destination: String,
    /// The id of the message to delete.
    pub message_id: String,
}

/// The arguments of `react`.
#[derive(Clone, Debug, Deserialize)]
pub struct React {
    /// The conversation id.
    pub destination: String,
    /// The id of the message to react to.
    pub message_id: String,
    /// The emoji, in the platform's notation.
    pub emoji: String,
}
