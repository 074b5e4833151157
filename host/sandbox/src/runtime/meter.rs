//! Measures a guest's CPU and I/O wait time, throttles CPU-bound guests, and computes a listener's refill credit.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use chanbox_core::{Limit, TokenBucket};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::{budget::PreemptionSignal, cpu::CpuShare, ticker::EpochTicker, trap::LimitExceeded, waker::TimestampWaker};
use crate::{gate::CallGate, manifest::Export};

/// A guest whose CPU time exceeds its I/O wait time by this much is CPU-bound.
const CPU_BOUND_THRESHOLD: Duration = Duration::from_millis(4);

/// A listener gains one credit per this many nanoseconds of I/O wait. A credit refills 1 fuel and 1 ns of CPU time.
const WAIT_NANOS_PER_CREDIT: u64 = 4;

/// Enough for an interpreter to decode and forward what it receives. JavaScript uses about 8,000 for short messages.
const CREDITS_PER_RECEIVED_BYTE: u64 = 10_000;

/// Divides one instance's elapsed time into CPU time and I/O wait.
#[derive(Default)]
struct TimeAccount {
    /// Time spent waiting for the host. Excludes scheduler latency and the delay after a fuel or epoch yield.
    io_wait: Duration,
    /// CPU time that I/O wait has not yet offset.
    excess_cpu_time: Duration,
    suspended_at: Option<Instant>,
    is_yielding: bool,
}

impl TimeAccount {
    /// Records a poll starting at `now`. `woken_at` is the time at which the guest became runnable, if known.
    fn record_resume(&mut self, woken_at: Option<Instant>, now: Instant) {
        if let Some(suspended_at) = self.suspended_at
            && !self.is_yielding
        {
            let wait = woken_at.unwrap_or(now).saturating_duration_since(suspended_at);
            self.io_wait += wait;
            self.excess_cpu_time = self.excess_cpu_time.saturating_sub(wait);
        }
    }

    /// Records a poll that used `cpu_time` and ended at `now`.
    fn record_suspend(&mut self, cpu_time: Duration, now: Instant) {
        self.excess_cpu_time = (self.excess_cpu_time + cpu_time).min(4 * CPU_BOUND_THRESHOLD);
        self.suspended_at = Some(now);
    }

    fn is_cpu_bound(&self) -> bool {
        self.excess_cpu_time > CPU_BOUND_THRESHOLD
    }

    fn compute_credit(&self, received_bytes: u64) -> u64 {
        let wait_credit = self.io_wait.as_nanos() as u64 / WAIT_NANOS_PER_CREDIT;
        wait_credit.saturating_add(received_bytes.saturating_mul(CREDITS_PER_RECEIVED_BYTE))
    }
}

/// Meters the time of one call.
pub(crate) struct Meter {
    pub(super) call_gate: Arc<CallGate>,
    pub(super) preemption: Arc<PreemptionSignal>,
    cpu_share: Arc<CpuShare>,
    account: Mutex<TimeAccount>,
}

impl Meter {
    pub(super) fn new(call_gate: Arc<CallGate>, cpu_share: Arc<CpuShare>) -> Self {
        Self { call_gate, preemption: Arc::default(), cpu_share, account: Mutex::default() }
    }

    /// Polls `guest` to completion. A listener has no deadline, so a token bucket limits its CPU time instead.
    pub(super) async fn poll_guest<T>(
        &self,
        ticker: &EpochTicker,
        guest: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let max_cpu_nanos = self.call_gate.gate.limits.call_timeout.as_nanos() as u64;
        let mut cpu_budget =
            (self.call_gate.export == Export::Listen).then(|| TokenBucket::with_counter(max_cpu_nanos));
        let mut guest = pin!(guest);
        let timestamp_waker = Arc::new(TimestampWaker::default());
        let waker = Waker::from(timestamp_waker.clone());
        let mut permit_request = None;
        poll_fn(|cx| {
            self.preemption.check_and_register(cx.waker())?;
            if permit_request.is_none() && self.needs_cpu_permit() {
                permit_request = Some(Box::pin(self.cpu_share.acquire_permit()));
            }
            let _permit = match &mut permit_request {
                Some(request) => Some(ready!(request.as_mut().poll(cx))),
                None => None,
            };
            permit_request = None;

            let woken_at = timestamp_waker.register_task(cx.waker());
            self.account.lock().record_resume(woken_at, Instant::now());
            let initial_cpu_time = read_thread_cpu_time();
            let execution_guard = ticker.begin_execution();
            let poll = guest.as_mut().poll(&mut Context::from_waker(&waker));
            drop(execution_guard);
            let cpu_time = read_thread_cpu_time().saturating_sub(initial_cpu_time);
            let now = Instant::now();
            self.cpu_share.record_poll(cpu_time, now);
            if poll.is_ready() {
                return poll;
            }
            self.account.lock().record_suspend(cpu_time, now);
            if let Some(cpu_budget) = &mut cpu_budget
                && !cpu_budget.try_acquire(cpu_time.as_nanos() as u64, self.compute_credit())
            {
                return Poll::Ready(Err(LimitExceeded(Limit::Time).into()));
            }
            Poll::Pending
        })
        .await
    }

    fn needs_cpu_permit(&self) -> bool {
        let is_cpu_bound = self.account.lock().is_cpu_bound();
        self.cpu_share.needs_permit(is_cpu_bound, Instant::now())
    }

    /// Returns the cumulative credit that refills a listener's fuel and CPU time buckets.
    pub(super) fn compute_credit(&self) -> u64 {
        let received_bytes = self.call_gate.receive_stats().byte_count;
        self.account.lock().compute_credit(received_bytes)
    }

    /// Runs on the guest's task at each epoch tick.
    pub(super) async fn yield_to_scheduler(self: Arc<Self>) {
        self.account.lock().is_yielding = true;
        // Unlike wasmtime's own yield, this lets tokio poll its sockets and timers first.
        tokio::task::yield_now().await;
        self.account.lock().is_yielding = false;
    }
}

/// Unlike elapsed time, this does not charge a guest for the time during which the kernel runs other threads.
fn read_thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    #[test]
    fn only_io_wait_and_received_bytes_add_credit() {
        let start = Instant::now();
        let mut account = TimeAccount::default();
        account.record_resume(None, start);
        account.record_suspend(MILLISECOND, start + MILLISECOND);
        // 4 ms of I/O wait, followed by 95 ms of scheduler latency.
        account.record_resume(Some(start + 5 * MILLISECOND), start + 100 * MILLISECOND);
        assert_eq!(account.compute_credit(0), 1_000_000);

        account.is_yielding = true;
        account.record_suspend(MILLISECOND, start + 101 * MILLISECOND);
        account.record_resume(Some(start + 200 * MILLISECOND), start + 200 * MILLISECOND);
        assert_eq!(account.compute_credit(3), 1_030_000);
    }

    #[test]
    fn guest_is_cpu_bound_until_io_wait_offsets_its_capped_cpu_time() {
        let start = Instant::now();
        let mut account = TimeAccount::default();
        account.record_suspend(4 * MILLISECOND, start + 4 * MILLISECOND);
        assert!(!account.is_cpu_bound());
        account.record_suspend(996 * MILLISECOND, start + 1000 * MILLISECOND);
        assert!(account.is_cpu_bound());
        account.record_resume(None, start + 1012 * MILLISECOND);
        assert!(!account.is_cpu_bound());
    }
}
