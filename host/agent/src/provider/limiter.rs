//! Limits the concurrent model requests, and adapts the limit to the server's errors and latency.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

const INITIAL_LIMIT: usize = 8;
/// One request that hangs must not block all others.
const MIN_LIMIT: f64 = 2.0;
const MAX_LIMIT: usize = 1024;
/// The increase per response while the server shows no overload. The limit then quadruples in each round trip.
const FAST_INCREASE: f64 = 3.0;
/// After an overload, the limit grows by only one per round trip for this long.
const RECOVERY_PERIOD: Duration = Duration::from_secs(10);
/// A server that queues its requests is overloaded once its first event takes this fraction of `timeout`. The limit
/// grows only below half of that latency, because the effect of an increase is seen one round trip later.
const TARGET_LATENCY_DIVISOR: u32 = 8;

pub(super) struct ConcurrencyLimiter {
    permits: Semaphore,
    state: Mutex<LimitState>,
}

/// One request in flight.
pub(super) struct RequestPermit<'a> {
    limiter: &'a ConcurrencyLimiter,
    started_at: Instant,
    first_event_at: OnceLock<Instant>,
}

struct LimitState {
    limit: f64,
    max_limit: f64,
    target_latency: Duration,
    in_flight: usize,
    /// The permits that exist, available or in use. It exceeds the limit until enough requests have ended.
    permit_count: usize,
    decreased_at: Option<Instant>,
}

impl ConcurrencyLimiter {
    pub fn new(timeout: Duration) -> Self {
        // Each request can hold a connection, and the replies need file descriptors too.
        let max_connections = getrlimit(Resource::Nofile).current.map_or(MAX_LIMIT, |limit| limit as usize / 4);
        let state = LimitState::new(timeout, max_connections.clamp(INITIAL_LIMIT, MAX_LIMIT));
        Self { permits: Semaphore::new(state.permit_count), state: Mutex::new(state) }
    }

    /// Waits for a permit, in the order of the calls.
    pub async fn acquire_permit(&self) -> RequestPermit<'_> {
        self.permits.acquire().await.expect("the semaphore is never closed").forget();
        self.state.lock().in_flight += 1;
        RequestPermit { limiter: self, started_at: Instant::now(), first_event_at: OnceLock::new() }
    }
}

impl RequestPermit<'_> {
    pub fn record_event(&self) {
        self.first_event_at.get_or_init(Instant::now);
    }

    pub fn record_success(&self) {
        let now = Instant::now();
        let latency = *self.first_event_at.get().unwrap_or(&now) - self.started_at;
        self.limiter.state.lock().record_success(self.started_at, latency, now);
    }

    pub fn record_overload(&self) {
        self.limiter.state.lock().record_overload(self.started_at, Instant::now());
    }
}

impl Drop for RequestPermit<'_> {
    fn drop(&mut self) {
        let ConcurrencyLimiter { permits, state } = self.limiter;
        let mut state = state.lock();
        let limit = state.limit as usize;
        state.in_flight -= 1;
        state.permit_count -= 1;
        state.permit_count -= permits.forget_permits(state.permit_count.saturating_sub(limit));
        permits.add_permits(limit.saturating_sub(state.permit_count));
        state.permit_count = state.permit_count.max(limit);
    }
}

impl LimitState {
    fn new(timeout: Duration, max_limit: usize) -> Self {
        Self {
            limit: INITIAL_LIMIT as f64,
            max_limit: max_limit as f64,
            target_latency: timeout / TARGET_LATENCY_DIVISOR,
            in_flight: 0,
            permit_count: INITIAL_LIMIT,
            decreased_at: None,
        }
    }

    fn record_success(&mut self, started_at: Instant, latency: Duration, now: Instant) {
        if latency > self.target_latency {
            // A model that is slow for each request would otherwise be limited to the minimum.
            let floor =
                if latency > self.target_latency * 4 { MIN_LIMIT } else { self.limit.min(INITIAL_LIMIT as f64) };
            self.record_overload(started_at, now);
            self.limit = self.limit.max(floor);
        } else if latency <= self.target_latency / 2 && (self.in_flight * 2) as f64 >= self.limit {
            // Requests that leave most of the limit unused show nothing about a higher one.
            let is_recovering = self.decreased_at.is_some_and(|time| now - time < RECOVERY_PERIOD);
            let increase = if is_recovering { self.limit.recip() } else { FAST_INCREASE };
            self.limit = self.max_limit.min(self.limit + increase);
        }
    }

    /// A request that started before the last decrease does not count again, and one that ran alone caused no overload.
    fn record_overload(&mut self, started_at: Instant, now: Instant) {
        if self.in_flight > 1 && self.decreased_at.is_none_or(|time| started_at >= time) {
            self.limit = (self.limit / 2.0).max(MIN_LIMIT);
            self.decreased_at = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use futures_util::FutureExt;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(180);

    /// Simulates 1,000 requests to a server with `slot_count` slots and a queue. Returns the longest latency and the
    /// total time.
    fn simulate_server(slot_count: usize, service_time: Duration) -> (Duration, Duration) {
        let mut state = LimitState::new(TIMEOUT, MAX_LIMIT);
        let start = Instant::now();
        let mut now = start;
        let mut slots_free_at = VecDeque::from(vec![start; slot_count]);
        let mut requests = VecDeque::new();
        let mut max_latency = Duration::ZERO;
        for _ in 0..1000 {
            while requests.len() < state.limit as usize {
                let ends_at = slots_free_at.pop_front().unwrap().max(now) + service_time;
                slots_free_at.push_back(ends_at);
                requests.push_back((now, ends_at));
            }
            state.in_flight = requests.len();
            let (started_at, ends_at) = requests.pop_front().unwrap();
            now = ends_at;
            state.record_success(started_at, now - started_at, now);
            max_latency = max_latency.max(now - started_at);
        }
        (max_latency, now - start)
    }

    #[test]
    fn requests_to_a_one_slot_server_do_not_time_out() {
        for seconds in [0.2, 1.0, 5.0, 20.0] {
            let (max_latency, _) = simulate_server(1, Duration::from_secs_f64(seconds));
            assert!(max_latency < TIMEOUT, "{seconds} s per request: {max_latency:?}");
        }
    }

    #[test]
    fn the_limit_grows_quickly_for_a_server_with_many_slots() {
        let (_, total_time) = simulate_server(10_000, Duration::from_secs(2));
        assert!(total_time <= Duration::from_secs(10), "{total_time:?}");
    }

    #[tokio::test]
    async fn concurrent_rejections_halve_the_limit_once() {
        let limiter = ConcurrencyLimiter::new(TIMEOUT);
        let acquire_all = || Vec::from_iter(std::iter::from_fn(|| limiter.acquire_permit().now_or_never()));
        for expected_count in [8, 4, 2, 2] {
            let permits = acquire_all();
            assert_eq!(permits.len(), expected_count);
            permits.iter().for_each(RequestPermit::record_overload);
        }
    }

    #[tokio::test]
    async fn sequential_requests_do_not_raise_the_limit() {
        let limiter = ConcurrencyLimiter::new(TIMEOUT);
        for _ in 0..100 {
            limiter.acquire_permit().await.record_success();
        }
        assert_eq!(limiter.permits.available_permits(), INITIAL_LIMIT);
    }
}
