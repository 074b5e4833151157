//! The record of sends and actions.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    blob::BlobRef,
    ids::{ItemId, RunId, SendId},
};
use crate::contract::{ChannelName, Outbound, Outcome};

/// One attempt at a send or an action. Print its text through [`Escaped`](crate::Escaped).
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SendRecord {
    /// The record's id.
    pub id: SendId,
    /// The inbox item whose run made the attempt.
    pub item: Option<ItemId>,
    /// That run.
    pub run_id: RunId,
    /// The channel.
    pub channel: ChannelName,
    /// The conversation; empty for an action that names none.
    pub destination: String,
    /// The action's name; empty for a message.
    pub action: String,
    /// The message's text, or the action's arguments.
    pub text: String,
    /// The time of the record, which precedes the request.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub started_at: SystemTime,
    /// `None` while the attempt is in flight, and permanently if the host crashed during it.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub settled_at: Option<SystemTime>,
    /// [`Outcome::Unknown`] until the attempt is settled.
    pub outcome: Outcome,
    /// The platform's ids for the parts that were delivered.
    pub message_ids: Vec<String>,
    /// The error message, or empty.
    pub error: String,
}

/// Selects the sends to list.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SendFilter {
    /// Only sends of this inbox item's runs.
    pub item: Option<ItemId>,
    /// Only sends with this outcome.
    pub outcome: Option<Outcome>,
    /// Only sends through this channel.
    pub channel: Option<ChannelName>,
    /// Only sends with a smaller id, for paging.
    pub before: Option<SendId>,
    /// The maximum number to return; 50 by default.
    pub limit: u32,
}

impl Default for SendFilter {
    fn default() -> Self {
        Self { item: None, outcome: None, channel: None, before: None, limit: 50 }
    }
}

/// A send or an action to record before its request is written.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are those of `SendRecord`")]
pub struct NewSend {
    pub run_id: RunId,
    pub channel: ChannelName,
    pub destination: String,
    pub action: String,
    pub text: String,
}

/// The outcome of a recorded send.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are those of `SendRecord`")]
pub struct SendResult {
    pub id: SendId,
    pub outcome: Outcome,
    pub message_ids: Vec<String>,
    pub error: String,
}

/// A message, or the rest of one, that provably did not arrive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UndeliveredMessage {
    /// The channel to send it through.
    pub channel: ChannelName,
    /// The message. Its files have no bytes.
    pub message: Outbound,
    /// The content of each of its files, in order.
    pub files: Vec<BlobRef>,
}
