//! The public handle to a running host.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use tokio_util::sync::DropGuard;
use tracing::Instrument;

use super::{builder::ListenerBuilder, error::ListenError};
use crate::{
    agent::{Agent, AgentError},
    channels::{ChannelFailure, ChannelPolicy, Supervisor, WebhookError, receive_webhook},
    contract::{Channel, Verdict, WebhookRequest},
    dispatch::{CallContext, ChannelMetrics, Dispatcher},
    model::{ChannelStatus, HostConditions, SessionId},
    run::{Claim, RunServices, RunTranscript, SendRecorder},
    scheduler::{Claimant, Scheduler},
    store::{Store, StoreError},
    util::Conditions,
};

/// The parts of a running listener.
pub(crate) struct Components {
    pub services: Arc<RunServices>,
    pub supervisor: Arc<Supervisor>,
    pub scheduler: Arc<Scheduler>,
    pub problems: Conditions,
    /// Set if the host lost its lease.
    pub store_failure: OnceLock<StoreError>,
}

impl Components {
    pub fn get_conditions(&self) -> HostConditions {
        HostConditions { problems: self.problems.to_map(), agent_conditions: self.services.agent_conditions.to_map() }
    }
}

/// A running host: its channels, its inbox, and the runs that drain it. Clones share one.
///
/// [`run`](Self::run) passes the input to an agent. To do the work elsewhere, loop over [`claim`](Self::claim).
///
/// # Stopping
///
/// - [`stop`](Self::stop) ends intake, and lets runs finish within the shutdown timeout before it cancels them.
/// - [`cancel`](Self::cancel) skips that timeout. A notice in flight is joined, a send in flight is settled, typing
///   stops, and the channels are closed last. Input is requeued if its run had no side effect, and is otherwise
///   marked as interrupted. [`closed`](Self::closed) resolves once no task of the listener remains.
/// - Dropping the future of `run`, or the last handle, is `cancel` without the wait. If the runtime ends first, the
///   result is as after a crash: channels are not closed, sends in flight are unknown, and the next listener recovers
///   the running input.
#[derive(Clone)]
pub struct Listener {
    pub(crate) components: Arc<Components>,
    _cancel_on_drop: Option<Arc<DropGuard>>,
}

impl Listener {
    /// Configures a listener. It adds its channels to `dispatcher`, and removes each as it closes it.
    pub fn builder(store: Store, dispatcher: Dispatcher) -> ListenerBuilder {
        ListenerBuilder::new(store, dispatcher)
    }

    pub(super) fn new(components: Arc<Components>) -> Self {
        let cancel_on_drop = components.services.shutdown.cancel.clone().drop_guard();
        Self { components, _cancel_on_drop: Some(Arc::new(cancel_on_drop)) }
    }

    pub(super) fn without_ownership(components: Arc<Components>) -> Self {
        Self { components, _cancel_on_drop: None }
    }

    /// Runs `agent` on each input, one at a time within a session, until the listener has stopped and closed.
    ///
    /// Dropping the future [cancels](Self::cancel) the listener.
    pub async fn run(&self, agent: Arc<dyn Agent>) -> Result<(), ListenError> {
        let Components { services, scheduler, .. } = &*self.components;
        let _cancel_on_drop = services.shutdown.cancel.clone().drop_guard();
        agent.secrets().into_iter().for_each(|secret| services.dispatcher.register_secret(secret));
        if let Some(max_runs) = agent.max_concurrent_runs() {
            scheduler.set_agent_limit(max_runs);
        }
        let claimant = Claimant::Worker { uses_only_host_tools: agent.uses_only_host_tools() };
        while let Some(leases) = scheduler.claim_items(claimant).await {
            for lease in leases {
                // A run that has had its approval may have taken the slot since the claim.
                if services.shutdown.stop.run_until_cancelled(lease.acquire_run_permit()).await.is_none() {
                    break;
                }
                if let Some(claim) = Claim::from_lease(services, lease, Some(&agent)) {
                    let span = tracing::info_span!("run", item = claim.item().0);
                    services.shutdown.spawn(claim.run_agent(agent.clone()).instrument(span));
                }
            }
        }
        self.closed().await
    }

    /// Waits for the next input whose session is idle and whose channel is open. Channels are served round-robin.
    ///
    /// The host handles chat commands and resends itself while this is awaited. `None` means that the listener is
    /// stopping, which it does by itself once every source has ended and the queue is empty. This method is cancel safe.
    pub async fn claim(&self) -> Option<Claim> {
        loop {
            let lease = self.components.scheduler.claim_items(Claimant::External).await?.pop()?;
            if let Some(claim) = Claim::from_lease(&self.components.services, lease, None) {
                return Some(claim);
            }
        }
    }

    /// Starts handling chat commands and resends in the background, so that they do not wait for a call to
    /// [`claim`](Self::claim). That continues until the listener stops.
    pub fn spawn_host_tasks(&self) {
        let services = self.components.services.clone();
        let scheduler = self.components.scheduler.clone();
        self.components.services.shutdown.spawn(async move {
            while let Some(leases) = scheduler.claim_items(Claimant::HostTasks).await {
                for lease in leases {
                    // `from_lease` spawns a host task, and returns a claim only for an agent's input.
                    let _ = Claim::from_lease(&services, lease, None);
                }
            }
        });
    }

    /// Compacts a session's context with `agent`, between that session's runs.
    pub async fn compact(&self, session: &SessionId, agent: &dyn Agent) -> Result<(), AgentError> {
        let Components { services, scheduler, .. } = &*self.components;
        let _token = services.shutdown.runs.token();
        let locking = scheduler.session_locks.lock(session);
        let _guard = services.shutdown.stop.run_until_cancelled(locking).await.ok_or(AgentError::Cancelled)?;
        let transcript =
            RunTranscript::for_compaction(services, session, &services.store.get_session_state(session).await?);
        let result = transcript.run_compaction(agent).await;
        if let Some(usage) = transcript.get_usage() {
            services.store.record_usage(session, usage).await?;
        }
        result
    }

    /// Passes one webhook request to a channel for verification and parsing, and commits its entries. `Ok` means that they are on disk.
    ///
    /// It never waits for capacity: past the inbox limit, entries go to the channel's overflow. While the channel is
    /// not open or the listener is stopping, the verified request itself is stored, with no verdicts, and is admitted
    /// when the channel next opens.
    pub async fn webhook(&self, channel: &str, request: WebhookRequest) -> Result<Vec<Verdict>, WebhookError> {
        receive_webhook(&self.components.supervisor.admitter, channel, request).await
    }

    /// Returns true if a channel receives webhooks.
    pub fn has_webhook_channel(&self) -> bool {
        let instances = self.components.services.registry.list_remote_instances();
        instances.iter().any(|instance| instance.binding.descriptor.receives_webhooks)
    }

    /// Waits until the listener has a channel that receives webhooks.
    pub async fn wait_for_webhook_channel(&self) {
        let mut availability = self.components.services.registry.watch_availability();
        while !self.has_webhook_channel() {
            let _ = availability.changed().await;
        }
    }

    /// Adds each webhook channel's URL, which is `prefix` and its name, to its status and to the log. It never returns.
    pub async fn publish_webhook_urls(&self, prefix: String) -> ! {
        let registry = &self.components.services.registry;
        let _ = registry.webhook_url_prefix.set(prefix);
        let mut availability = registry.watch_availability();
        let mut logged_channels = HashSet::new();
        loop {
            for instance in registry.list_remote_instances() {
                let channel = &instance.binding.name;
                if let Some(url) = registry.get_webhook_url(&instance)
                    && logged_channels.insert(channel.clone())
                {
                    tracing::info!(%channel, %url, "the channel receives webhooks");
                }
            }
            let _ = availability.changed().await;
        }
    }

    /// Sets or clears an entry of [`HostConditions::problems`], for a background task. `cause` must be safe to print.
    pub fn set_problem(&self, component: &str, cause: Option<String>) {
        match cause {
            Some(cause) => self.components.problems.set(component, cause),
            None => self.components.problems.clear(component),
        }
    }

    /// Adds a channel and starts to open it. Input that was queued under its name then runs.
    pub fn add_channel(&self, channel: Arc<dyn Channel>, policy: ChannelPolicy) -> Result<(), ListenError> {
        Ok(self.components.supervisor.add_channel(channel, policy)?)
    }

    /// Stops a channel's intake, waits for the runs that it started, and closes it. Its queued input is kept.
    ///
    /// Returns false if there was no such channel. A run that removes its own channel deadlocks.
    pub async fn remove_channel(&self, name: &str) -> bool {
        let Some(closed) = self.components.supervisor.begin_removal(name) else { return false };
        closed.cancelled().await;
        true
    }

    /// Adds a channel, or replaces the one with its name without waiting for any run.
    ///
    /// The policy applies immediately, also to queued input and pending approvals. Runs continue on the new channel.
    pub async fn replace_channel(&self, channel: Arc<dyn Channel>, policy: ChannelPolicy) -> Result<(), ListenError> {
        Ok(self.components.supervisor.replace_channel(channel, policy).await?)
    }

    /// Returns the current status of each channel, sorted by name.
    pub fn list_channels(&self) -> Vec<ChannelStatus> {
        self.components.services.registry.list_statuses()
    }

    /// Like [`list_channels`](Self::list_channels), with each channel's metrics.
    pub fn list_channel_metrics(&self) -> Vec<(ChannelStatus, Arc<ChannelMetrics>)> {
        let registry = &self.components.services.registry;
        let instances = registry.list_remote_instances();
        instances.iter().map(|instance| (registry.get_status(instance), instance.binding.metrics.clone())).collect()
    }

    /// Returns the current problems of the model and the store, and the agent's conditions.
    pub fn get_conditions(&self) -> HostConditions {
        self.components.get_conditions()
    }

    /// The store that it writes to.
    pub fn store(&self) -> &Store {
        &self.components.services.store
    }

    /// The dispatcher that holds its channels.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.components.services.dispatcher
    }

    /// Returns a context for sends that belong to no run. It records them, and is cancelled with the listener.
    pub fn call_context(&self) -> CallContext {
        let services = &self.components.services;
        let recorder = Arc::new(SendRecorder::without_claim(services.clone()));
        CallContext {
            cancel: services.shutdown.cancel.child_token(),
            recorder: Some(recorder),
            ..CallContext::default()
        }
    }

    /// Begins a graceful shutdown.
    pub fn stop(&self) {
        self.components.services.shutdown.stop.cancel();
    }

    /// Begins a shutdown that cancels the runs immediately.
    pub fn cancel(&self) {
        self.components.services.shutdown.cancel.cancel();
    }

    /// Waits until the listener has stopped and closed its channels, which it does once every claim is finished or
    /// dropped. An error gives the failure that stopped it.
    pub async fn closed(&self) -> Result<(), ListenError> {
        let Components { services, store_failure, .. } = &*self.components;
        services.shutdown.closed.cancelled().await;
        if let Some(error) = store_failure.get() {
            return Err(error.clone().into());
        }
        match services.registry.failure.get().cloned() {
            Some(ChannelFailure { channel, error }) => Err(ListenError::Channel { channel, error }),
            None => Ok(()),
        }
    }
}
