//! Orders the work of one session on this host.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::model::SessionId;

/// The store frees a session when its item's final state is written. This lock also covers the notices that follow,
/// and a compaction that has no item.
#[derive(Default)]
pub(crate) struct SessionLocks(Mutex<HashMap<SessionId, Arc<tokio::sync::Mutex<()>>>>);

pub(crate) struct SessionGuard {
    locks: Arc<SessionLocks>,
    session: SessionId,
    guard: Option<OwnedMutexGuard<()>>,
}

impl SessionLocks {
    pub async fn lock(self: &Arc<Self>, session: &SessionId) -> SessionGuard {
        // Created first, so that a cancelled wait also removes the entry.
        let mut session_guard = SessionGuard { locks: self.clone(), session: session.clone(), guard: None };
        let mutex = self.0.lock().entry(session.clone()).or_default().clone();
        session_guard.guard = Some(mutex.lock_owned().await);
        session_guard
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        let mut locks = self.locks.0.lock();
        self.guard.take();
        if locks.get(&self.session).is_some_and(|mutex| Arc::strong_count(mutex) == 1) {
            locks.remove(&self.session);
        }
    }
}
