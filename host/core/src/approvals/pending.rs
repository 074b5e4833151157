//! The approvals that this host's runs are waiting for. The store holds each approval and its decision.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio_util::sync::CancellationToken;

use crate::{
    events::EventBus,
    model::{Approval, ApprovalOutcome, EventKind, SessionId},
    store::{ClaimToken, Store, StoreError, StoreEvent},
    util::{Escaped, Shutdown},
};

pub(crate) struct PendingApprovals {
    store: Store,
    events: Arc<EventBus>,
    shutdown: Shutdown,
    /// Each token fires when its approval has a decision.
    waiters: Mutex<HashMap<String, CancellationToken>>,
}

impl PendingApprovals {
    pub fn new(store: Store, events: Arc<EventBus>, shutdown: Shutdown) -> Self {
        Self { store, events, shutdown, waiters: Mutex::default() }
    }

    pub async fn open(&self, claim: &ClaimToken, approval: Approval) -> Result<OpenApproval<'_>, StoreError> {
        let open = OpenApproval {
            pending: self,
            id: approval.id.clone(),
            session: approval.session_id.clone(),
            decided: CancellationToken::new(),
            outcome: None,
        };
        self.waiters.lock().insert(open.id.clone(), open.decided.clone());
        self.store.create_approval(claim, approval.clone()).await?;
        let tool = Escaped::truncated(&approval.tool_name, 64);
        tracing::info!(session = %open.session, %tool, approval = open.id, "a tool call waits for the approval");
        self.events.publish(&open.session, EventKind::ApprovalRequested { approval });
        Ok(open)
    }

    /// Wakes each waiter whose approval is decided, through any host. It never returns.
    pub async fn relay_decisions(&self, mut events: broadcast::Receiver<StoreEvent>) -> ! {
        loop {
            match events.recv().await {
                Ok(StoreEvent::InboxChanged | StoreEvent::StopRequested) => {}
                Ok(StoreEvent::ApprovalDecided(id)) => {
                    if let Some(decided) = self.waiters.lock().get(&id) {
                        decided.cancel();
                    }
                }
                Err(RecvError::Lagged(_)) => self.wake_decided_waiters().await,
                Err(RecvError::Closed) => std::future::pending().await,
            }
        }
    }

    async fn wake_decided_waiters(&self) {
        let waiters = self.waiters.lock().clone();
        for (id, decided) in waiters {
            if self.store.is_approval_decided(&id).await.unwrap_or_default() {
                decided.cancel();
            }
        }
    }
}

/// An approval that accepts a decision. Dropping it withdraws the approval.
pub(crate) struct OpenApproval<'a> {
    pending: &'a PendingApprovals,
    id: String,
    session: SessionId,
    decided: CancellationToken,
    outcome: Option<ApprovalOutcome>,
}

impl OpenApproval<'_> {
    pub async fn wait_for_decision(&self) {
        self.decided.cancelled().await;
    }

    /// Returns the stored decision, or else `fallback`. A decision that was acknowledged thus wins over a timeout.
    pub async fn close(mut self, fallback: ApprovalOutcome) -> Result<ApprovalOutcome, StoreError> {
        let outcome = match self.pending.store.take_approval(&self.id).await? {
            Some(true) => ApprovalOutcome::Allowed,
            Some(false) => ApprovalOutcome::Denied,
            None => fallback,
        };
        Ok(*self.outcome.insert(outcome))
    }
}

impl Drop for OpenApproval<'_> {
    fn drop(&mut self) {
        let PendingApprovals { store, events, shutdown, waiters } = self.pending;
        waiters.lock().remove(&self.id);
        if self.outcome.is_none() {
            let store = store.clone();
            let id = self.id.clone();
            shutdown.spawn(async move { store.take_approval(&id).await });
        }
        let outcome = self.outcome.unwrap_or(ApprovalOutcome::Withdrawn);
        tracing::info!(approval = self.id, ?outcome, "the approval is settled");
        events.publish(&self.session, EventKind::ApprovalSettled { approval_id: self.id.clone(), ruling: outcome });
    }
}
