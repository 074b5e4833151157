//! Claims items from the store, and ends those claims.

use std::{
    collections::HashSet,
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    lease::ItemLease,
    outages::{OutageReport, OutageTracker},
    run_slots::RunSlots,
    session_locks::SessionLocks,
    stop_signals::StopSignals,
};
use crate::{
    channels::ChannelRegistry,
    contract::ChannelName,
    model::{HostId, ItemState},
    store::{ClaimBatch, ClaimRequest, ClaimResult, ClaimToken, ClaimedItem, Store, StoreError},
    util::{Backoff, BackoffConfig, Conditions, Shutdown},
};

/// The number of one chat's sessions that may run at once, so that `/new` does not multiply its share of the slots.
const MAX_RUNS_PER_CHAT: usize = 4;

/// The keys of this module's entries in [`HostConditions::problems`](crate::HostConditions::problems).
const MODEL_PROBLEM: &str = "model";
const DATABASE_PROBLEM: &str = "database";

#[derive(Clone, Copy)]
pub(crate) struct SchedulerConfig {
    pub concurrency: NonZeroUsize,
    pub backoff: BackoffConfig,
    /// Continues when no channel can supply more input.
    pub keep_running: bool,
}

/// The consumer of a claim.
#[derive(Clone, Copy)]
pub(crate) enum Claimant {
    /// The listener's own worker, which takes as many items as there are free run slots.
    Worker { uses_only_host_tools: bool },
    /// A caller that takes one item at a time, and may run tools that the host does not see.
    External,
    /// Takes only resends and chat commands, so that they do not wait for an external caller.
    HostTasks,
}

pub(crate) struct Scheduler {
    store: Store,
    host: HostId,
    registry: Arc<ChannelRegistry>,
    shutdown: Shutdown,
    problems: Conditions,
    config: SchedulerConfig,
    outages: Mutex<OutageTracker>,
    /// The number of leases, and of claim requests and releases in flight.
    activity_count: AtomicUsize,
    /// Signals that the scheduler has become idle, or that a pause has ended early.
    changed: Notify,
    pub(super) run_slots: Arc<RunSlots>,
    pub session_locks: Arc<SessionLocks>,
    pub stop_signals: StopSignals,
}

/// Keeps the listener from stopping as drained, and makes a shutdown wait.
pub(super) struct ActivityGuard {
    scheduler: Arc<Scheduler>,
    _token: TaskTrackerToken,
}

impl ActivityGuard {
    fn new(scheduler: &Arc<Scheduler>) -> Self {
        scheduler.activity_count.fetch_add(1, Ordering::SeqCst);
        Self { scheduler: scheduler.clone(), _token: scheduler.shutdown.runs.token() }
    }

    pub fn scheduler(&self) -> &Arc<Scheduler> {
        &self.scheduler
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        // While a source remains, becoming idle changes nothing.
        if self.scheduler.activity_count.fetch_sub(1, Ordering::SeqCst) == 1 && self.scheduler.can_drain() {
            self.scheduler.changed.notify_waiters();
        }
    }
}

impl Scheduler {
    pub fn new(
        store: Store,
        host: HostId,
        registry: Arc<ChannelRegistry>,
        shutdown: Shutdown,
        problems: Conditions,
        config: SchedulerConfig,
    ) -> Arc<Self> {
        Arc::new(Self {
            stop_signals: StopSignals::new(shutdown.cancel.clone()),
            store,
            host,
            registry,
            shutdown,
            problems,
            config,
            outages: Mutex::new(OutageTracker::new(config.backoff)),
            activity_count: AtomicUsize::new(0),
            changed: Notify::new(),
            run_slots: RunSlots::new(config.concurrency),
            session_locks: Arc::default(),
        })
    }

    pub fn set_agent_limit(&self, max_runs: NonZeroUsize) {
        self.run_slots.set_agent_limit(max_runs);
    }

    pub fn backoff(&self) -> BackoffConfig {
        self.config.backoff
    }

    /// Waits for at least one item. `None` means that the listener is stopping. This method is cancel safe.
    pub async fn claim_items(self: &Arc<Self>, claimant: Claimant) -> Option<Vec<ItemLease>> {
        self.shutdown.stop.run_until_cancelled(self.wait_for_items(claimant)).await.flatten()
    }

    async fn wait_for_items(self: &Arc<Self>, claimant: Claimant) -> Option<Vec<ItemLease>> {
        let mut availability = self.registry.watch_availability();
        loop {
            let mut store_events = self.store.subscribe();
            let slot_released = self.run_slots.released.notified();
            let changed = self.changed.notified();
            let channels = availability.borrow_and_update().open.clone();
            let sees_all_input = !matches!(claimant, Claimant::HostTasks);
            let was_idle = sees_all_input && self.can_drain() && self.activity_count.load(Ordering::SeqCst) == 0;

            let mut delay = self.get_remaining_pause();
            let request = self.build_request(claimant, channels);
            if delay.is_none() && request.limit > 0 {
                let (leases, next_due) = self.try_claim(request).await;
                if !leases.is_empty() {
                    return Some(leases);
                }
                if was_idle && next_due.is_none() && self.activity_count.load(Ordering::SeqCst) == 0 {
                    self.registry.fail_if_any_parked();
                    self.shutdown.stop.cancel();
                    return None;
                }
                delay = next_due;
            }
            tokio::select! {
                _ = store_events.recv() => {}
                _ = availability.changed() => {}
                () = slot_released => {}
                () = changed => {}
                () = tokio::time::sleep(delay.unwrap_or_default()), if delay.is_some() => {}
            }
        }
    }

    fn can_drain(&self) -> bool {
        !self.config.keep_running && self.registry.count_sources() == 0
    }

    fn build_request(&self, claimant: Claimant, channels: Arc<HashSet<ChannelName>>) -> ClaimRequest {
        let ((limit, excluded_channels), assume_side_effects) = match claimant {
            Claimant::Worker { uses_only_host_tools } => {
                // A channel that is still opening needs a slot too.
                let is_shared = self.registry.has_multiple_channels();
                (self.run_slots.compute_claim_limits(is_shared), !uses_only_host_tools)
            }
            Claimant::External => ((1, Vec::new()), true),
            Claimant::HostTasks => ((1, Vec::new()), false),
        };
        ClaimRequest {
            host: self.host,
            limit,
            channels,
            excluded_channels,
            max_runs_per_chat: MAX_RUNS_PER_CHAT,
            assume_side_effects,
            only_host_tasks: matches!(claimant, Claimant::HostTasks),
        }
    }

    /// Returns the leases, and without any, the delay after which another attempt may find one.
    ///
    /// The request runs in a task of its own, so that the items of a cancelled call become leases and are released.
    async fn try_claim(self: &Arc<Self>, request: ClaimRequest) -> (Vec<ItemLease>, Option<Duration>) {
        let scheduler = self.clone();
        let task = self.shutdown.spawn(async move {
            let start_time = Instant::now();
            match scheduler.store.claim_next(request).await {
                Ok(ClaimBatch { items, next_due }) if items.is_empty() => (Vec::new(), next_due),
                Ok(ClaimBatch { items, .. }) => (
                    items.into_iter().filter_map(|claimed| scheduler.create_lease(claimed)).collect(),
                    Some(Duration::ZERO),
                ),
                Err(error) => {
                    scheduler.record_store_failure(error.to_string(), start_time);
                    tracing::error!(%error, "could not claim an item; retrying after a backoff");
                    (Vec::new(), Some(Duration::ZERO))
                }
            }
        });
        task.await.unwrap_or_default()
    }

    /// Releases the item instead if its channel began to stop during the claim.
    fn create_lease(self: &Arc<Self>, claimed: ClaimedItem) -> Option<ItemLease> {
        let Some(channel) = self.registry.get(claimed.item.channel.as_str()) else {
            self.release_claim(&claimed);
            return None;
        };
        Some(ItemLease::new(claimed, channel, ActivityGuard::new(self)))
            .filter(|lease| !lease.channel.stop.is_cancelled())
    }

    pub(super) fn release_claim(self: &Arc<Self>, claimed: &ClaimedItem) {
        let activity = ActivityGuard::new(self);
        let token = claimed.token.clone();
        let result = ClaimResult::requeue(claimed, "");
        self.shutdown.spawn(async move { activity.scheduler.finish_claim(&token, result).await });
    }

    /// Retries until the write succeeds or the listener is cancelled, since the session is blocked until then.
    pub(super) async fn finish_claim(&self, token: &ClaimToken, result: ClaimResult) -> Result<(), StoreError> {
        let mut backoff = Backoff::new(self.config.backoff);
        loop {
            let Err(error) = self.store.finish_claim(token, result.clone()).await else {
                if result.state != ItemState::Queued {
                    self.problems.clear(DATABASE_PROBLEM);
                }
                return Ok(());
            };
            self.problems.set(DATABASE_PROBLEM, error.to_string());
            if self.shutdown.cancel.is_cancelled() || matches!(error, StoreError::LeaseLost) {
                tracing::error!(item = token.item.0, %error, "the run's end was not stored; the next host will recover the item");
                return Err(error);
            }
            let delay = backoff.record_failure(None);
            tracing::error!(item = token.item.0, delay = format_args!("{delay:.1?}"), %error, "could not store the run's end; retrying");
            self.shutdown.cancel.run_until_cancelled(tokio::time::sleep(delay)).await;
        }
    }

    /// Records a model outage, whose `message` must be safe to print. Returns true if the input should fail.
    pub fn record_model_outage(&self, lease: &ItemLease, message: String, retry_after: Option<Duration>) -> bool {
        self.problems.set(MODEL_PROBLEM, message);
        let report = OutageReport {
            item: lease.claimed.item.id,
            session: lease.session(),
            claimed_at: lease.claimed_at,
            retry_after,
        };
        self.outages.lock().record_outage(report, Instant::now())
    }

    /// Records that the agent reached its model. If that ends an outage, the delayed input becomes due.
    pub async fn record_model_success(&self, lease: &ItemLease) {
        self.problems.clear(MODEL_PROBLEM);
        let was_paused = self.outages.lock().record_success(lease.claimed.item.id);
        if was_paused {
            self.changed.notify_waiters();
            // After a failure, each item still runs when its own delay ends.
            let _ = self.store.clear_delays().await;
        }
    }

    pub fn record_run_store_failure(&self, lease: &ItemLease, message: String) {
        self.record_store_failure(message, lease.claimed_at);
    }

    fn record_store_failure(&self, message: String, started_at: Instant) {
        self.problems.set(DATABASE_PROBLEM, message);
        self.outages.lock().pause_all(started_at, Instant::now());
    }

    pub fn get_remaining_pause(&self) -> Option<Duration> {
        self.outages.lock().get_remaining_pause(Instant::now())
    }

    /// Returns the time since the first of the model outages that no success has followed.
    pub fn get_outage_duration(&self) -> Option<Duration> {
        self.outages.lock().get_outage_duration(Instant::now())
    }

    pub fn is_idle(&self) -> bool {
        self.activity_count.load(Ordering::SeqCst) == 0
    }
}
