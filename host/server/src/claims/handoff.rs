//! Passes started runs to the workers that wait for one.
//!
//! Starting a run downloads its attachments, which may outlast the request that claimed it. The download then
//! continues, and the next request receives the run.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use chanbox_core::{ActiveRun, Run};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// A started run whose input no worker has received. Dropping it requeues the input.
pub struct PendingRun(Option<ActiveRun>);

impl PendingRun {
    /// Returns `None` if the run has been cancelled, in which case its input may be incomplete.
    pub fn accept(mut self) -> Option<ActiveRun> {
        self.0.take_if(|run| !run.cancellation().is_cancelled())
    }
}

impl Drop for PendingRun {
    fn drop(&mut self) {
        if let Some(run) = self.0.take() {
            run.requeue();
        }
    }
}

/// The started runs whose requests have ended.
#[derive(Default)]
pub struct HandoffQueue {
    runs: Mutex<VecDeque<PendingRun>>,
    pushed: Notify,
}

impl HandoffQueue {
    /// Runs `start` in a task. If the receiver is dropped first, the run waits in the queue for up to `timeout`.
    pub fn spawn_start(
        self: &Arc<Self>,
        start: impl Future<Output = ActiveRun> + Send + 'static,
        timeout: Duration,
    ) -> oneshot::Receiver<PendingRun> {
        let (sender, receiver) = oneshot::channel();
        let queue = self.clone();
        tokio::spawn(async move {
            let run = start.await;
            let run_id = run.run_id().to_owned();
            let cancel = run.cancellation().clone();
            let Err(pending) = sender.send(PendingRun(Some(run))) else { return };
            queue.runs.lock().push_back(pending);
            queue.pushed.notify_waiters();
            cancel.run_until_cancelled(tokio::time::sleep(timeout)).await;
            queue.runs.lock().retain(|pending| pending.0.as_ref().is_some_and(|run| run.run_id() != run_id));
        });
        receiver
    }

    /// Waits for a queued run. This method is cancel safe.
    pub async fn pop(&self) -> PendingRun {
        loop {
            let pushed = self.pushed.notified();
            if let Some(run) = self.runs.lock().pop_front() {
                return run;
            }
            pushed.await;
        }
    }
}
