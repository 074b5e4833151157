use std::{collections::BTreeSet, time::Duration};

use serde::{Deserialize, Serialize};

use super::{ContentCapabilities, DraftLimits};
use crate::util::JsonObject;

/// A channel's declared capabilities.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Descriptor {
    /// A line for the model and the operator.
    pub description: String,
    /// The calls that it supports.
    pub capabilities: BTreeSet<Capability>,
    /// The content that it supports, if declared.
    pub content: Option<ContentCapabilities>,
    /// The actions available through `channel_action`.
    pub actions: Vec<ActionSpec>,
    /// Events come through [`webhook`](super::Channel::webhook) instead of `listen`.
    pub receives_webhooks: bool,
    /// With `receives_webhooks`, `listen` also runs, to recover the events whose webhooks were never delivered.
    pub recovers_missed_events: bool,
    /// The renewal interval of the typing indicator; `None` if it needs no renewal.
    pub activity_interval: Option<Duration>,
    /// The rate limits of [`Capability::Drafts`].
    pub draft_limits: DraftLimits,
}

impl Descriptor {
    /// Returns true if the channel declares `capability`.
    pub fn supports(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

/// A feature that a channel may support.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Capability {
    /// Receives events, by `listen` or by webhook.
    Receive,
    /// Sends text.
    SendText,
    /// Sends files.
    SendFiles,
    /// Shows Markdown in the platform's own formatting.
    Markdown,
    /// Downloads inbound attachments.
    FetchAttachment,
    /// Shows typing.
    Typing,
    /// Shows execution events.
    Notices,
    /// Marks messages that are commands for the host.
    Commands,
    /// Shows approval prompts and reports the decisions.
    Approvals,
    /// Shows the start of a reply while the agent writes it.
    Drafts,
}

/// A platform's own operation, such as editing a message.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActionSpec {
    /// The name that the model uses.
    pub name: String,
    /// A description for the model.
    pub description: String,
    /// A JSON Schema for its arguments.
    pub parameters: JsonObject,
    /// The argument that names the conversation which it acts on. Without one, it is not bound to any.
    pub destination_argument: Option<String>,
}
