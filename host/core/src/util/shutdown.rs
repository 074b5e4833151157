//! The phases in which a listener's tasks end.

use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

/// Cancellation signals and task tracking for one listener. Clones share their state.
#[derive(Clone)]
pub(crate) struct Shutdown {
    /// Ends intake and claims.
    pub stop: CancellationToken,
    /// Ends runs, and implies `stop`.
    pub cancel: CancellationToken,
    /// Fires once no task of the listener remains.
    pub closed: CancellationToken,
    /// Tracks claims and runs. Take a token before checking `stop`: a shutdown is then either seen or waits for it.
    pub runs: TaskTracker,
    /// Lets a `Drop` implementation spawn its cleanup from any thread.
    pub runtime: Handle,
}

impl Shutdown {
    pub fn new() -> Self {
        let cancel = CancellationToken::new();
        Self {
            stop: cancel.child_token(),
            cancel,
            closed: CancellationToken::new(),
            runs: TaskTracker::new(),
            runtime: Handle::current(),
        }
    }

    /// Spawns a task that a shutdown waits for before it closes the channels.
    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runs.spawn_on(task.in_current_span(), &self.runtime)
    }
}
