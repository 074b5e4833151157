//! Delays attempts after a service has requested it with `retry_after`.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{contract::ChannelError, util::MAX_RETRY_AFTER};

/// An attempt fails instead of waiting for longer than this, so that it does not occupy a run slot for hours.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// This many destinations that are limited at once indicate a limit on the whole account.
const CHANNEL_LIMIT_THRESHOLD: usize = 3;
/// A pacer is dropped once it has been idle for this long.
const PACER_LIFETIME: Duration = Duration::from_secs(60);

const DESTINATION_RAMP: Ramp = Ramp { initial_interval: Duration::from_secs(1), decay: 0.75 };
const CHANNEL_RAMP: Ramp = Ramp { initial_interval: Duration::from_millis(100), decay: 0.98 };

/// The gradual resumption after a delay: each attempt multiplies the interval to the next one by `decay`.
#[derive(Clone, Copy)]
struct Ramp {
    initial_interval: Duration,
    decay: f64,
}

/// The pacing state of one destination, or of a whole channel.
struct Pacer {
    ramp: Ramp,
    /// The end of the delay that the service requested.
    blocked_until: Instant,
    next_attempt: Instant,
    interval: Duration,
}

impl Pacer {
    fn new(ramp: Ramp, now: Instant) -> Self {
        Self { ramp, blocked_until: now, next_attempt: now, interval: ramp.initial_interval }
    }

    fn block_until(&mut self, time: Instant) {
        self.blocked_until = self.blocked_until.max(time);
        self.next_attempt = self.next_attempt.max(time);
        self.interval = self.ramp.initial_interval;
    }

    /// Admits an attempt at `now`, or returns the time to wait.
    fn try_acquire(&mut self, now: Instant) -> Result<(), Duration> {
        if now < self.next_attempt {
            return Err(self.next_attempt - now);
        }
        self.next_attempt = now + self.interval;
        self.interval = self.interval.mul_f64(self.ramp.decay);
        Ok(())
    }
}

/// A pacer, and the FIFO queue of the attempts that wait for it.
struct PacedQueue {
    pacer: Mutex<Pacer>,
    waiters: tokio::sync::Mutex<()>,
}

impl PacedQueue {
    fn new(ramp: Ramp, now: Instant) -> Arc<Self> {
        Arc::new(Self { pacer: Mutex::new(Pacer::new(ramp, now)), waiters: tokio::sync::Mutex::default() })
    }

    /// Returns the guard that keeps later attempts behind this one, or the remaining delay if it is too long.
    async fn acquire(&self) -> Result<tokio::sync::MutexGuard<'_, ()>, Duration> {
        let guard = self.waiters.lock().await;
        loop {
            let acquired = self.pacer.lock().try_acquire(Instant::now());
            match acquired {
                Ok(()) => return Ok(guard),
                Err(delay) if delay > MAX_WAIT => return Err(delay),
                Err(delay) => tokio::time::sleep(delay).await,
            }
        }
    }

    fn is_blocked(&self, now: Instant) -> bool {
        now < self.pacer.lock().blocked_until
    }

    fn is_expired(&self, now: Instant) -> bool {
        now > self.pacer.lock().next_attempt + PACER_LIFETIME
    }
}

/// The rate limits of one channel. It delays nothing until a service has requested a delay.
#[derive(Default)]
pub(super) struct RateLimiter(Mutex<ActiveLimits>);

#[derive(Default)]
struct ActiveLimits {
    channel: Option<Arc<PacedQueue>>,
    destinations: HashMap<String, Arc<PacedQueue>>,
}

impl ActiveLimits {
    fn get_queues(&self, destination: &str, now: Instant) -> [Option<Arc<PacedQueue>>; 2] {
        [self.destinations.get(destination), self.channel.as_ref()]
            .map(|queue| queue.filter(|queue| !queue.is_expired(now)).cloned())
    }
}

impl RateLimiter {
    /// Waits until an attempt to `destination` may be made.
    pub async fn acquire(&self, destination: &str) -> Result<(), ChannelError> {
        let queues = self.0.lock().get_queues(destination, Instant::now());
        let mut guards = Vec::new();
        for queue in queues.iter().flatten() {
            guards.push(queue.acquire().await.map_err(|delay| {
                let message = format!("the service's rate limit lasts another {} s", delay.as_secs());
                ChannelError::failed(message).with_retry_after(delay)
            })?);
        }
        Ok(())
    }

    /// Returns true if a delay that the service requested applies to `destination` at `now`.
    pub fn is_blocked(&self, destination: &str, now: Instant) -> bool {
        self.0.lock().get_queues(destination, now).iter().flatten().any(|queue| queue.is_blocked(now))
    }

    pub fn record_retry_after(&self, destination: &str, retry_after: Duration, now: Instant) {
        let end = now + retry_after.min(MAX_RETRY_AFTER);
        let ActiveLimits { channel, destinations } = &mut *self.0.lock();
        destinations.retain(|_, queue| !queue.is_expired(now));
        let queue = destinations.entry(destination.into()).or_insert_with(|| PacedQueue::new(DESTINATION_RAMP, now));
        queue.pacer.lock().block_until(end);

        let mut ends: Vec<_> = destinations.values().map(|queue| queue.pacer.lock().blocked_until).collect();
        ends.sort_unstable_by(|a, b| b.cmp(a));
        // The channel is blocked for only as long as that many destinations are.
        if let Some(&channel_end) = ends.get(CHANNEL_LIMIT_THRESHOLD - 1).filter(|end| **end > now) {
            channel.get_or_insert_with(|| PacedQueue::new(CHANNEL_RAMP, now)).pacer.lock().block_until(channel_end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn attempts_resume_at_growing_rates() {
        let start = Instant::now();
        let mut pacer = Pacer::new(DESTINATION_RAMP, start);
        pacer.block_until(start + SECOND * 5);
        let mut now = start;
        let delays = [(); 4].map(|()| {
            let delay = pacer.try_acquire(now).unwrap_err();
            now += delay;
            pacer.try_acquire(now).unwrap();
            delay.as_millis()
        });
        assert_eq!(delays, [5000, 1000, 750, 562]);
    }

    #[test]
    fn a_limit_covers_the_channel_only_while_several_destinations_are_limited() {
        let limiter = RateLimiter::default();
        let now = Instant::now();
        limiter.record_retry_after("a", SECOND * 600, now);
        limiter.record_retry_after("b", SECOND * 5, now);
        assert!(limiter.is_blocked("a", now) && !limiter.is_blocked("other", now));
        limiter.record_retry_after("c", SECOND * 9, now);
        assert!(limiter.is_blocked("other", now + SECOND * 4) && !limiter.is_blocked("other", now + SECOND * 5));
    }

    #[tokio::test]
    async fn a_long_delay_fails_the_attempt_with_the_remaining_time() {
        let limiter = RateLimiter::default();
        limiter.record_retry_after("a", SECOND * 600, Instant::now());
        assert!(limiter.acquire("a").await.unwrap_err().retry_after.unwrap() > MAX_WAIT);
        assert_eq!(limiter.acquire("b").await, Ok(()));
    }
}
