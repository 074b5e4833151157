//! The arguments and results of claiming an item and of ending its run.

use std::{collections::HashSet, ops::Range, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    contract::ChannelName,
    model::{
        Blob, Chat, HostId, InboxItem, ItemId, ItemState, RowId, RunId, SendResult, SessionId, SessionKind, StoredRow,
        Task, TokenUsage, UndeliveredMessage,
    },
};

/// Describes the items that a host can run now.
#[derive(Clone, Debug)]
pub struct ClaimRequest {
    /// The claiming host.
    pub host: HostId,
    /// The maximum number of items to claim.
    pub limit: usize,
    /// The channels whose items may be claimed.
    pub channels: Arc<HashSet<ChannelName>>,
    /// Exceptions to `channels`.
    pub excluded_channels: Vec<ChannelName>,
    /// The maximum number of one chat's sessions that may be running.
    pub max_runs_per_chat: usize,
    /// Marks each item as having side effects from the start, because the host cannot observe the agent's tools.
    pub assume_side_effects: bool,
    /// Claims a session's next item only if it needs no agent: a resend, or a [host task](Task::is_host_task).
    pub only_host_tasks: bool,
}

/// The result of [`StoreBackend::claim_next`](crate::StoreBackend::claim_next).
#[derive(Debug, Default)]
pub struct ClaimBatch {
    /// The claimed items, each in a different session.
    pub items: Vec<ClaimedItem>,
    /// If `items` is empty, the delay until a matching item becomes due.
    pub next_due: Option<Duration>,
}

/// Fences the writes of one claim. They fail with [`LeaseLost`](crate::StoreError::LeaseLost) once it has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimToken {
    /// The claiming host.
    pub host: HostId,
    /// The claimed item.
    pub item: ItemId,
    /// The item's `attempts` as of this claim.
    pub attempt: u32,
    /// The item's session.
    pub session: SessionId,
    /// The item's channel, whose stored bytes the claim's transcript rows add to.
    pub channel: ChannelName,
}

/// An item that is now running.
#[derive(Clone, Debug)]
pub struct ClaimedItem {
    /// Fences the writes of this claim.
    pub token: ClaimToken,
    /// The item. If its stored form is corrupt, its entry is a reject.
    pub item: InboxItem,
    /// The work that it requests.
    pub task: Task,
    /// The history of its earlier claims.
    pub retry: RetryState,
    /// True if this claim may have caused a side effect.
    pub has_side_effects: bool,
    /// True if a [`StopRequest`](crate::StopRequest) marked it. Only the operator's change to the item clears that.
    pub is_stopped: bool,
    /// The message id of a draft that the previous claim may have left in the chat. No send has replaced it.
    pub stale_draft_id: Option<String>,
    /// The state of its session.
    pub session: SessionState,
    /// The disk space that its channel's items, and their transcript rows and files, occupy.
    pub channel_stored_bytes: u64,
}

/// The counters that an item carries from one claim to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RetryState {
    /// The number of consecutive attempts that failed transiently, from which the backoff is computed.
    pub failure_count: u32,
    /// The number of times that a host crashed while running it.
    pub crash_count: u32,
    /// The number of resends that may still be scheduled automatically.
    pub resends_left: u32,
    /// The state of its failure notice.
    pub notice: NoticeState,
}

/// The state of the notices that an item's chat may receive: one of a delay, and one of a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeState {
    /// None has been needed.
    #[default]
    None,
    /// A notice is waiting for its channel. For a queued item, it reports the delay.
    Due,
    /// The notice of the delay has been attempted, and is never repeated.
    DelayReported,
    /// The failure notice has been attempted, and is never repeated.
    Attempted,
}

/// The properties of a session that a run needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionState {
    /// The parties whose input it holds.
    pub kind: SessionKind,
    /// The chat that owns it.
    pub owner: Option<Chat>,
    /// True if it is in the trash.
    pub is_trashed: bool,
    /// The row ids of its context. The end is the id of the next row.
    pub context_rows: Range<RowId>,
    /// The total size of the files in its context.
    pub context_file_bytes: u64,
}

/// The work of a run that is not stored yet. Saving it is idempotent.
#[derive(Clone, Debug, Default)]
pub struct RunProgress {
    /// New transcript rows.
    pub rows: Vec<StoredRow>,
    /// The content of the files in those rows, and in undelivered messages.
    pub blobs: Vec<Blob>,
    /// The outcomes of recorded sends.
    pub send_results: Vec<SendResult>,
}

/// Ends a claim.
#[derive(Clone, Debug)]
pub struct ClaimResult {
    /// The item's new state.
    pub state: ItemState,
    /// The reason for that state, or empty.
    pub note: String,
    /// Delays a queued item, or schedules the resend of an unanswered one. Later items of its session wait behind it.
    pub delay: Option<Duration>,
    /// The counters for its next claim.
    pub retry: RetryState,
    /// Replaces the item's undelivered messages.
    pub undelivered: Vec<UndeliveredMessage>,
    /// The rest of the run's work.
    pub progress: RunProgress,
    /// The tokens that the run used.
    pub usage: Option<(RunId, TokenUsage)>,
}

impl ClaimResult {
    /// Creates a result that changes only the state and the note of `claimed`.
    pub fn new(claimed: &ClaimedItem, state: ItemState, note: impl Into<String>) -> Self {
        Self {
            state,
            note: note.into(),
            delay: None,
            retry: claimed.retry,
            undelivered: claimed.item.undelivered.clone(),
            progress: RunProgress::default(),
            usage: None,
        }
    }

    /// Returns true if the item has failed, and nothing more will happen to it without the operator.
    pub fn is_final_failure(&self) -> bool {
        self.state.is_failure() && self.delay.is_none()
    }

    /// Creates a result that makes `claimed` available for the same work again.
    pub fn requeue(claimed: &ClaimedItem, note: impl Into<String>) -> Self {
        if claimed.item.undelivered.is_empty() {
            return Self::new(claimed, ItemState::Queued, note);
        }
        Self { delay: Some(Duration::ZERO), ..Self::new(claimed, ItemState::Unanswered, note) }
    }
}
