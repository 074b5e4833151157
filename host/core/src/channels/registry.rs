//! The channels of a listener, and a summary of their states.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, OnceLock},
};

use parking_lot::RwLock;
use tokio::sync::watch;

use super::{handle::ChannelHandle, instance::ChannelInstance, senders::SenderDirectory};
use crate::{
    contract::{ChannelError, ChannelName},
    events::EventBus,
    model::{ChannelState, ChannelStatus},
};

/// The channel whose error stopped a listener.
#[derive(Clone, Debug)]
pub(crate) struct ChannelFailure {
    pub channel: ChannelName,
    pub error: ChannelError,
}

/// The channel states that scheduling and backpressure depend on.
#[derive(Default)]
pub(crate) struct Availability {
    /// The channels whose input may run.
    pub open: Arc<HashSet<ChannelName>>,
    /// The channels that may still receive input.
    pub sources: HashSet<ChannelName>,
}

pub(crate) struct ChannelRegistry {
    handles: RwLock<BTreeMap<ChannelName, Arc<ChannelHandle>>>,
    availability: watch::Sender<Availability>,
    events: Arc<EventBus>,
    pub senders: Arc<SenderDirectory>,
    pub failure: OnceLock<ChannelFailure>,
    /// The part of each webhook URL before the channel's name.
    pub webhook_url_prefix: OnceLock<String>,
}

impl ChannelRegistry {
    pub fn new(events: Arc<EventBus>, senders: SenderDirectory) -> Self {
        Self {
            handles: RwLock::default(),
            availability: watch::Sender::default(),
            events,
            senders: Arc::new(senders),
            failure: OnceLock::new(),
            webhook_url_prefix: OnceLock::new(),
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<ChannelHandle>> {
        self.handles.read().get(name).cloned()
    }

    /// Returns every channel, sorted by name.
    pub fn list_handles(&self) -> Vec<Arc<ChannelHandle>> {
        self.handles.read().values().cloned().collect()
    }

    /// Returns the current instance of every channel but the built-in one, which has no status to report.
    pub fn list_remote_instances(&self) -> Vec<Arc<ChannelInstance>> {
        self.handles.read().values().filter(|handle| !handle.is_local).map(|handle| handle.instance()).collect()
    }

    pub fn list_statuses(&self) -> Vec<ChannelStatus> {
        self.list_remote_instances().iter().map(|instance| self.get_status(instance)).collect()
    }

    pub fn get_status(&self, instance: &ChannelInstance) -> ChannelStatus {
        ChannelStatus {
            webhook_url: self.get_webhook_url(instance),
            admitted_senders: self.senders.count_admitted(&instance.binding.name, &instance.connector_name),
            ..instance.get_status()
        }
    }

    pub fn get_webhook_url(&self, instance: &ChannelInstance) -> Option<String> {
        let prefix = self.webhook_url_prefix.get()?;
        instance.binding.descriptor.receives_webhooks.then(|| format!("{prefix}{}", instance.binding.name))
    }

    pub fn watch_availability(&self) -> watch::Receiver<Availability> {
        self.availability.subscribe()
    }

    /// Returns true if there is more than one channel, apart from the built-in one.
    pub fn has_multiple_channels(&self) -> bool {
        self.handles.read().values().filter(|handle| !handle.is_local).nth(1).is_some()
    }

    pub fn count_sources(&self) -> usize {
        self.availability.borrow().sources.len()
    }

    /// Stops an instance's intake and claims after a fatal error, whose message must be safe to print.
    pub fn park(&self, handle: &ChannelHandle, instance: &ChannelInstance, call: &str, error: ChannelError) {
        if instance.state() == ChannelState::Parked {
            return;
        }
        tracing::error!(channel = %handle.name, call, %error, "the channel is parked until it is restarted");
        instance.record_error(error);
        instance.set_state(ChannelState::Parked);
        instance.parked.cancel();
        self.publish_state(handle);
    }

    /// Makes the error of a parked channel, if there is one, the listener's failure.
    pub fn fail_if_any_parked(&self) {
        for handle in self.list_handles() {
            if let Some(error) = handle.instance().get_fatal_error() {
                let _ = self.failure.set(ChannelFailure { channel: handle.name.clone(), error });
            }
        }
    }

    pub(super) fn insert(&self, handle: Arc<ChannelHandle>) {
        self.handles.write().insert(handle.name.clone(), handle.clone());
        self.publish_state(&handle);
    }

    pub(super) fn remove(&self, name: &ChannelName) {
        self.handles.write().remove(name);
    }

    /// Propagates the state of the handle's current instance.
    pub(super) fn publish_state(&self, handle: &ChannelHandle) {
        self.availability.send_modify(|availability| {
            let instance = handle.instance();
            let is_running = !handle.stop.is_cancelled();
            let is_source =
                matches!(instance.state(), ChannelState::Opening | ChannelState::Listening | ChannelState::Retrying);
            set_membership(Arc::make_mut(&mut availability.open), &handle.name, is_running && instance.is_open());
            set_membership(&mut availability.sources, &handle.name, is_running && is_source);
        });
        handle.instance.send_modify(|_| {});
        self.events.publish_channel_change(&handle.name);
    }
}

fn set_membership(set: &mut HashSet<ChannelName>, name: &ChannelName, is_member: bool) {
    if is_member {
        set.insert(name.clone());
    } else {
        set.remove(name);
    }
}
