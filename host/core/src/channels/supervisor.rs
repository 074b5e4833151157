//! Adds, replaces and removes channels, each of which has a task of its own.

use std::sync::Arc;

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    admission::Admitter, handle::ChannelHandle, instance::ChannelInstance, policy::ChannelPolicy,
    registry::ChannelRegistry, task::ChannelTask,
};
use crate::{
    contract::Channel,
    dispatch::{BindError, Dispatcher, LocalDelivery, OnConflict},
    util::{BackoffConfig, Shutdown},
};

/// A channel could not be added or replaced.
#[derive(Clone, Debug)]
pub(crate) enum StartError {
    Bind(BindError),
    Stopped,
}

pub(crate) struct Supervisor {
    pub admitter: Arc<Admitter>,
    pub dispatcher: Dispatcher,
    pub shutdown: Shutdown,
    pub backoff: BackoffConfig,
    /// Stops the listener when an `open` or `listen` fails, instead of retrying or parking the channel.
    pub stop_on_failure: bool,
    /// Take a token before checking `shutdown.stop`.
    pub tasks: TaskTracker,
}

impl Supervisor {
    pub fn registry(&self) -> &Arc<ChannelRegistry> {
        &self.admitter.registry
    }

    /// Adds a channel to the dispatcher and the registry, without opening it.
    pub fn register_channel(
        &self,
        channel: Arc<dyn Channel>,
        local: Option<Arc<dyn LocalDelivery>>,
        policy: ChannelPolicy,
    ) -> Result<Arc<ChannelHandle>, BindError> {
        let is_local = local.is_some();
        let binding = self.dispatcher.bind_channel(channel, local, OnConflict::Fail)?;
        let senders = self.registry().senders.clone();
        let handle = Arc::new(ChannelHandle::new(binding, policy, senders, is_local, self.shutdown.stop.child_token()));
        self.registry().insert(handle.clone());
        Ok(handle)
    }

    pub fn start_channel(self: &Arc<Self>, handle: Arc<ChannelHandle>) {
        let instance = handle.instance();
        self.spawn_task(handle, instance, None);
    }

    pub fn add_channel(self: &Arc<Self>, channel: Arc<dyn Channel>, policy: ChannelPolicy) -> Result<(), StartError> {
        let _token = self.tasks.token();
        if self.shutdown.stop.is_cancelled() {
            return Err(StartError::Stopped);
        }
        self.start_channel(self.register_channel(channel, None, policy).map_err(StartError::Bind)?);
        Ok(())
    }

    /// Applies the policy and switches to the new instance immediately. Runs in progress continue on the new one.
    pub async fn replace_channel(
        self: &Arc<Self>,
        channel: Arc<dyn Channel>,
        policy: ChannelPolicy,
    ) -> Result<(), StartError> {
        let Some(handle) = self.registry().get(channel.name().as_str()) else {
            return self.add_channel(channel, policy);
        };
        let token = self.tasks.token();
        if handle.stop.is_cancelled() {
            drop(token);
            self.shutdown.stop.run_until_cancelled(handle.closed.cancelled()).await;
            return self.add_channel(channel, policy);
        }
        let binding = self.dispatcher.bind_channel(channel, None, OnConflict::Replace).map_err(StartError::Bind)?;
        let instance = ChannelInstance::new(binding, &handle.stop);
        handle.set_policy(policy);
        let previous = handle.instance.send_replace(instance.clone());
        previous.retired.cancel();
        self.registry().publish_state(&handle);
        self.spawn_task(handle, instance, Some(previous));
        Ok(())
    }

    /// Ends a channel's intake and claims. The returned token fires once its runs have ended and it is closed.
    pub fn begin_removal(&self, name: &str) -> Option<CancellationToken> {
        let handle = self.registry().get(name)?;
        handle.stop.cancel();
        self.registry().publish_state(&handle);
        Some(handle.closed.clone())
    }

    fn spawn_task(
        self: &Arc<Self>,
        handle: Arc<ChannelHandle>,
        instance: Arc<ChannelInstance>,
        previous: Option<Arc<ChannelInstance>>,
    ) {
        let task = ChannelTask::new(self.clone(), handle, instance);
        self.tasks.spawn_on(task.run(previous), &self.shutdown.runtime);
    }
}
