//! One `[channels.NAME]` table.

use std::{collections::BTreeMap, fmt, path::Path};

use bytesize::ByteSize;
use chanbox_core::{ChannelPolicy, DEFAULT_DISK_QUOTA, JsonObject};
use chanbox_sandbox::{Digest, Grant, Limits};
use serde::{Deserialize, Deserializer, de};

use super::{ChannelConfigError, ConnectorSource, SecretSource};

/// The settings of one channel.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ChannelConfig {
    /// A bundled name, or the path of a `.wasm` file.
    pub connector: ConnectorSource,
    /// The digest of the file that the operator approved.
    #[serde(default, deserialize_with = "deserialize_digest")]
    pub sha256: Option<Digest>,
    /// The allowlist of sender ids. `"*"` allows every sender.
    #[serde(deserialize_with = "super::sender_ids::deserialize")]
    pub allow_from: Vec<String>,
    /// The ids of the conversations in which every sender is admitted.
    #[serde(default, deserialize_with = "super::sender_ids::deserialize_chat_ids")]
    pub allow_chats: Vec<String>,
    /// The connector's settings, with a [`SecretSource`] for each secret.
    #[serde(default)]
    pub config: JsonObject,
    /// Overrides of the manifest's origins, from origin to replacement URL.
    #[serde(default)]
    pub origins: BTreeMap<String, String>,
    /// Enables progress notices in the chat.
    #[serde(default)]
    pub notices: bool,
    /// Tells a chat, once, when its input was not answered.
    #[serde(default = "default_enabled")]
    pub failure_notices: bool,
    /// Shows a reply as a draft while the agent writes it.
    #[serde(default = "default_enabled")]
    pub stream: bool,
    /// Under `serve`, allows a chat's session to reply to that chat without approval.
    #[serde(default)]
    pub auto_reply: bool,
    /// Under `serve`, allows a chat to decide the approvals of its own sessions.
    #[serde(default)]
    pub chat_approvals: bool,
    /// The disk space that the channel's items, and their transcript rows and files, may occupy.
    #[serde(default = "default_disk_quota")]
    pub disk_quota: ByteSize,
    /// If false, the host does not start the channel.
    #[serde(default = "default_enabled")]
    pub enabled: bool,
    /// The connector's resource limits.
    #[serde(default)]
    pub limits: Limits,
}

impl ChannelConfig {
    /// Returns the policy that the listener applies to this channel.
    pub fn policy(&self) -> ChannelPolicy {
        let Self { notices, failure_notices, auto_reply, chat_approvals, .. } = *self;
        ChannelPolicy {
            allow_from: self.allow_from.iter().collect(),
            allow_chats: self.allow_chats.iter().cloned().collect(),
            notices,
            failure_notices,
            auto_reply,
            chat_approvals,
            disk_quota: self.disk_quota.as_u64(),
            stream: self.stream,
        }
    }

    /// Builds the grant, reading each `env` and `file` reference as a secret. The sandbox rejects a secret in a field
    /// that the connector can read.
    pub fn build_grant(&self, directory: &Path) -> Result<Grant, ChannelConfigError> {
        let mut grant = Grant { origins: self.origins.clone(), limits: self.limits.clone(), ..Grant::default() };
        for (field, value) in &self.config {
            if let Some(source) = SecretSource::parse_reference(value) {
                let secret = source
                    .read(directory)
                    .map_err(|cause| ChannelConfigError::Secret { field: field.clone(), cause })?;
                grant.secrets.insert(field.clone(), secret);
            } else {
                grant.config.insert(field.clone(), value.clone());
            }
        }
        Ok(grant)
    }

    pub(crate) fn list_secret_references(&self) -> impl Iterator<Item = SecretSource> {
        self.config.values().filter_map(SecretSource::parse_reference)
    }
}

/// Omits `config`, which may contain inline secrets.
impl fmt::Debug for ChannelConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChannelConfig").field("connector", &self.connector).finish_non_exhaustive()
    }
}

fn default_disk_quota() -> ByteSize {
    ByteSize(DEFAULT_DISK_QUOTA)
}

fn default_enabled() -> bool {
    true
}

fn deserialize_digest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Digest>, D::Error> {
    String::deserialize(deserializer)?.parse().map(Some).map_err(de::Error::custom)
}
