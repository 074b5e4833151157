//! Writes the host's status to the store, for other processes to read.

use std::collections::BTreeMap;

use super::handle::Components;
use crate::{
    contract::ChannelName,
    model::{ChannelStatus, HostConditions},
    store::{StatusUpdate, StoreError},
};

#[derive(Default)]
pub(super) struct StatusPublisher {
    /// The stored status, if that is known.
    published: Option<(BTreeMap<ChannelName, ChannelStatus>, HostConditions)>,
}

impl StatusPublisher {
    /// Writes only what has changed, so that an idle host does not touch the disk.
    pub async fn publish(&mut self, components: &Components) -> Result<(), StoreError> {
        let statuses = components.services.registry.list_statuses();
        let channels: BTreeMap<_, _> = statuses.into_iter().map(|status| (status.name.clone(), status)).collect();
        let conditions = components.get_conditions();
        let previous = self.published.take().filter(|(previous, _)| previous.keys().eq(channels.keys()));
        let has_changed =
            |status: &&ChannelStatus| previous.as_ref().is_none_or(|(previous, _)| previous[&status.name] != **status);
        let update = StatusUpdate {
            channels: channels.values().filter(has_changed).cloned().collect(),
            is_complete: previous.is_none(),
            conditions: conditions.clone(),
        };
        if !update.channels.is_empty() || previous.is_none_or(|(_, previous)| previous != conditions) {
            components.services.store.publish_status(update).await?;
        }
        self.published = Some((channels, conditions));
        Ok(())
    }
}
