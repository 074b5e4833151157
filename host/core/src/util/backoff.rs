//! Exponential backoff with jitter.

use std::time::Duration;

/// The upper bound on a delay that a service requests.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// The delays between attempts after a failure of a channel, the model or the disk.
///
/// The delay doubles with each consecutive failure, less a random jitter of up to half, which desynchronizes hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackoffConfig {
    /// The delay after the first failure; 500 ms by default.
    pub initial_delay: Duration,
    /// The maximum delay, unless a service requests more; one minute by default.
    pub max_delay: Duration,
    /// An attempt that lasts this long resets the failure count; one minute by default.
    pub stable_after: Duration,
}

impl Default for BackoffConfig {
    fn default() -> Self {
        let minute = Duration::from_secs(60);
        Self { initial_delay: Duration::from_millis(500), max_delay: minute, stable_after: minute }
    }
}

impl BackoffConfig {
    /// Returns the delay after a failure that `previous_failures` preceded. It is at least `retry_after`.
    pub fn compute_delay(&self, previous_failures: u32, retry_after: Option<Duration>) -> Duration {
        let ceiling = self.initial_delay.saturating_mul(2_u32.saturating_pow(previous_failures)).min(self.max_delay);
        ceiling.mul_f64(0.5 + fastrand::f64() / 2.0).max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER))
    }
}

/// A counter of consecutive failures.
#[derive(Debug)]
pub(crate) struct Backoff {
    config: BackoffConfig,
    failure_count: u32,
}

impl Backoff {
    pub fn new(config: BackoffConfig) -> Self {
        Self { config, failure_count: 0 }
    }

    /// Counts a failure, and returns the delay before the next attempt.
    pub fn record_failure(&mut self, retry_after: Option<Duration>) -> Duration {
        let delay = self.config.compute_delay(self.failure_count, retry_after);
        self.failure_count = self.failure_count.saturating_add(1);
        delay
    }

    pub fn reset_if_stable(&mut self, attempt_duration: Duration) {
        if attempt_duration >= self.config.stable_after {
            self.reset();
        }
    }

    pub fn reset(&mut self) {
        self.failure_count = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn delays_double_with_jitter_up_to_the_maximum() {
        let mut backoff = Backoff::new(BackoffConfig { initial_delay: SECOND, ..BackoffConfig::default() });
        let delays: Vec<_> = (0..100).map(|_| backoff.record_failure(None)).collect();
        for (delay, ceiling) in delays.iter().zip([1, 2, 4, 8, 16, 32].into_iter().chain(std::iter::repeat(60))) {
            assert!((SECOND * ceiling / 2..=SECOND * ceiling).contains(delay), "{delay:?} against {ceiling}");
        }
        assert!(delays[10..].iter().any(|delay| *delay != delays[9]));
    }

    #[test]
    fn only_a_stable_attempt_resets_the_delay() {
        let mut backoff = Backoff::new(BackoffConfig::default());
        for _ in 0..10 {
            backoff.record_failure(None);
        }
        backoff.reset_if_stable(SECOND * 59);
        assert!(backoff.record_failure(None) >= SECOND * 30);
        backoff.reset_if_stable(SECOND * 60);
        assert!(backoff.record_failure(None) < SECOND);
    }

    #[test]
    fn a_requested_delay_is_honoured_for_up_to_a_day() {
        let mut backoff = Backoff::new(BackoffConfig::default());
        assert_eq!(backoff.record_failure(Some(SECOND * 600)), SECOND * 600);
        assert_eq!(backoff.record_failure(Some(Duration::MAX)), MAX_RETRY_AFTER);
    }
}
