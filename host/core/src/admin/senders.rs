//! Admits and revokes senders while the host runs.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::error::AdminError;
use crate::{
    channels::{Admitter, ChannelHandle},
    contract::{Capability, ChannelName},
    listener::Listener,
    model::{PairingCode, SenderFilter, SenderInfo, SenderRecord, SenderState},
};

/// The operator's controls over a listener's stored senders. Each change is in effect when its call returns.
#[derive(Clone)]
pub struct SenderManager(Arc<Admitter>);

/// The result of [`SenderManager::revoke_sender`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Revocation {
    /// True if the channel's `allow_from` still admits the sender.
    pub in_allow_from: bool,
}

impl SenderManager {
    /// Creates a manager for the channels of `listener`.
    pub fn new(listener: &Listener) -> Self {
        Self(listener.components.supervisor.admitter.clone())
    }

    /// Lists the stored senders, the most recent first. A denied sender who is now in `allow_from` is omitted.
    pub async fn list_senders(&self, filter: SenderFilter) -> Result<Vec<SenderRecord>, AdminError> {
        self.0.registry.senders.flush_denied().await?;
        let mut records = self.0.store.list_senders(filter).await?;
        records.retain(|SenderRecord { sender, state, .. }| {
            *state != SenderState::Denied || !self.is_in_allow_from(&sender.channel, &sender.id)
        });
        Ok(records)
    }

    /// Admits a sender on a running channel.
    pub async fn allow_sender(&self, channel: ChannelName, id: &str) -> Result<SenderRecord, AdminError> {
        let instance = self.get_channel(&channel)?.instance();
        let sender = SenderInfo::from_id(channel, &instance.connector_name, id)
            .map_err(|error| AdminError::Invalid(error.to_string()))?;
        // The record of a recent denial supplies the name.
        self.0.registry.senders.flush_denied().await?;
        let record = self.0.store.allow_sender(sender).await?;
        self.apply_change(&record.sender.channel).await?;
        Ok(record)
    }

    /// Deletes a stored admission. The sender's queued input then fails, and its pending approvals are withdrawn.
    pub async fn revoke_sender(&self, channel: ChannelName, id: &str) -> Result<Revocation, AdminError> {
        let in_allow_from = self.is_in_allow_from(&channel, id);
        if !self.0.store.revoke_sender(&channel, id).await? {
            return Err(if in_allow_from {
                AdminError::Invalid("the sender is admitted by `allow_from`; change that setting instead".into())
            } else {
                AdminError::NoSuchSender
            });
        }
        self.apply_change(&channel).await?;
        Ok(Revocation { in_allow_from })
    }

    /// Creates a code that is valid for [`DEFAULT_PAIRING_LIFETIME`](crate::DEFAULT_PAIRING_LIFETIME).
    pub async fn issue_pairing_code(&self, channel: ChannelName) -> Result<PairingCode, AdminError> {
        let handle = self.get_channel(&channel)?;
        if !handle.supports(Capability::Commands) {
            return Err(AdminError::Invalid(format!(
                "channel `{channel}` cannot receive `/pair`, since its connector lacks the `commands` capability"
            )));
        }
        // The link is known only once the channel is open.
        handle.wait_until_open().await;
        Ok(self.0.pairing.issue_code(&handle.instance()).await?)
    }

    fn get_channel(&self, name: &ChannelName) -> Result<Arc<ChannelHandle>, AdminError> {
        let handle = self.0.registry.get(name.as_str()).filter(|handle| !handle.is_local);
        handle.ok_or_else(|| AdminError::NoSuchChannel(name.clone()))
    }

    fn is_in_allow_from(&self, channel: &ChannelName, id: &str) -> bool {
        self.0.registry.get(channel.as_str()).is_some_and(|handle| handle.policy().allow_from.allows(id))
    }

    async fn apply_change(&self, channel: &ChannelName) -> Result<(), AdminError> {
        self.0.registry.senders.refresh_admitted().await?;
        self.0.events.publish_channel_change(channel);
        Ok(())
    }
}
