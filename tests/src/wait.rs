//! Bounded waits. On a timeout the test panics, and its fixtures print their logs as they are dropped.

use std::time::Duration;

/// Generous, because it bounds only failing tests, and a loaded machine must not fail a correct one.
const TIMEOUT: Duration = Duration::from_secs(120);
const INITIAL_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Awaits `future`. Panics with `description` on a timeout.
pub async fn with_timeout<T>(description: &str, future: impl Future<Output = T>) -> T {
    match tokio::time::timeout(TIMEOUT, future).await {
        Ok(output) => output,
        Err(_) => panic!("timed out after {TIMEOUT:?} waiting for {description}"),
    }
}

/// Polls `condition` until it returns true. Panics with `description` on a timeout.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    // Many conditions spawn a process, so polling backs off to leave the CPU to the code under test.
    let mut interval = INITIAL_POLL_INTERVAL;
    let poll = async {
        while !condition().await {
            tokio::time::sleep(interval).await;
            interval = (interval * 2).min(MAX_POLL_INTERVAL);
        }
    };
    with_timeout(description, poll).await;
}
