//! A [token bucket](https://en.wikipedia.org/wiki/Token_bucket) rate limiter. The caller supplies the clock reading.

use std::time::{Duration, Instant};

/// A reading of the monotonic quantity that refills a [`TokenBucket`].
pub trait RefillClock: Copy + Ord {
    /// Returns the ticks from `earlier` to `self`, or zero if `earlier` is the later reading.
    fn ticks_since(self, earlier: Self) -> u128;
}

/// Elapsed time. A tick is one nanosecond.
impl RefillClock for Instant {
    fn ticks_since(self, earlier: Self) -> u128 {
        self.saturating_duration_since(earlier).as_nanos()
    }
}

/// A cumulative counter, such as the total credit granted for received bytes. A tick is one increment.
impl RefillClock for u64 {
    fn ticks_since(self, earlier: Self) -> u128 {
        self.saturating_sub(earlier).into()
    }
}

/// Allows bursts of up to `capacity` tokens, and a sustained rate equal to the refill rate. A new bucket is full.
///
/// Refill beyond `capacity` is discarded, so a long idle period does not allow a larger burst.
#[derive(Clone, Debug)]
pub struct TokenBucket<C = Instant> {
    capacity: u64,
    ticks_per_token: u64,
    /// The balance is kept in ticks, so that frequent refills lose no fraction of a token.
    balance_ticks: u128,
    last_refill: C,
}

impl<C: RefillClock> TokenBucket<C> {
    /// Removes `count` tokens and returns `true`, or removes none and returns `false` if fewer are available.
    #[must_use]
    pub fn try_acquire(&mut self, count: u64, now: C) -> bool {
        self.refill(now);
        let Some(remaining) = self.balance_ticks.checked_sub(self.tokens_to_ticks(count)) else { return false };
        self.balance_ticks = remaining;
        true
    }

    /// Returns the number of whole tokens available at `now`.
    pub fn available_tokens(&self, now: C) -> u64 {
        (self.balance_at(now) / u128::from(self.ticks_per_token)) as u64
    }

    /// Discards all tokens, so that refill restarts from zero at `now`.
    pub fn drain(&mut self, now: C) {
        self.refill(now);
        self.balance_ticks = 0;
    }

    fn new_full(capacity: u64, ticks_per_token: u64, now: C) -> Self {
        let balance_ticks = u128::from(capacity) * u128::from(ticks_per_token);
        Self { capacity, ticks_per_token, balance_ticks, last_refill: now }
    }

    fn refill(&mut self, now: C) {
        self.balance_ticks = self.balance_at(now);
        // A stale reading must not move the clock back, or the same interval would be credited twice.
        self.last_refill = self.last_refill.max(now);
    }

    fn balance_at(&self, now: C) -> u128 {
        self.balance_ticks.saturating_add(now.ticks_since(self.last_refill)).min(self.tokens_to_ticks(self.capacity))
    }

    fn tokens_to_ticks(&self, count: u64) -> u128 {
        u128::from(count) * u128::from(self.ticks_per_token)
    }
}

impl TokenBucket<Instant> {
    /// Creates a bucket that gains one token per `refill_interval`, which is clamped to 1 ns..=`u64::MAX` ns.
    pub fn new(capacity: u64, refill_interval: Duration, now: Instant) -> Self {
        Self::new_full(capacity, u64::try_from(refill_interval.as_nanos()).unwrap_or(u64::MAX).max(1), now)
    }

    /// Returns the delay from `now` until `count` tokens are available, or `None` if `count` exceeds the capacity.
    pub fn time_until_available(&self, count: u64, now: Instant) -> Option<Duration> {
        if count > self.capacity {
            return None;
        }
        let missing_ticks = self.tokens_to_ticks(count).saturating_sub(self.balance_at(now));
        Some(Duration::from_nanos(u64::try_from(missing_ticks).unwrap_or(u64::MAX)))
    }
}

impl TokenBucket<u64> {
    /// Creates a bucket that gains one token per increment of a cumulative counter that starts at zero.
    pub fn with_counter(capacity: u64) -> Self {
        Self::new_full(capacity, 1, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn allows_a_burst_of_capacity_then_the_refill_rate() {
        let start = Instant::now();
        let mut bucket = TokenBucket::new(3, SECOND, start);
        assert!(bucket.try_acquire(3, start));
        assert!(!bucket.try_acquire(1, start + SECOND / 2));
        assert!(bucket.try_acquire(1, start + SECOND));
        assert!(!bucket.try_acquire(1, start + SECOND));
    }

    #[test]
    fn failed_acquire_removes_no_tokens() {
        let start = Instant::now();
        let mut bucket = TokenBucket::new(3, SECOND, start);
        assert!(!bucket.try_acquire(4, start));
        assert_eq!(bucket.available_tokens(start), 3);
    }

    #[test]
    fn refill_is_capped_at_capacity() {
        let start = Instant::now();
        let mut bucket = TokenBucket::new(3, SECOND, start);
        assert!(bucket.try_acquire(3, start + 1000 * SECOND));
        assert!(!bucket.try_acquire(1, start + 1000 * SECOND));
    }

    #[test]
    fn frequent_refills_keep_fractional_tokens() {
        let start = Instant::now();
        let mut bucket = TokenBucket::new(2, SECOND, start);
        bucket.drain(start);
        let acquired_count = (1..=100).filter(|&step| bucket.try_acquire(1, start + 3 * step * SECOND / 10)).count();
        assert_eq!(acquired_count, 30);
    }

    #[test]
    fn stale_clock_reading_is_not_credited_twice() {
        let start = Instant::now();
        let mut bucket = TokenBucket::new(3, SECOND, start);
        assert!(bucket.try_acquire(3, start + 2 * SECOND));
        assert!(!bucket.try_acquire(1, start));
        assert_eq!(bucket.available_tokens(start + 2 * SECOND), 0);
    }

    #[test]
    fn reports_the_time_until_tokens_are_available() {
        let start = Instant::now();
        let mut bucket = TokenBucket::new(3, SECOND, start);
        assert_eq!(bucket.time_until_available(3, start), Some(Duration::ZERO));
        bucket.drain(start);
        assert_eq!(bucket.time_until_available(2, start + SECOND / 2), Some(3 * SECOND / 2));
        assert_eq!(bucket.time_until_available(4, start), None);
    }

    #[test]
    fn counter_increments_refill_once_and_up_to_capacity() {
        let mut bucket = TokenBucket::with_counter(10);
        assert!(bucket.try_acquire(10, 0));
        assert!(bucket.try_acquire(4, 4));
        assert!(!bucket.try_acquire(1, 4));
        assert_eq!(bucket.available_tokens(u64::MAX), 10);
    }

    #[test]
    fn extreme_parameters_do_not_overflow() {
        let start = Instant::now();
        assert!(TokenBucket::new(u64::MAX, Duration::MAX, start).try_acquire(u64::MAX, start + SECOND));
        assert_eq!(TokenBucket::new(1, Duration::ZERO, start).available_tokens(start), 1);
    }
}
