//! Ends the claims that a crashed host left behind.

use futures_util::future::try_join_all;

use super::stop_signals::discard_stopped_input;
use crate::{
    contract::Outcome,
    model::{HostId, ItemState, OpenCalls, Row, RowId, SendFilter, StoredRow},
    store::{ClaimResult, ClaimedItem, NoticeState, Store, StoreError},
};

/// An input that has been running during this many crashes may be their cause.
const MAX_CRASHES: u32 = 3;

pub(crate) async fn recover_orphaned_items(store: &Store, host: HostId) -> Result<(), StoreError> {
    let orphans = store.claim_orphaned(host).await?;
    // Concurrent writes share a commit.
    try_join_all(orphans.iter().map(|claimed| recover_item(store, claimed))).await.map(drop)
}

async fn recover_item(store: &Store, claimed: &ClaimedItem) -> Result<(), StoreError> {
    let crash_count = claimed.retry.crash_count + 1;
    let mut result = if claimed.has_side_effects {
        ClaimResult::new(claimed, ItemState::Interrupted, "the host crashed during the run")
    } else if crash_count >= MAX_CRASHES {
        ClaimResult::new(
            claimed,
            ItemState::Failed,
            format!("the host crashed during {crash_count} runs of this input"),
        )
    } else {
        ClaimResult::requeue(claimed, "the host crashed before the run had any side effect")
    };
    result.retry.crash_count = crash_count;
    if claimed.has_side_effects {
        // A resend that was in progress may have arrived.
        result.undelivered.clear();
        result.progress.rows = close_open_calls(store, claimed).await?;
    }
    if claimed.is_stopped {
        discard_stopped_input(&mut result);
    }
    if result.is_final_failure() && claimed.retry.notice != NoticeState::Attempted {
        let unknown_sends =
            SendFilter { item: Some(claimed.item.id), outcome: Some(Outcome::Unknown), ..SendFilter::default() };
        if store.list_sends(unknown_sends).await?.iter().all(|send| !send.action.is_empty()) {
            result.retry.notice = NoticeState::Due;
        }
    }
    tracing::warn!(item = claimed.item.id.0, state = %result.state, "recovered an item that was running when the last host crashed");
    store.finish_claim(&claimed.token, result).await
}

/// Returns a result row for each tool call that the crash left without one.
async fn close_open_calls(store: &Store, claimed: &ClaimedItem) -> Result<Vec<StoredRow>, StoreError> {
    let mut open_calls = OpenCalls::default();
    store.load_history(&claimed.item.session).await?.rows.iter().for_each(|stored| open_calls.observe_row(&stored.row));
    let ids = (claimed.session.context_rows.end.0..).map(RowId);
    Ok(ids
        .zip(open_calls.create_interrupted_results())
        .map(|(id, turn)| StoredRow::split(Row::new(id, turn)).0)
        .collect())
}
