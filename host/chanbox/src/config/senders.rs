//! Combines a channel's allowlists with the senders that the database admits.

use chanbox_core::{Capability, ChannelName, SenderRecord, SenderState};
use chanbox_sandbox::Connector;

use super::{Config, ConfigError};

impl Config {
    /// Reads a channel's approved connector, without compiling it or reading a secret.
    pub fn read_channel_connector(&self, name: &ChannelName) -> Result<Connector, ConfigError> {
        let connector = self.get_channel_config(name)?.read_approved_connector(self.directory());
        connector.map_err(|error| ConfigError::from_channel_error(name, error))
    }

    /// Returns the instruction for admitting a first sender, if an enabled channel would deny every message.
    pub fn suggest_first_admission(&self, name: &ChannelName, records: &[SenderRecord]) -> Option<String> {
        let settings = self.channels.get(name)?;
        if !settings.enabled || !settings.policy().has_empty_allowlists() {
            return None;
        }
        let connector = self.read_channel_connector(name).ok()?;
        let manifest = connector.manifest();
        let is_admitted = |SenderRecord { sender, state, .. }: &SenderRecord| {
            *state != SenderState::Denied && sender.channel == *name && sender.connector == manifest.name
        };
        // Without its verification secret, a webhook connector can only send.
        let can_receive = manifest.capabilities.contains(&Capability::Receive)
            && manifest.webhook.as_ref().is_none_or(|verification| settings.config.contains_key(verification.secret()));
        if !can_receive || records.iter().any(is_admitted) {
            return None;
        }
        Some(if manifest.capabilities.contains(&Capability::Commands) {
            format!("run `chanbox pair {name}`, and send the code to the bot")
        } else {
            format!("find the sender id with `chanbox senders list`, and run `chanbox senders allow {name} ID`")
        })
    }
}
