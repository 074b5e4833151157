//! The status that a host publishes for other processes.

use std::{collections::BTreeMap, fmt, time::SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::usage::TokenUsage;
use crate::contract::{ChannelName, Health};

/// The supervision state of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChannelState {
    /// Connecting.
    Opening,
    /// Open, and receiving events by `listen` or by webhook.
    Listening,
    /// Open for sending, with no more events to receive.
    Ready,
    /// `open` or `listen` failed, and will be retried.
    Retrying,
    /// Stopped by a fatal error until the operator restarts it. Its queued input is kept.
    Parked,
    /// Closed.
    Stopped,
}

impl ChannelState {
    /// Returns true if the channel is open and its last call to `listen` has not failed.
    pub fn is_up(self) -> bool {
        matches!(self, Self::Listening | Self::Ready)
    }
}

impl fmt::Display for ChannelState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The status of one channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChannelStatus {
    /// The channel's name.
    pub name: ChannelName,
    /// Its supervision state.
    pub state: ChannelState,
    /// The time of its last stored batch or of the last data from its source, whichever is later.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub last_progress: Option<SystemTime>,
    /// Its latest error. Safe to print.
    pub last_error: Option<String>,
    /// The time of that error.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub last_error_at: Option<SystemTime>,
    /// The number of retries of `open` and `listen` since it was added.
    pub restarts: u64,
    /// The URL at which this host receives its webhooks, once the webhook server is bound.
    pub webhook_url: Option<String>,
    /// See [`Channel::pairing_url`](crate::Channel::pairing_url). It is untrusted.
    pub pairing_url: Option<String>,
    /// The number of senders that the store admits, in addition to those of `allow_from`.
    #[serde(default)]
    pub admitted_senders: usize,
    /// The diagnostics that it reports.
    pub health: Health,
}

/// The number of inbox items in each state that may need attention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[expect(missing_docs, reason = "each field counts the `ItemState` of its name")]
pub struct InboxCounts {
    pub queued: u64,
    pub running: u64,
    pub unanswered: u64,
    pub failed: u64,
    pub interrupted: u64,
    pub quarantined: u64,
}

/// The persistent problems of a running host. The messages are safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostConditions {
    /// Failures that keep input from being stored or answered, by component: `model`, `database`, `admission` or
    /// `webhooks`.
    pub problems: BTreeMap<String, String>,
    /// Messages from [`Run::set_condition`](crate::Run::set_condition), by key.
    pub agent_conditions: BTreeMap<String, String>,
}

/// The status of a host.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct HostStatus {
    /// True if a host is using the database. Otherwise `channels` and `conditions` are the last host's.
    pub running: bool,
    /// Sorted by name, and up to a second old.
    pub channels: Vec<ChannelStatus>,
    /// The state of the inbox.
    pub counts: InboxCounts,
    /// The number of sends and actions with an unknown outcome, including those in flight.
    pub unknown_sends: u64,
    /// The total over all finished runs and compactions. Pruning and deleting sessions do not reduce it.
    pub usage: TokenUsage,
    /// Up to a second old.
    #[serde(flatten)]
    pub conditions: HostConditions,
}
