//! Ownership of the store, and of one claimed item.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    claims::{ActivityGuard, Scheduler},
    run_slots::RunPermit,
    session_locks::SessionGuard,
    stop_signals::StopSignal,
};
use crate::{
    channels::ChannelHandle,
    model::{HostId, SessionId},
    store::{ClaimResult, ClaimedItem, Store, StoreError},
};

/// A host's registration in the store, which ends when this is dropped.
pub(crate) struct HostLease {
    store: Store,
    pub id: HostId,
}

impl HostLease {
    pub async fn acquire(store: &Store) -> Result<Self, StoreError> {
        Ok(Self { id: store.acquire_lease().await?, store: store.clone() })
    }
}

impl Drop for HostLease {
    fn drop(&mut self) {
        self.store.release_lease(self.id);
    }
}

/// A claimed item. It keeps the item's channel open, and requeues the item if it is dropped before [`begin_work`].
///
/// [`begin_work`]: Self::begin_work
pub(crate) struct ItemLease {
    pub claimed: ClaimedItem,
    pub channel: Arc<ChannelHandle>,
    pub stop_signal: Arc<StopSignal>,
    pub(super) claimed_at: Instant,
    has_started: AtomicBool,
    run_permit: Mutex<Option<RunPermit>>,
    session_guard: Mutex<Option<SessionGuard>>,
    activity: ActivityGuard,
    _channel_token: TaskTrackerToken,
}

impl ItemLease {
    pub(super) fn new(claimed: ClaimedItem, channel: Arc<ChannelHandle>, activity: ActivityGuard) -> Self {
        if claimed.item.attempts == 1 {
            let queue_time = claimed.item.received_at.elapsed().unwrap_or_default();
            channel.instance().binding.metrics.queue_duration.observe(queue_time.as_secs_f64());
        }
        Self {
            _channel_token: channel.runs.token(),
            stop_signal: activity.scheduler().stop_signals.register_claim(&claimed),
            claimed,
            channel,
            claimed_at: Instant::now(),
            has_started: AtomicBool::new(false),
            run_permit: Mutex::default(),
            session_guard: Mutex::default(),
            activity,
        }
    }

    pub fn scheduler(&self) -> &Arc<Scheduler> {
        self.activity.scheduler()
    }

    pub fn session(&self) -> &SessionId {
        &self.claimed.item.session
    }

    /// Waits for the session's previous work on this host. The caller must then call [`finish`](Self::finish).
    pub async fn begin_work(&self) {
        let guard = self.scheduler().session_locks.lock(self.session()).await;
        *self.session_guard.lock() = Some(guard);
        self.has_started.store(true, Ordering::Relaxed);
    }

    pub async fn acquire_run_permit(&self) {
        let permit = self.scheduler().run_slots.acquire(&self.channel.name).await;
        *self.run_permit.lock() = Some(permit);
    }

    /// Returns true if it released a permit. Under an agent's own limit it keeps the permit: the next run would hold
    /// that while it waited for the agent, and the two would deadlock.
    pub fn release_run_permit(&self) -> bool {
        !self.scheduler().run_slots.has_agent_limit() && self.run_permit.lock().take().is_some()
    }

    /// Ends the claim. See [`Scheduler::finish_claim`].
    pub async fn finish(&self, result: ClaimResult) -> Result<(), StoreError> {
        self.channel.instance().binding.metrics.run_duration.observe(self.claimed_at.elapsed().as_secs_f64());
        self.scheduler().finish_claim(&self.claimed.token, result).await
    }
}

impl Drop for ItemLease {
    fn drop(&mut self) {
        self.scheduler().stop_signals.unregister_claim(&self.claimed.token);
        if !*self.has_started.get_mut() {
            self.scheduler().release_claim(&self.claimed);
        }
    }
}
