//! The work that a run has not stored yet.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::{
    model::{Blob, SendResult, StoredRow},
    store::{RunProgress, StoreError},
};

/// Transcript rows and send results are stored with the next write that is needed anyway. A reply therefore costs one
/// commit between the model's answer and the request, and data from a failed write goes with the following one.
#[derive(Default)]
pub(super) struct ProgressBuffer {
    unsaved: Mutex<RunProgress>,
    has_side_effects: AtomicBool,
}

impl ProgressBuffer {
    pub fn push_row(&self, row: StoredRow, blobs: Vec<Blob>) {
        let mut unsaved = self.unsaved.lock();
        unsaved.rows.push(row);
        unsaved.blobs.extend(blobs);
    }

    pub fn push_send_result(&self, result: SendResult) {
        self.unsaved.lock().send_results.push(result);
    }

    pub fn get_unsaved(&self) -> RunProgress {
        self.unsaved.lock().clone()
    }

    /// Returns true once the run may have had a side effect, after which it is never requeued.
    pub fn has_side_effects(&self) -> bool {
        self.has_side_effects.load(Ordering::Relaxed)
    }

    pub fn mark_side_effects(&self) {
        self.has_side_effects.store(true, Ordering::Relaxed);
    }

    /// Passes the unsaved work to `write`, which stores the side-effect flag too, and clears it on success.
    pub async fn save_with<T, F>(&self, write: impl FnOnce(RunProgress) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let saved = self.get_unsaved();
        // The write may happen even if this future is dropped, so the flag is set first.
        let had_side_effects = self.has_side_effects.swap(true, Ordering::Relaxed);
        let value = write(saved.clone())
            .await
            .inspect_err(|_| self.has_side_effects.store(had_side_effects, Ordering::Relaxed))?;
        let mut unsaved = self.unsaved.lock();
        let last_saved_row = saved.rows.last().map(|stored| stored.row.id);
        unsaved.rows.retain(|stored| Some(stored.row.id) > last_saved_row);
        unsaved.blobs.retain(|blob| saved.blobs.iter().all(|saved| saved.id != blob.id));
        unsaved.send_results.retain(|result| saved.send_results.iter().all(|saved| saved.id != result.id));
        Ok(value)
    }
}
