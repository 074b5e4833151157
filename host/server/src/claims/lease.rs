//! A run whose agent is a remote worker, and which ends if that worker stops making calls.

use std::{ops::Deref, sync::Arc, time::Duration};

use chanbox_core::{ActiveRun, AgentError, CancellationToken, ItemId, ItemState, Run, ToolCall, ToolResult};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedRwLockReadGuard, RwLock},
    time::{Instant, sleep_until},
};
use uuid::Uuid;

/// The reason that a call on a lease has no result.
#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    /// The call had no effect.
    #[error("the call was not executed: the claim on item {0} has ended")]
    Ended(ItemId),
    #[error("{0}; the call may have taken effect, so do not retry it")]
    RunFailed(AgentError),
}

/// A worker's exclusive access to one run. Clones share it.
///
/// Expiry and cancellation mark the item as interrupted. The item cannot be requeued, because the worker has tools of
/// its own, whose side effects the host does not see.
#[derive(Clone)]
pub struct Lease(Arc<LeaseState>);

struct LeaseState {
    token: String,
    item_id: ItemId,
    timeout: Duration,
    /// Each call holds a read lock, so the run neither expires nor finishes during one.
    run: Arc<RwLock<Option<ActiveRun>>>,
    renewed_at: Mutex<Instant>,
    cancel: CancellationToken,
    ended: CancellationToken,
}

/// Access to a lease's run for the duration of one call. Dropping it renews the lease.
pub struct RunGuard {
    run: OwnedRwLockReadGuard<Option<ActiveRun>, ActiveRun>,
    lease: Lease,
}

impl Lease {
    /// The caller must run [`supervise`](Self::supervise).
    pub(super) fn new(run: ActiveRun, timeout: Duration) -> Self {
        run.mark_side_effects();
        Self(Arc::new(LeaseState {
            token: Uuid::new_v4().simple().to_string(),
            item_id: run.item(),
            timeout,
            renewed_at: Mutex::new(Instant::now()),
            cancel: run.cancellation().clone(),
            ended: CancellationToken::new(),
            run: Arc::new(RwLock::new(Some(run))),
        }))
    }

    /// An unguessable id, which grants access to this lease alone.
    pub fn token(&self) -> &str {
        &self.0.token
    }

    pub fn item_id(&self) -> ItemId {
        self.0.item_id
    }

    pub fn timeout(&self) -> Duration {
        self.0.timeout
    }

    pub fn is_active(&self) -> bool {
        !self.0.ended.is_cancelled() && !self.0.cancel.is_cancelled()
    }

    pub async fn wait_until_ended(&self) {
        self.0.ended.cancelled().await;
    }

    /// Evaluates `predicate` if no call is in progress or has ended within `min_idle_time`. It does not renew the lease.
    pub fn is_idle_and(&self, min_idle_time: Duration, predicate: impl FnOnce(&ActiveRun) -> bool) -> bool {
        // Each guard holds a clone of the lock.
        let is_idle = Arc::strong_count(&self.0.run) == 1 && self.0.renewed_at.lock().elapsed() >= min_idle_time;
        is_idle && self.0.run.try_read().is_ok_and(|run| run.as_ref().is_some_and(predicate))
    }

    pub fn acquire_run(&self) -> Result<RunGuard, LeaseError> {
        // The write lock is requested only to end the run.
        let slot = self.0.run.clone().try_read_owned().ok();
        match slot.and_then(|slot| OwnedRwLockReadGuard::try_map(slot, Option::as_ref).ok()) {
            Some(run) if self.is_active() => Ok(RunGuard { run, lease: self.clone() }),
            _ => Err(LeaseError::Ended(self.item_id())),
        }
    }

    /// The call completes even if this future is dropped, so that its outcome is recorded. An error ends the run.
    pub async fn call_tool(&self, call: ToolCall) -> Result<ToolResult, LeaseError> {
        let run = self.acquire_run()?;
        let lease = self.clone();
        let task = tokio::spawn(async move {
            let result = run.call_tool(&call).await;
            drop(run);
            if let Err(error) = &result {
                let _ = lease.finish(Err(error.clone())).await;
            }
            result
        });
        task.await.unwrap_or(Err(AgentError::Cancelled)).map_err(LeaseError::RunFailed)
    }

    /// Waits for the calls in progress, ends the run, and returns the item's new state.
    pub async fn finish(&self, result: Result<(), AgentError>) -> Result<ItemState, LeaseError> {
        Ok(self.take_run().await?.finish(result).await)
    }

    /// Waits for the calls in progress, and ends the lease without ending its run.
    pub async fn take_run(&self) -> Result<ActiveRun, LeaseError> {
        let run = self.0.run.write().await.take();
        self.0.ended.cancel();
        run.ok_or(LeaseError::Ended(self.item_id()))
    }

    /// Cancels the calls in progress, and marks the item as interrupted. It has no effect once the lease has ended.
    pub fn interrupt(&self) {
        if self.is_active() {
            self.0.cancel.cancel();
        }
    }

    /// Ends the run once it is cancelled or the lease has expired. Returns when the lease has ended for any reason.
    pub(super) async fn supervise(&self) {
        let error = tokio::select! {
            () = self.0.ended.cancelled() => return,
            () = self.0.cancel.cancelled() => AgentError::Cancelled,
            () = self.wait_for_expiry() => {
                AgentError::Interrupted(format!("the lease expired: its worker made no call for {:?}", self.timeout()))
            }
        };
        let _ = self.finish(Err(error)).await;
    }

    async fn wait_for_expiry(&self) {
        while !self.is_idle_and(self.timeout(), |_| true) {
            let now = Instant::now();
            let deadline = *self.0.renewed_at.lock() + self.timeout();
            // A deadline in the past means that a call is in progress, and its end renews the lease.
            sleep_until(if deadline > now { deadline } else { now + self.timeout() }).await;
        }
    }
}

impl Deref for RunGuard {
    type Target = ActiveRun;

    fn deref(&self) -> &ActiveRun {
        &self.run
    }
}

impl Drop for RunGuard {
    fn drop(&mut self) {
        *self.lease.0.renewed_at.lock() = Instant::now();
    }
}
