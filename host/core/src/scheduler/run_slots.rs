//! Limits the number of concurrent runs, and keeps one channel from taking every slot.

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::contract::ChannelName;

/// A channel may take a slot only while it holds fewer than this many times the number of free ones. This is the
/// dynamic threshold of Choudhury and Hahne: it leaves slots for other channels without reserving a fixed share.
const SHARE_FACTOR: usize = 8;

pub(super) struct RunSlots {
    semaphore: Arc<Semaphore>,
    counts: Mutex<HashMap<ChannelName, usize>>,
    has_agent_limit: AtomicBool,
    /// Signals each release.
    pub released: Notify,
}

/// One of the slots for concurrent runs.
pub(super) struct RunPermit {
    slots: Arc<RunSlots>,
    channel: ChannelName,
    permit: Option<OwnedSemaphorePermit>,
}

impl RunSlots {
    pub fn new(slot_count: NonZeroUsize) -> Arc<Self> {
        let semaphore = Arc::new(Semaphore::new(slot_count.get().min(Semaphore::MAX_PERMITS)));
        Arc::new(Self {
            semaphore,
            counts: Mutex::default(),
            has_agent_limit: AtomicBool::new(false),
            released: Notify::new(),
        })
    }

    /// Applies [`Agent::max_concurrent_runs`](crate::Agent::max_concurrent_runs), before the first claim.
    pub fn set_agent_limit(&self, max_runs: NonZeroUsize) {
        self.has_agent_limit.store(true, Ordering::Relaxed);
        self.semaphore.forget_permits(self.semaphore.available_permits().saturating_sub(max_runs.get()));
    }

    pub fn has_agent_limit(&self) -> bool {
        self.has_agent_limit.load(Ordering::Relaxed)
    }

    /// Returns the number of items to claim next, and the channels that have reached their share.
    pub fn compute_claim_limits(&self, is_shared: bool) -> (usize, Vec<ChannelName>) {
        let free_count = self.semaphore.available_permits();
        if !is_shared {
            return (free_count, Vec::new());
        }
        // The last slot is for a channel that has none, however few slots there are.
        let max_count = if free_count > 1 { free_count.saturating_mul(SHARE_FACTOR) } else { 1 };
        let counts = self.counts.lock();
        let saturated = counts.iter().filter(|(_, count)| **count >= max_count);
        // A small batch cannot overshoot a channel's share by much.
        (free_count.div_ceil(SHARE_FACTOR), saturated.map(|(channel, _)| channel.clone()).collect())
    }

    pub async fn acquire(self: &Arc<Self>, channel: &ChannelName) -> RunPermit {
        let permit = self.semaphore.clone().acquire_owned().await.ok();
        *self.counts.lock().entry(channel.clone()).or_default() += 1;
        RunPermit { slots: self.clone(), channel: channel.clone(), permit }
    }
}

impl Drop for RunPermit {
    fn drop(&mut self) {
        let mut counts = self.slots.counts.lock();
        match counts.get_mut(&self.channel) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                counts.remove(&self.channel);
            }
        }
        self.permit.take();
        self.slots.released.notify_waiters();
    }
}
