//! The events that a host reports to the operator's interfaces.

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    approval::{Approval, ApprovalOutcome},
    conversation::TranscriptRow,
    ids::{ItemId, RowId, RunId, SessionId},
    inbox_item::ItemState,
};
use crate::contract::ChannelName;

/// One event. Its text is untrusted.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Event {
    /// Counts up from 1 at each start of the host. It is 0 for a subscriber's own [`Missed`](EventKind::Missed).
    pub seq: u64,
    /// The session that it concerns, or empty.
    pub session_id: SessionId,
    /// The payload.
    #[serde(flatten)]
    pub kind: EventKind,
}

/// The payload of an [`Event`].
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the variants describe their fields")]
pub enum EventKind {
    /// The session was created, changed or deleted, or the host handled a command or a resend in it.
    Session,
    /// An inbox item was admitted to the session, which may be a new one.
    Queued { item: ItemId },
    /// A run claimed an inbox item.
    RunStarted { run_id: RunId, item: ItemId },
    /// The next chunk of the assistant row that will have the id `row`.
    Text { row: RowId, text: String },
    /// The chunks of that row so far are void.
    TextDiscarded,
    /// The next chunk of the model's reasoning.
    Reasoning { text: String },
    /// A row was appended to the transcript: input, the model's text and tool calls, or a tool's result.
    Row { row: TranscriptRow },
    /// A tool call is waiting for a decision.
    ApprovalRequested { approval: Approval },
    /// That wait has ended.
    ApprovalSettled { approval_id: String, ruling: ApprovalOutcome },
    /// The journal has a new delivery.
    Delivery { delivery_id: String, sequence: i64 },
    /// The context was compacted.
    Compacted,
    /// The run has ended, and its item is in `state`. Unless that is `done`, its rows may have been dropped.
    RunEnded { run_id: RunId, item: ItemId, state: ItemState, error: String },
    /// A channel's state or settings changed.
    Channel { channel: ChannelName },
    /// The subscriber lagged and missed events, so it must reload its state.
    Missed,
}
