//! Deliveries to the host's own interfaces, stored next to the transcript and anchored to the tool call that made them.

mod channel;
mod prepared;
mod tui;
mod web;

pub use self::{
    channel::LocalChannel,
    prepared::{DeliveryOutcome, DeliveryProgress, PreparedDelivery},
};
#[cfg(test)]
mod tests;

use tokio::sync::broadcast;

use crate::{
    contract::{ChannelError, ChannelName, File, Outbound, SendCapabilities},
    dispatch::Invocation,
    model::{DeliveryHistory, DeliveryNotice},
    store::{Store, StoreError},
};

/// The number of notices that a subscriber may lag by.
const NOTICE_BUFFER_SIZE: usize = 256;

/// The record of local deliveries. Clones share their subscribers.
#[derive(Clone)]
pub struct Journal {
    store: Store,
    notices: broadcast::Sender<DeliveryNotice>,
}

impl Journal {
    /// Opens the journal in `store`.
    pub fn new(store: Store) -> Self {
        Self { store, notices: broadcast::Sender::new(NOTICE_BUFFER_SIZE) }
    }

    /// Announces each delivery once it is stored. A subscriber that lags misses notices, never delays a delivery,
    /// and can catch up from [`history`](Self::history).
    pub fn subscribe(&self) -> broadcast::Receiver<DeliveryNotice> {
        self.notices.subscribe()
    }

    /// Checks the caller's authority and all of the message, and gives it a new id. Nothing is written yet.
    ///
    /// Only a `channel_send` call that is still in progress may deliver, and only to its own session.
    pub fn prepare(
        &self,
        invocation: &Invocation,
        channel: &ChannelName,
        message: &Outbound,
        capabilities: &SendCapabilities,
    ) -> Result<PreparedDelivery, ChannelError> {
        PreparedDelivery::new(self.clone(), invocation, channel, message, capabilities)
    }

    /// Lists a session's deliveries, without the bytes of their files.
    pub async fn history(&self, session: &str) -> Result<DeliveryHistory, StoreError> {
        self.store.list_deliveries(&session.into()).await
    }

    /// Returns one delivered file, if `session` may read it.
    pub async fn read_asset(&self, session: &str, delivery_id: &str, asset_id: &str) -> Result<File, StoreError> {
        self.store.read_asset(&session.into(), delivery_id, asset_id).await
    }
}
