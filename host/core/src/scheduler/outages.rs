//! Tracks failures of the model and the store, and computes the delays that follow. It does no I/O.

use std::{
    collections::HashMap,
    ops::Range,
    time::{Duration, Instant},
};

use crate::{
    model::{ItemId, SessionId},
    util::{Backoff, BackoffConfig, MAX_RETRY_AFTER},
};

/// An input fails once it has had this many outages while other input was succeeding.
const MAX_ISOLATED_FAILURES: u32 = 3;

pub(super) struct OutageTracker {
    backoff: Backoff,
    /// The host-wide backoff, which a success ends.
    pause: Option<Range<Instant>>,
    /// The end of the delay that the provider requested, which a success does not shorten.
    retry_at: Option<Instant>,
    /// The time of the first model outage since the last success.
    outage_start: Option<Instant>,
    /// The session of the latest model outage, unless a run has succeeded since.
    last_failed_session: Option<SessionId>,
    /// The items whose last run ended in a model outage.
    failing_items: HashMap<ItemId, FailingItem>,
}

#[derive(Default)]
struct FailingItem {
    /// True if another run has succeeded since this item first failed, and no other session has failed since.
    is_isolated: bool,
    isolated_failure_count: u32,
}

/// A run that ended in a model outage.
pub(super) struct OutageReport<'a> {
    pub item: ItemId,
    pub session: &'a SessionId,
    pub claimed_at: Instant,
    pub retry_after: Option<Duration>,
}

impl OutageTracker {
    pub fn new(config: BackoffConfig) -> Self {
        Self {
            backoff: Backoff::new(config),
            pause: None,
            retry_at: None,
            outage_start: None,
            last_failed_session: None,
            failing_items: HashMap::new(),
        }
    }

    /// Returns the time for which no item may be claimed.
    pub fn get_remaining_pause(&self, now: Instant) -> Option<Duration> {
        let end = self.pause.as_ref().map(|pause| pause.end).max(self.retry_at)?;
        (end > now).then(|| end - now)
    }

    pub fn get_outage_duration(&self, now: Instant) -> Option<Duration> {
        self.outage_start.map(|start| now - start)
    }

    /// Pauses every session. Work that began before the current pause failed for the same cause, so it does not extend it.
    pub fn pause_all(&mut self, started_at: Instant, now: Instant) {
        if self.pause.as_ref().is_none_or(|pause| started_at > pause.start) {
            self.pause = Some(now..now + self.backoff.record_failure(None));
        }
    }

    /// Returns true if the input itself is the likely cause, and has used up its attempts.
    ///
    /// Since one input may be the cause, other sessions wait only if the provider asks, or if a different session failed last.
    pub fn record_outage(&mut self, report: OutageReport<'_>, now: Instant) -> bool {
        self.outage_start.get_or_insert(now);
        let previous_session = self.last_failed_session.replace(report.session.clone());
        if previous_session.is_some_and(|session| session != *report.session) {
            self.pause_all(report.claimed_at, now);
            self.failing_items.values_mut().for_each(|item| item.is_isolated = false);
        }
        if let Some(retry_after) = report.retry_after {
            self.retry_at = self.retry_at.max(Some(now + retry_after.min(MAX_RETRY_AFTER)));
            return false;
        }
        let item = self.failing_items.entry(report.item).or_default();
        item.isolated_failure_count += u32::from(item.is_isolated);
        item.isolated_failure_count >= MAX_ISOLATED_FAILURES && self.failing_items.remove(&report.item).is_some()
    }

    /// Returns true if this ends a host-wide backoff.
    pub fn record_success(&mut self, item: ItemId) -> bool {
        self.failing_items.remove(&item);
        self.failing_items.values_mut().for_each(|item| item.is_isolated = true);
        self.outage_start = None;
        self.last_failed_session = None;
        self.backoff.reset();
        self.pause.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn create_tracker() -> OutageTracker {
        OutageTracker::new(BackoffConfig { initial_delay: SECOND, ..BackoffConfig::default() })
    }

    /// Each item is in a session of its own.
    fn fail_item(tracker: &mut OutageTracker, item: i64, claimed_at: Instant, now: Instant) -> bool {
        let session = item.to_string().into();
        tracker
            .record_outage(OutageReport { item: ItemId(item), session: &session, claimed_at, retry_after: None }, now)
    }

    #[test]
    fn concurrent_failures_raise_the_backoff_once_and_a_success_ends_it() {
        let mut tracker = create_tracker();
        let start = Instant::now();
        let now = start + SECOND;
        fail_item(&mut tracker, 0, start, now);
        assert_eq!(tracker.get_remaining_pause(now), None);
        for item in 1..100 {
            fail_item(&mut tracker, item, start, now);
        }
        assert!(tracker.get_remaining_pause(now).unwrap() <= SECOND);
        assert!(tracker.record_success(ItemId(100)));
        assert_eq!((tracker.get_remaining_pause(now), tracker.get_outage_duration(now)), (None, None));
    }

    #[test]
    fn a_success_does_not_shorten_a_requested_delay() {
        let mut tracker = create_tracker();
        let now = Instant::now();
        let report =
            OutageReport { item: ItemId(1), session: &"a".into(), claimed_at: now, retry_after: Some(SECOND * 9) };
        tracker.record_outage(report, now);
        tracker.record_success(ItemId(2));
        assert_eq!(tracker.get_remaining_pause(now), Some(SECOND * 9));
    }

    #[test]
    fn an_input_is_blamed_only_while_other_input_succeeds() {
        let mut tracker = create_tracker();
        let now = Instant::now();
        assert!((0..20).all(|_| !fail_item(&mut tracker, 1, now, now)));
        tracker.record_success(ItemId(2));
        assert!((0..20).all(|_| !fail_item(&mut tracker, 1, now, now) && !fail_item(&mut tracker, 3, now, now)));
        tracker.record_success(ItemId(3));
        assert_eq!([(); 2].map(|()| fail_item(&mut tracker, 1, now, now)), [false, true]);
    }
}
