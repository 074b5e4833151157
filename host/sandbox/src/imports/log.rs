//! Writes a guest's output to the host's log, escaped, truncated and rate-limited.

use std::time::{Duration, Instant};

use chanbox_core::{ChannelName, Escaped, TokenBucket};
use parking_lot::Mutex;

use super::bindings::imported::host::Level;

pub(super) const MAX_LINE_CHARS: usize = 2000;
const LINES_PER_INTERVAL: u64 = 100;
const REFILL_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct GuestLog {
    channel: ChannelName,
    limiter: Mutex<LogLimiter>,
}

impl GuestLog {
    pub fn new(channel: ChannelName) -> Self {
        Self { channel, limiter: Mutex::new(LogLimiter::new(Instant::now())) }
    }

    pub fn write_line(&self, level: Level, line: &str) {
        let channel = self.channel.as_str();
        let line = Escaped::truncated(line, MAX_LINE_CHARS);
        let decision = self.limiter.lock().admit_line(Instant::now());
        match decision {
            LogDecision::Write => match level {
                Level::Debug => tracing::debug!(target: "chanbox::guest", channel, "{line}"),
                Level::Info => tracing::info!(target: "chanbox::guest", channel, "{line}"),
                Level::Warn => tracing::warn!(target: "chanbox::guest", channel, "{line}"),
                Level::Error => tracing::error!(target: "chanbox::guest", channel, "{line}"),
            },
            LogDecision::DropWithWarning => {
                tracing::warn!(channel, "connector log rate limit exceeded; dropping lines")
            }
            LogDecision::Drop => {}
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum LogDecision {
    Write,
    DropWithWarning,
    Drop,
}

/// Refills its buckets in one step per interval, so that a flood yields contiguous lines and not scattered ones.
struct LogLimiter {
    created_at: Instant,
    lines: TokenBucket<u64>,
    /// Limits the warnings about dropped lines, which would otherwise flood the log themselves.
    warnings: TokenBucket<u64>,
}

impl LogLimiter {
    fn new(now: Instant) -> Self {
        Self {
            created_at: now,
            lines: TokenBucket::with_counter(LINES_PER_INTERVAL),
            warnings: TokenBucket::with_counter(1),
        }
    }

    fn admit_line(&mut self, now: Instant) -> LogDecision {
        let interval_count = (now - self.created_at).as_secs() / REFILL_INTERVAL.as_secs();
        if self.lines.try_acquire(1, interval_count * LINES_PER_INTERVAL) {
            LogDecision::Write
        } else if self.warnings.try_acquire(1, interval_count) {
            LogDecision::DropWithWarning
        } else {
            LogDecision::Drop
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_interval_allows_its_line_limit_and_one_warning() {
        let start = Instant::now();
        let mut limiter = LogLimiter::new(start);
        for interval_index in [0, 1, 50] {
            let interval_start = start + interval_index * REFILL_INTERVAL;
            for _ in 0..LINES_PER_INTERVAL {
                assert_eq!(limiter.admit_line(interval_start), LogDecision::Write);
            }
            assert_eq!(limiter.admit_line(interval_start), LogDecision::DropWithWarning);
            assert_eq!(limiter.admit_line(interval_start + REFILL_INTERVAL * 9 / 10), LogDecision::Drop);
        }
    }
}
