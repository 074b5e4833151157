//! Recovers the messages that a socket missed during a downtime from the platform's history API. The host deduplicates
//! them against live events, so both must have the same id.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Result, host, log, task_queue::TaskQueue};

/// Must be below the 30 days for which the host keeps deduplication keys.
const MAX_AGE_DAYS: u64 = 7;
const MAX_REQUESTS: usize = 2000;
/// The time for which a connection must outlive an instant before every earlier event counts as received. It also
/// absorbs clock skew.
const CONFIRMATION_SECONDS: u64 = 60;

/// The time before which every message is committed or ignored. Store it in the cursor.
///
/// The default is the current time, so that a first start reads no history.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Watermark {
    unix_seconds: u64,
    /// The next value. It is not adopted at once, because a dead connection can still yield buffered frames.
    #[serde(skip)]
    candidate: Option<u64>,
}

impl Watermark {
    /// Returns the time in seconds since the Unix epoch.
    pub fn unix_seconds(self) -> u64 {
        self.unix_seconds
    }

    /// Records that a frame arrived at `now`, while no entry was uncommitted and no catch-up was pending. Returns true
    /// if the watermark advanced, which it does at most once a minute.
    pub fn advance(&mut self, now: SystemTime) -> bool {
        let now = to_unix_seconds(now);
        let candidate = *self.candidate.get_or_insert(now);
        let is_confirmed = now.abs_diff(candidate) >= CONFIRMATION_SECONDS;
        if is_confirmed {
            self.unix_seconds = candidate.min(now);
            self.candidate = Some(now);
        }
        is_confirmed
    }
}

impl Default for Watermark {
    fn default() -> Self {
        Self { unix_seconds: to_unix_seconds(SystemTime::now()), candidate: None }
    }
}

/// The pending history requests. It has no durable state: the watermark stays in place until it is finished, so an
/// interrupted catch-up is repeated.
#[derive(Debug)]
pub struct CatchUp<Task> {
    queue: TaskQueue<Task>,
    since: u64,
    request_count: usize,
}

impl<Task> CatchUp<Task> {
    /// Starts with `tasks`, for the messages after `watermark` that are at most 7 days old.
    pub fn new(watermark: Watermark, tasks: impl IntoIterator<Item = Task>) -> Self {
        let earliest = to_unix_seconds(SystemTime::now()).saturating_sub(MAX_AGE_DAYS * 24 * 3600);
        if watermark.unix_seconds < earliest {
            report_missed_messages(&format!("only the last {MAX_AGE_DAYS} days are read"));
        }
        Self { queue: TaskQueue::new(tasks), since: watermark.unix_seconds.max(earliest), request_count: 0 }
    }

    /// Returns true if no task remains.
    pub fn is_finished(&self) -> bool {
        self.queue.is_empty()
    }

    /// See [`TaskQueue::limit_timeout`].
    pub fn limit_timeout(&self, timeout: Duration) -> Duration {
        self.queue.limit_timeout(timeout)
    }

    /// Like [`TaskQueue::run_next`], but reports a dropped task to the operator. `execute` also receives the start of
    /// the period to read, in seconds since the Unix epoch.
    pub fn run_next(&mut self, execute: impl FnOnce(&Task, u64) -> Result<Vec<Task>>) {
        let result = self.queue.run_next(|task| {
            self.request_count += 1;
            execute(task, self.since)
        });
        if let Err(error) = result {
            report_missed_messages(&error.message);
        }
        if self.request_count >= MAX_REQUESTS && !self.is_finished() {
            report_missed_messages(&format!("the limit of {MAX_REQUESTS} history requests was reached"));
            self.queue = TaskQueue::new([]);
        }
    }
}

/// Tells the operator, in the log and in `chanbox status`, that a catch-up is incomplete because of `reason`.
pub fn report_missed_messages(reason: &str) {
    let message = format!("messages sent during a downtime may be unanswered: {reason}");
    log::warn(&message);
    host::set_condition("missed_messages", &message);
}

fn to_unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the watermark, initially 100, after a frame at each of `frame_times`.
    fn replay_frames(frame_times: &[u64]) -> u64 {
        let mut watermark: Watermark = serde_json::from_str("100").unwrap();
        for &seconds in frame_times {
            watermark.advance(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        }
        watermark.unix_seconds()
    }

    #[test]
    fn watermark_trails_a_live_connection() {
        assert_eq!(replay_frames(&[1000, 1059]), 100);
        assert_eq!(replay_frames(&[1000, 1030, 1060, 1090]), 1000);
        assert_eq!(replay_frames(&[1000, 1060, 1120]), 1060);
    }

    #[test]
    fn buffered_frames_after_a_suspend_do_not_skip_the_downtime() {
        assert_eq!(replay_frames(&[1000, 1030, 9000, 9001]), 1000);
    }

    #[test]
    fn watermark_follows_a_clock_that_is_set_back() {
        assert_eq!(replay_frames(&[9000, 9060, 1000]), 1000);
    }
}
