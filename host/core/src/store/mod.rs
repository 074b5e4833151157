//! The storage contract, and its SQLite implementation. SQL stays inside the backends.

mod admission;
mod backend;
mod claim;
mod error;
mod handle;
mod sqlite;

pub use self::{
    admission::{
        Admission, AdmissionLimits, AdmittedItem, InboxDepth, MAX_DENIED_SENDERS, MAX_LOAD_PER_CHAT, NewCommand,
        NewInboxItem, OperatorInput, QUARANTINE_LIMIT, SessionSelector, SessionTarget, StopRequest,
        WebhookBacklogLimits,
    },
    backend::{DEDUP_KEY_RETENTION, PruneCounts, StatusUpdate, StoreBackend, StoreEvent},
    claim::{
        ClaimBatch, ClaimRequest, ClaimResult, ClaimToken, ClaimedItem, NoticeState, RetryState, RunProgress,
        SessionState,
    },
    error::StoreError,
    handle::Store,
};
pub(crate) use self::{error::Result, sqlite::SqliteBackend};
#[cfg(any(test, feature = "backend-tests"))]
pub mod backend_tests;
