//! A listener may request a restart in a new instance, which is the only way for some language runtimes to free memory.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use chanbox_core::{Batch, ChannelError, ErrorKind, ReceiveError, Sink, Verdict};
use parking_lot::Mutex;

/// Bytes that `listen` must receive before it may restart. A restart resets the fuel budget, so a guest could
/// otherwise get unlimited fuel.
const MIN_RECEIVED_BYTES: u64 = 1 << 20;

/// Returns `true` if `error` requests an immediate restart, and `received_bytes` is enough to allow one.
pub(super) fn should_restart(error: &ChannelError, received_bytes: u64) -> bool {
    error.kind == ErrorKind::Failed && error.retry_after == Some(Duration::ZERO) && received_bytes >= MIN_RECEIVED_BYTES
}

/// A sink that records the last committed cursor, from which the next instance resumes.
pub(super) struct CursorTrackingSink {
    sink: Arc<dyn Sink>,
    cursor: Mutex<Option<String>>,
}

impl CursorTrackingSink {
    pub fn new(sink: Arc<dyn Sink>, cursor: Option<String>) -> Self {
        Self { sink, cursor: Mutex::new(cursor) }
    }

    pub fn cursor(&self) -> Option<String> {
        self.cursor.lock().clone()
    }
}

#[async_trait]
impl Sink for CursorTrackingSink {
    async fn receive(&self, batch: Batch, timeout: Option<Duration>) -> Result<Vec<Verdict>, ReceiveError> {
        let cursor = batch.cursor.clone();
        let verdicts = self.sink.receive(batch, timeout).await?;
        if cursor.is_some() {
            *self.cursor.lock() = cursor;
        }
        Ok(verdicts)
    }

    fn allows(&self, sender_id: &str) -> bool {
        self.sink.allows(sender_id)
    }
}
