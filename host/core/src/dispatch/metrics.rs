//! Per-channel counters and latency histograms.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use crate::contract::{Outcome, Verdict};

/// The traffic of one channel since it was added. Replacing the channel does not reset it.
#[derive(Debug)]
pub struct ChannelMetrics {
    entry_counts: Mutex<BTreeMap<Verdict, u64>>,
    attempt_counts: Mutex<BTreeMap<Outcome, u64>>,
    total_attempt_time: Mutex<Duration>,
    /// The duration of each send and action, in seconds.
    pub attempt_duration: Histogram,
    /// The time from an item's admission to its first claim, in seconds.
    pub queue_duration: Histogram,
    /// The time from a claim to its end, in seconds.
    pub run_duration: Histogram,
}

impl Default for ChannelMetrics {
    fn default() -> Self {
        // From 1 ms to 262 s.
        let create_histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 10));
        Self {
            entry_counts: Mutex::default(),
            attempt_counts: Mutex::default(),
            total_attempt_time: Mutex::default(),
            attempt_duration: create_histogram(),
            queue_duration: create_histogram(),
            run_duration: create_histogram(),
        }
    }
}

impl ChannelMetrics {
    /// The number of submitted entries that received `verdict`.
    pub fn entry_count(&self, verdict: Verdict) -> u64 {
        self.entry_counts.lock().get(&verdict).copied().unwrap_or_default()
    }

    /// The number of sends and actions that ended with `outcome`.
    pub fn attempt_count(&self, outcome: Outcome) -> u64 {
        self.attempt_counts.lock().get(&outcome).copied().unwrap_or_default()
    }

    /// The total duration of all sends and actions.
    pub fn total_attempt_time(&self) -> Duration {
        *self.total_attempt_time.lock()
    }

    pub(crate) fn record_entries(&self, verdicts: &[Verdict]) {
        let mut counts = self.entry_counts.lock();
        verdicts.iter().for_each(|&verdict| *counts.entry(verdict).or_default() += 1);
    }

    pub(super) fn record_attempt(&self, outcome: Outcome, duration: Duration) {
        *self.attempt_counts.lock().entry(outcome).or_default() += 1;
        *self.total_attempt_time.lock() += duration;
        self.attempt_duration.observe(duration.as_secs_f64());
    }
}
