//! The senders that the store admits beside `allow_from`, and those that a host has denied.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{contract::ChannelName, util::MAX_ID_BYTES};

/// A sender on one channel. Print its text through [`Escaped`](crate::Escaped).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SenderInfo {
    /// The channel.
    pub channel: ChannelName,
    /// The channel's [connector name](crate::Channel::connector_name). Another connector's ids name other people.
    pub connector: String,
    /// The sender id.
    pub id: String,
    /// The display name, or empty.
    pub name: String,
    /// The conversation of the last denied message or of the pairing, or empty.
    pub conversation_id: String,
}

/// The text cannot be the id of one sender.
#[derive(Debug, thiserror::Error)]
#[error("a sender id must have 1 to {MAX_ID_BYTES} bytes, no comma and no surrounding whitespace, and must not be `*`")]
pub struct InvalidSenderId;

impl SenderInfo {
    /// Describes a sender by an `id` that an operator entered.
    pub fn from_id(channel: ChannelName, connector: &str, id: &str) -> Result<Self, InvalidSenderId> {
        if !(1..=MAX_ID_BYTES).contains(&id.len()) || id.trim() != id || id.contains(',') || id == "*" {
            return Err(InvalidSenderId);
        }
        Ok(Self {
            channel,
            connector: connector.into(),
            id: id.into(),
            name: String::new(),
            conversation_id: String::new(),
        })
    }
}

/// The reason that a sender is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SenderState {
    /// A message from the sender was denied.
    Denied,
    /// The operator admitted the sender.
    Allowed,
    /// The sender redeemed a pairing code.
    Paired,
}

/// A stored sender. It contains no message text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SenderRecord {
    /// The sender.
    #[serde(flatten)]
    pub sender: SenderInfo,
    /// The reason for the record.
    pub state: SenderState,
    /// The time of the admission, or of the last denied message.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub updated_at: SystemTime,
}

/// Selects the senders to list.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SenderFilter {
    /// Only senders on this channel.
    pub channel: Option<ChannelName>,
    /// Only admitted senders if true, and only denied ones if false.
    pub admitted: Option<bool>,
}
