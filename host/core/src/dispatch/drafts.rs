//! The rate limits of a channel's drafts, and the send that replaces a draft.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{binding::Binding, context::CallContext};
use crate::{
    contract::{ChannelError, ChannelName, Delivery, Draft, DraftLimits, Outbound},
    util::TokenBucket,
};

/// A channel may use the updates of this many seconds in one burst.
const BURST_SECONDS: u64 = 10;

/// A draft that a send to its recipient may replace. Only a run creates one.
pub struct DraftSlot {
    channel: ChannelName,
    /// The draft's destination and thread.
    recipient: Outbound,
    /// Empty during the send: if that is dropped, the message may be the reply, and must not be deleted.
    draft: Mutex<Option<Draft>>,
}

impl DraftSlot {
    pub(crate) fn new(channel: ChannelName, recipient: Outbound, draft: Draft) -> Self {
        Self { channel, recipient, draft: Mutex::new(Some(draft)) }
    }

    /// Removes the draft, and returns it if it still has a message.
    pub(crate) fn take_draft(&self) -> Option<Draft> {
        self.draft.lock().take().filter(|draft| !draft.message_id.is_empty())
    }

    /// An edit can neither attach a file nor change the message that it replies to.
    fn is_replaceable_by(&self, channel: &ChannelName, message: &Outbound) -> bool {
        *channel == self.channel
            && message.destination == self.recipient.destination
            && message.thread_id == self.recipient.thread_id
            && message.reply_to == self.recipient.reply_to
            && message.files.is_empty()
    }
}

/// Bounds the rate and the concurrency of one channel's draft calls.
pub(super) struct DraftLimiter {
    updates: Mutex<TokenBucket>,
    calls: Semaphore,
}

impl DraftLimiter {
    pub fn new(limits: DraftLimits) -> Self {
        let max_per_minute = limits.max_per_minute.max(1);
        let capacity = (u64::from(max_per_minute) * BURST_SECONDS).div_ceil(60);
        Self {
            updates: Mutex::new(TokenBucket::new(capacity, Duration::from_mins(1) / max_per_minute, Instant::now())),
            calls: Semaphore::new(limits.max_concurrent_calls.min(Semaphore::MAX_PERMITS)),
        }
    }
}

impl Binding {
    /// Returns a permit for one update, unless the service or the channel's draft limits require a delay.
    pub fn try_acquire_draft_update(&self, destination: &str) -> Option<SemaphorePermit<'_>> {
        let now = Instant::now();
        if self.rate_limiter.is_blocked(destination, now) {
            return None;
        }
        let permit = self.draft_limiter.calls.try_acquire().ok()?;
        self.draft_limiter.updates.lock().try_acquire(1, now).then_some(permit)
    }

    /// Waits for a permit for one deletion. Each draft is deleted once, so the update rate bounds the deletions too.
    pub async fn acquire_draft_deletion(&self) -> SemaphorePermit<'_> {
        self.draft_limiter.calls.acquire().await.expect("the semaphore is never closed")
    }

    /// Delays updates and sends to `destination`, as the service requested in its response to an update.
    pub fn record_draft_retry_after(&self, destination: &str, delay: Duration) {
        self.rate_limiter.record_retry_after(destination, delay, Instant::now());
    }

    /// Sends `message`, in place of the caller's draft if it can replace that.
    pub(super) async fn send_or_replace_draft(
        &self,
        message: &Outbound,
        context: &CallContext,
    ) -> Result<Delivery, ChannelError> {
        if let Some(slot) = &context.draft
            && slot.is_replaceable_by(&self.name, message)
            && let Some(mut draft) = slot.take_draft()
        {
            let result = self.channel.replace_draft(&mut draft, message, &context.cancel).await;
            *slot.draft.lock() = Some(draft);
            return result;
        }
        self.channel.send(message, &context.cancel).await
    }
}
