use std::{
    sync::Arc,
    task::{Wake, Waker},
    time::Instant,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

/// A waker that records its first wake time, to separate I/O wait from scheduler latency.
#[derive(Default)]
pub(super) struct TimestampWaker {
    task_waker: AtomicWaker,
    first_woken_at: Mutex<Option<Instant>>,
}

impl TimestampWaker {
    /// Forwards future wakes to `task_waker`, and returns the time of the first wake since the previous call.
    pub fn register_task(&self, task_waker: &Waker) -> Option<Instant> {
        self.task_waker.register(task_waker);
        self.first_woken_at.lock().take()
    }
}

impl Wake for TimestampWaker {
    fn wake(self: Arc<Self>) {
        self.first_woken_at.lock().get_or_insert_with(Instant::now);
        self.task_waker.wake();
    }
}
