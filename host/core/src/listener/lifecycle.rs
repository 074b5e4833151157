//! A listener's periodic work, and the order of its shutdown.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{handle::Components, status_publisher::StatusPublisher};
use crate::{agent::Registration, run::send_due_notices, scheduler::HostLease, store::StoreError, util::Shutdown};

/// The interval of lease renewal, status updates, sender synchronization and failure notices.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The interval at which expired uploads are deleted, and an idle host drops its cached contexts.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
const MAX_PRUNE_INTERVAL: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy)]
pub(super) struct MaintenanceConfig {
    pub shutdown_timeout: Duration,
    pub outage_notice_delay: Duration,
    pub retention: Option<Duration>,
}

pub(super) struct Lifecycle {
    components: Arc<Components>,
    config: MaintenanceConfig,
    background_tasks: TaskTracker,
    /// Fires once the channels are closed.
    background_stop: CancellationToken,
    lease: HostLease,
    _tool_registration: Registration,
}

impl Lifecycle {
    pub fn new(components: Arc<Components>, config: MaintenanceConfig, lease: HostLease, tools: Registration) -> Self {
        Self {
            components,
            config,
            background_tasks: TaskTracker::new(),
            background_stop: CancellationToken::new(),
            lease,
            _tool_registration: tools,
        }
    }

    pub fn spawn_background_task(&self, create_task: impl FnOnce(CancellationToken) -> BoxFuture<'static, ()>) {
        self.background_tasks.spawn(create_task(self.background_stop.child_token()));
    }

    pub fn spawn(self) {
        let services = self.components.services.clone();
        let closed = services.shutdown.closed.clone().drop_guard();
        let store_events = services.store.subscribe();
        let stop_events = services.store.subscribe();
        // A notice needs its channel, so a shutdown waits for this task as it does for a run.
        services.shutdown.spawn(send_failure_notices(self.components.clone(), self.config.outage_notice_delay));
        tokio::spawn(async move {
            tokio::select! {
                () = self.wait_and_shut_down() => {}
                never = self.send_heartbeats() => never,
                never = self.clean_up_periodically() => never,
                never = self.prune_periodically() => never,
                never = services.approvals.relay_decisions(store_events) => never,
                never = self.components.scheduler.stop_signals.relay_requests(&services.store, self.lease.id, stop_events) => never,
            }
            let _ = services.registry.senders.flush_denied().await;
            let _ = StatusPublisher::default().publish(&self.components).await;
            // The lease and the tools are released before anyone sees the listener as closed.
            drop((self, services));
            drop(closed);
        });
    }

    async fn wait_and_shut_down(&self) {
        let Components { services, supervisor, .. } = &*self.components;
        let Shutdown { stop, cancel, runs, .. } = &services.shutdown;
        stop.cancelled().await;
        runs.close();
        if tokio::time::timeout(self.config.shutdown_timeout, runs.wait()).await.is_err() {
            tracing::warn!("the shutdown timeout expired; cancelling the remaining runs");
        }
        cancel.cancel();
        runs.wait().await;
        supervisor.tasks.close();
        supervisor.tasks.wait().await;
        self.background_stop.cancel();
        self.background_tasks.close();
        self.background_tasks.wait().await;
    }

    async fn send_heartbeats(&self) -> ! {
        let services = &self.components.services;
        let mut publisher = StatusPublisher::default();
        loop {
            match services.store.renew_lease(self.lease.id).await.and(publisher.publish(&self.components).await) {
                Ok(()) => {}
                Err(error @ StoreError::LeaseLost) => {
                    let _ = self.components.store_failure.set(error);
                    services.shutdown.cancel.cancel();
                }
                // The first write that matters meets the same failure, and reports it.
                Err(error) => tracing::debug!(%error, "could not renew the lease or publish the status"),
            }
            let senders = &services.registry.senders;
            if let Err(error) = senders.refresh_admitted().await.and(senders.flush_denied().await) {
                tracing::debug!(%error, "could not synchronize the stored senders");
            }
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    async fn clean_up_periodically(&self) -> ! {
        let Components { services, scheduler, .. } = &*self.components;
        loop {
            if let Err(error) = services.store.expire_uploads().await {
                tracing::warn!(%error, "expired uploads were not deleted");
            }
            tokio::time::sleep(CLEANUP_INTERVAL).await;
            if scheduler.is_idle() {
                services.contexts.clear();
            }
        }
    }

    async fn prune_periodically(&self) -> ! {
        let Some(max_age) = self.config.retention else { std::future::pending().await };
        let store = &self.components.services.store;
        loop {
            if let Err(error) = store.prune_inbox(max_age).await.and(store.prune_sessions(max_age).await) {
                tracing::warn!(%error, "old data was not pruned");
            }
            tokio::time::sleep(max_age.clamp(HEARTBEAT_INTERVAL, MAX_PRUNE_INTERVAL)).await;
        }
    }
}

async fn send_failure_notices(components: Arc<Components>, outage_notice_delay: Duration) {
    let Components { services, scheduler, .. } = &*components;
    while services.shutdown.stop.run_until_cancelled(tokio::time::sleep(HEARTBEAT_INTERVAL)).await.is_some() {
        let is_long_outage = scheduler.get_outage_duration().is_some_and(|duration| duration >= outage_notice_delay);
        let flagged =
            if is_long_outage { services.store.flag_overdue_items(outage_notice_delay).await } else { Ok(()) };
        if let Err(error) = flagged.and(send_due_notices(services).await) {
            tracing::debug!(%error, "could not send the due failure notices");
        }
    }
}
