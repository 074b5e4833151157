//! Bounds the file content that concurrent runs hold in memory.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::contract::ChannelName;

/// The budget that all channels share. An agent typically holds two or three encoded copies in addition.
const SHARED_BUDGET_BYTES: usize = 64 << 20;

pub(crate) struct FileBudget {
    shared: Arc<Semaphore>,
    /// Lets one run of each channel proceed outside the shared budget, which others' slow downloads may be holding.
    guaranteed: Mutex<HashMap<ChannelName, Arc<Semaphore>>>,
}

/// A share of the budget, which is returned when this is dropped.
pub(super) struct FileReservation {
    _permit: OwnedSemaphorePermit,
}

impl FileBudget {
    pub fn new() -> Self {
        Self { shared: Arc::new(Semaphore::new(SHARED_BUDGET_BYTES)), guaranteed: Mutex::default() }
    }

    /// A run reserves all of its bytes at once, so that two runs cannot deadlock. One without files never waits.
    pub(super) async fn reserve(&self, channel: &ChannelName, bytes: u64) -> Option<FileReservation> {
        if bytes == 0 {
            return None;
        }
        let create_semaphore = || Arc::new(Semaphore::new(1));
        let guaranteed = self.guaranteed.lock().entry(channel.clone()).or_insert_with(create_semaphore).clone();
        let permit = tokio::select! {
            biased;
            permit = self.shared.clone().acquire_many_owned(bytes.min(SHARED_BUDGET_BYTES as u64) as u32) => permit,
            permit = guaranteed.acquire_owned() => permit,
        };
        Some(FileReservation { _permit: permit.ok()? })
    }
}
