//! Limits the rate at which a channel stores large messages and commands, so that it cannot fill its disk quota unnoticed.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{store::NewInboxItem, util::TokenBucket};

/// Only the bytes beyond this size count, so ordinary messages are never delayed.
const FREE_MESSAGE_BYTES: usize = 16 << 10;
const BURST_BYTES: u64 = 128 << 20;
/// The interval for each byte, which allows 50 kB a second.
const REFILL_INTERVAL: Duration = Duration::from_micros(20);

/// Control commands bypass the inbox and its limits, but each stores a deduplication key.
const COMMAND_BURST: u64 = 1000;
const COMMAND_REFILL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct IntakeLimiter {
    bytes: Mutex<TokenBucket>,
    commands: Mutex<TokenBucket>,
}

impl IntakeLimiter {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            bytes: Mutex::new(TokenBucket::new(BURST_BYTES, REFILL_INTERVAL, now)),
            commands: Mutex::new(TokenBucket::new(COMMAND_BURST, COMMAND_REFILL_INTERVAL, now)),
        }
    }

    /// Waits until `items` may be stored. This method is cancel safe.
    pub async fn acquire(&self, items: &[NewInboxItem]) {
        let excess_bytes = items.iter().map(|item| item.entry_json.len().saturating_sub(FREE_MESSAGE_BYTES) as u64);
        acquire_tokens(&self.bytes, excess_bytes.sum::<u64>().min(BURST_BYTES)).await;
    }

    /// Waits until a control command may be executed. This method is cancel safe.
    pub async fn acquire_command(&self) {
        acquire_tokens(&self.commands, 1).await;
    }
}

async fn acquire_tokens(bucket: &Mutex<TokenBucket>, count: u64) {
    while !bucket.lock().try_acquire(count, Instant::now()) {
        let delay = bucket.lock().time_until_available(count, Instant::now());
        tokio::time::sleep(delay.unwrap_or_default()).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::{model::Task, store::SessionTarget};

    #[tokio::test]
    async fn after_a_burst_only_large_messages_wait() {
        let limiter = IntakeLimiter::new();
        let is_admitted = |size| {
            let target = SessionTarget::Shared("main".into());
            let entry_json = "x".repeat(size);
            let item = NewInboxItem { message_id: String::new(), entry_json, task: Task::Chat, target, hold: None };
            limiter.acquire(&[item]).now_or_never().is_some()
        };
        assert_eq!((0..10).filter(|_| is_admitted(15 << 20)).count(), 8);
        assert!(is_admitted(FREE_MESSAGE_BYTES));
    }

    #[tokio::test]
    async fn after_a_burst_commands_wait() {
        let limiter = IntakeLimiter::new();
        let is_admitted = || limiter.acquire_command().now_or_never().is_some();
        assert!((0..COMMAND_BURST).all(|_| is_admitted()));
        assert!(!(0..COMMAND_BURST).all(|_| is_admitted()));
    }
}
