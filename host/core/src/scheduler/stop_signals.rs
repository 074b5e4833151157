//! Cancels the claims that a chat has stopped, through this host or another.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio_util::sync::CancellationToken;

use crate::{
    model::{HostId, ItemId, ItemState},
    sessions::STOPPED_NOTE,
    store::{ClaimResult, ClaimToken, ClaimedItem, NoticeState, Store, StoreError, StoreEvent},
};

/// The delay after a failed read, or after finding a claim that is committed and has no lease yet.
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// The cancellation state of one claim.
pub(crate) struct StopSignal {
    /// Also fires for any other cancellation of the claim's run.
    pub cancel: CancellationToken,
    is_stopped: AtomicBool,
}

impl StopSignal {
    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        self.cancel.cancel();
    }
}

/// The signal of each of this host's leases, by item and attempt.
pub(crate) struct StopSignals {
    listener_cancel: CancellationToken,
    signals: Mutex<HashMap<(ItemId, u32), Arc<StopSignal>>>,
}

impl StopSignals {
    pub(super) fn new(listener_cancel: CancellationToken) -> Self {
        Self { listener_cancel, signals: Mutex::default() }
    }

    pub(super) fn register_claim(&self, claimed: &ClaimedItem) -> Arc<StopSignal> {
        let signal = Arc::new(StopSignal {
            cancel: self.listener_cancel.child_token(),
            is_stopped: AtomicBool::new(claimed.is_stopped),
        });
        self.signals.lock().insert((claimed.token.item, claimed.token.attempt), signal.clone());
        signal
    }

    pub(super) fn unregister_claim(&self, token: &ClaimToken) {
        self.signals.lock().remove(&(token.item, token.attempt));
    }

    /// Fires the signal of each claim of `host` that the store marks as stopped. It never returns.
    pub async fn relay_requests(&self, store: &Store, host: HostId, mut events: broadcast::Receiver<StoreEvent>) -> ! {
        loop {
            match events.recv().await {
                Ok(StoreEvent::StopRequested) | Err(RecvError::Lagged(_)) => {
                    while !self.signal_stopped_claims(store, host).await.unwrap_or_default() {
                        tokio::time::sleep(RETRY_DELAY).await;
                    }
                }
                Ok(_) => {}
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
    }

    /// Returns true if every stopped claim had a signal.
    async fn signal_stopped_claims(&self, store: &Store, host: HostId) -> Result<bool, StoreError> {
        let tokens = store.list_stopped_claims(host).await?;
        let signals = self.signals.lock();
        let found: Vec<_> = tokens.iter().filter_map(|token| signals.get(&(token.item, token.attempt))).collect();
        found.iter().for_each(|signal| signal.stop());
        Ok(found.len() == tokens.len())
    }
}

/// Ends the input as its chat requested: with no retry, resend or failure notice. A completed input stays `done`.
///
/// Call it before adding transcript files to `result`, since it drops the files of the undelivered messages.
pub(crate) fn discard_stopped_input(result: &mut ClaimResult) {
    if result.state == ItemState::Done {
        return;
    }
    result.state = ItemState::Discarded;
    result.note = STOPPED_NOTE.into();
    result.delay = None;
    result.retry.notice = NoticeState::None;
    result.undelivered.clear();
    result.progress.blobs.clear();
}
