//! Limits the cores that CPU-bound guests occupy, and divides those cores equally among their channels.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A channel may use one part in this many of a core without a permit, however many instances it has.
const UNTHROTTLED_RATE_DIVISOR: u32 = 20;

/// The CPU time that a channel may use at once without a permit.
const MAX_BURST: Duration = Duration::from_millis(50);

/// Limits a channel's debt, so that it needs no permit this long after it becomes idle.
const MAX_THROTTLE_DURATION: Duration = Duration::from_secs(5);

/// Once no other channel has run for this long, only a channel's CPU-bound instances need a permit.
const CONTENTION_WINDOW: Duration = Duration::from_secs(1);

pub(super) struct CpuScheduler {
    /// One fewer than the number of cores, which leaves a core for all other work.
    permit_count: usize,
    permits: Semaphore,
    last_channel_id: AtomicU64,
    activity: Mutex<Activity>,
}

#[derive(Default)]
struct Activity {
    /// The channel that ran last.
    channel_id: Option<u64>,
    /// The last time that one channel ran after another.
    switched_at: Option<Instant>,
}

/// One channel's use of the scheduler.
pub(super) struct CpuShare {
    scheduler: Arc<CpuScheduler>,
    channel_id: u64,
    /// Limits the channel's entries in the scheduler's FIFO queue, which makes that queue round-robin by channel.
    queue_permits: Semaphore,
    /// The time at which the channel's CPU use will be paid off, as in the generic cell rate algorithm.
    paid_off_at: Mutex<Option<Instant>>,
}

impl CpuScheduler {
    pub fn new() -> Arc<Self> {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        let permit_count = (core_count - 1).max(1);
        let permits = Semaphore::new(permit_count);
        Arc::new(Self { permit_count, permits, last_channel_id: AtomicU64::default(), activity: Mutex::default() })
    }

    pub fn create_share(self: &Arc<Self>) -> CpuShare {
        CpuShare {
            scheduler: self.clone(),
            channel_id: self.last_channel_id.fetch_add(1, Relaxed),
            queue_permits: Semaphore::new(self.permit_count),
            paid_off_at: Mutex::default(),
        }
    }
}

impl CpuShare {
    /// Charges the channel for a poll that took `cpu_time` and ended at `now`.
    pub fn record_poll(&self, cpu_time: Duration, now: Instant) {
        let mut paid_off_at = self.paid_off_at.lock();
        let debt = paid_off_at.map_or(Duration::ZERO, |time| time.saturating_duration_since(now));
        *paid_off_at = Some(now + (debt + cpu_time * UNTHROTTLED_RATE_DIVISOR).min(MAX_THROTTLE_DURATION));

        let mut activity = self.scheduler.activity.lock();
        if activity.channel_id.replace(self.channel_id).is_some_and(|previous| previous != self.channel_id) {
            activity.switched_at = Some(now);
        }
    }

    /// Returns `true` if the channel's instances together exceed its rate, and either this one is CPU-bound or other
    /// channels are active. A channel within its rate never queues behind another channel's guests.
    pub fn needs_permit(&self, is_cpu_bound: bool, now: Instant) -> bool {
        self.paid_off_at.lock().is_some_and(|time| time > now + MAX_BURST * UNTHROTTLED_RATE_DIVISOR)
            && (is_cpu_bound
                || self.scheduler.activity.lock().switched_at.is_some_and(|time| time + CONTENTION_WINDOW > now))
    }

    pub async fn acquire_permit(&self) -> [SemaphorePermit<'_>; 2] {
        let queue_permit = self.queue_permits.acquire().await.expect("the semaphore is never closed");
        [self.scheduler.permits.acquire().await.expect("the semaphore is never closed"), queue_permit]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    #[test]
    fn short_polls_throttle_a_channel_only_above_its_rate_and_under_contention() {
        let scheduler = CpuScheduler::new();
        let [busy, light] = [(); 2].map(|()| scheduler.create_share());
        let mut now = Instant::now();
        for _ in 0..1000 {
            now += MILLISECOND;
            busy.record_poll(MILLISECOND / 2, now);
        }
        assert!(!busy.needs_permit(false, now) && busy.needs_permit(true, now));

        for _ in 0..1000 {
            now += MILLISECOND;
            busy.record_poll(MILLISECOND / 2, now);
            light.record_poll(MILLISECOND / 25, now);
        }
        assert!(busy.needs_permit(false, now) && !light.needs_permit(true, now));

        now += MAX_THROTTLE_DURATION;
        light.record_poll(MILLISECOND, now);
        busy.record_poll(MILLISECOND, now);
        assert!(!busy.needs_permit(true, now));
    }
}
