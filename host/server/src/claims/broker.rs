//! Claims inbox items on behalf of remote workers, and indexes their leases by token.

use std::{collections::HashMap, sync::Arc, time::Duration};

use chanbox_core::{Listener, ReplyMode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::{
    handoff::{HandoffQueue, PendingRun},
    lease::Lease,
};

/// Below the 60-second request timeout of most clients.
pub const DEFAULT_WAIT_SECONDS: u32 = 25;
pub const MAX_WAIT_SECONDS: u32 = 3600;

/// The lower bound on `wait_seconds`. A claim writes to disk, so it would never complete with a timeout of zero.
const MIN_CLAIM_TIMEOUT: Duration = Duration::from_millis(250);
/// The minimum time that a request waits for the run of an item that it has claimed to start.
const MIN_START_TIMEOUT: Duration = Duration::from_secs(2);
/// The minimum time that a started run waits for a request before its input is requeued.
const MIN_HANDOFF_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Debug, thiserror::Error)]
#[error("chanbox is stopping")]
pub struct StoppingError;

/// Clones share their leases.
#[derive(Clone)]
pub struct ClaimBroker {
    listener: Listener,
    reply_mode: ReplyMode,
    requests_resend: bool,
    handoff: Arc<HandoffQueue>,
    leases: Arc<Mutex<HashMap<String, Lease>>>,
}

impl ClaimBroker {
    /// Also starts the listener's host tasks, since there may be no worker waiting when one is due.
    pub fn new(listener: Listener, reply_mode: ReplyMode, requests_resend: bool) -> Self {
        listener.spawn_host_tasks();
        Self { listener, reply_mode, requests_resend, handoff: Arc::default(), leases: Arc::default() }
    }

    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Returns `None` if no run has started by `deadline`. This method is cancel safe.
    pub async fn claim(&self, deadline: Instant, lease_timeout: Duration) -> Result<Option<Lease>, StoppingError> {
        let run = loop {
            let Some(pending) = self.wait_for_run(deadline, lease_timeout).await? else { return Ok(None) };
            if let Some(run) = pending.accept() {
                break run;
            }
        };
        let lease = Lease::new(run, lease_timeout);
        self.leases.lock().insert(lease.token().to_owned(), lease.clone());
        let leases = self.leases.clone();
        let supervised = lease.clone();
        tokio::spawn(async move {
            supervised.supervise().await;
            leases.lock().remove(supervised.token());
        });
        Ok(Some(lease))
    }

    /// Returns `None` if `token` is unknown or its lease has ended.
    pub fn find_lease(&self, token: &str) -> Option<Lease> {
        self.leases.lock().get(token).cloned().filter(Lease::is_active)
    }

    async fn wait_for_run(
        &self,
        deadline: Instant,
        lease_timeout: Duration,
    ) -> Result<Option<PendingRun>, StoppingError> {
        let claim = tokio::select! {
            biased;
            run = self.handoff.pop() => return Ok(Some(run)),
            claim = self.listener.claim() => claim.ok_or(StoppingError)?,
            () = sleep_until(deadline) => return Ok(None),
        };
        let start = claim.start_with(self.reply_mode, self.requests_resend);
        let started = self.handoff.spawn_start(start, lease_timeout.max(MIN_HANDOFF_TIMEOUT));
        Ok(tokio::select! {
            biased;
            run = started => run.ok(),
            run = self.handoff.pop() => Some(run),
            () = sleep_until(deadline.max(Instant::now() + MIN_START_TIMEOUT)) => None,
        })
    }
}

/// Converts the `wait_seconds` of a request to the deadline of its claim.
pub fn compute_deadline(wait_seconds: Option<f64>) -> Result<Instant, String> {
    let seconds = wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS.into());
    if !(0.0..=MAX_WAIT_SECONDS.into()).contains(&seconds) {
        return Err(format!("`wait_seconds` must be from 0 to {MAX_WAIT_SECONDS}"));
    }
    Ok(Instant::now() + Duration::from_secs_f64(seconds).max(MIN_CLAIM_TIMEOUT))
}
