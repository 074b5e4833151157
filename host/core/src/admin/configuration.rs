//! The channels' saved settings, as an interface or the agent reads and changes them.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::AdminError;
use crate::{
    channels::ChannelPolicy,
    contract::{Channel, ChannelName},
    model::ChannelStatus,
    util::{JsonObject, Secret},
};

/// Persists the channels' settings, and builds channels from them. The host makes one change at a time.
#[async_trait]
pub trait Configurator: Send + Sync {
    /// Returns the saved settings. The host fills in each `status`.
    async fn get_configuration(&self) -> Result<Configuration, AdminError>;

    /// Fails as [`save_change`](Self::save_change) would, or if the channel's code cannot be loaded. It changes
    /// nothing, and may be slow, so the host runs it before each save and concurrently with other changes.
    async fn check_change(
        &self,
        name: &ChannelName,
        change: &ChannelChange,
        source: ChangeSource,
    ) -> Result<(), AdminError>;

    /// Adds or changes a channel, if it can then be built.
    async fn save_change(
        &self,
        name: &ChannelName,
        change: &ChannelChange,
        source: ChangeSource,
    ) -> Result<ChannelReplacement, AdminError>;

    /// Deletes a channel's settings.
    async fn remove_channel(&self, name: &ChannelName, revision: &str) -> Result<ChannelReplacement, AdminError>;

    /// Builds every channel whose saved settings were changed externally, and those in `restart_names`. It builds none
    /// if a change is invalid.
    async fn reload_channels(&self, restart_names: &[ChannelName]) -> Result<Vec<ChannelReplacement>, AdminError>;
}

/// The requester of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeSource {
    /// The operator, through an interface.
    Operator,
    /// The model, which must not grant a connector file or choose where requests go.
    Agent,
}

/// The channel that is to run under a name.
pub struct ChannelReplacement {
    /// The name.
    pub name: ChannelName,
    /// The channel, or `None` if it is disabled or removed.
    pub channel: Option<(Arc<dyn Channel>, ChannelPolicy)>,
}

/// Every channel, and the connectors that new ones can use. It contains no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Configuration {
    /// The version that a change must be based on. It differs after any change, and after a restart.
    pub revision: String,
    /// Sorted by name.
    pub channels: Vec<ChannelDescription>,
    /// The bundled connectors.
    pub connectors: Vec<ConnectorInfo>,
}

/// One channel's settings and status.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ChannelDescription {
    /// Its name.
    pub name: ChannelName,
    /// True if it is configured to run.
    pub enabled: bool,
    /// The senders that it admits.
    pub allow_from: Vec<String>,
    /// See [`ChannelPolicy::allow_chats`].
    pub allow_chats: Vec<String>,
    /// See [`ChannelPolicy::notices`].
    pub notices: bool,
    /// See [`ChannelPolicy::failure_notices`].
    pub failure_notices: bool,
    /// See [`ChannelPolicy::auto_reply`].
    pub auto_reply: bool,
    /// See [`ChannelPolicy::chat_approvals`].
    pub chat_approvals: bool,
    /// The config fields that are not secret.
    pub config: JsonObject,
    /// The names of the secret fields that have a value.
    pub secrets: Vec<String>,
    /// Its connector, unless that cannot be read or is not the approved file.
    pub connector: Option<ConnectorInfo>,
    /// The reason that `connector` is absent.
    pub problem: Option<String>,
    /// Its status, if it is running.
    pub status: Option<ChannelStatus>,
}

/// A connector's identity and requested permissions. Its author wrote the text.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ConnectorInfo {
    /// A bundled name, or the path of a file.
    pub source: String,
    /// Its own name.
    pub name: String,
    /// Its own version.
    pub version: String,
    /// Its purpose.
    pub description: String,
    /// The digest of its file.
    pub sha256: String,
    /// A JSON Schema for its config, in which `writeOnly` marks secrets.
    pub config_schema: JsonObject,
    /// The config fields that set the origins of its requests.
    pub origin_fields: Vec<String>,
    /// An array of `{group, name, summary, details, warnings}`.
    pub permissions: Value,
}

/// A change to one channel. An omitted field is unchanged.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChannelChange {
    /// The [`Configuration::revision`] that it is based on.
    pub revision: String,
    /// A bundled name, or the path of a file. A new channel needs one.
    pub connector: Option<String>,
    /// The digest of that file.
    pub sha256: Option<String>,
    /// The names of the flags of that file that the operator accepts.
    #[serde(default)]
    pub accept: Vec<String>,
    /// Enables or disables the channel.
    pub enabled: Option<bool>,
    /// The senders to admit. A new channel admits nobody.
    pub allow_from: Option<Vec<String>>,
    /// See [`ChannelPolicy::allow_chats`].
    pub allow_chats: Option<Vec<String>>,
    /// See [`ChannelPolicy::notices`].
    pub notices: Option<bool>,
    /// See [`ChannelPolicy::failure_notices`].
    pub failure_notices: Option<bool>,
    /// See [`ChannelPolicy::auto_reply`].
    pub auto_reply: Option<bool>,
    /// See [`ChannelPolicy::chat_approvals`].
    pub chat_approvals: Option<bool>,
    /// Replaces all the config fields that are not secret.
    pub config: Option<JsonObject>,
    /// New values for secret fields. An empty one clears its field.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub secrets: BTreeMap<String, Secret>,
}
