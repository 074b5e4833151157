//! An item's transitions from the queue, through a claim, to its final state.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use rusqlite::{Connection, params};

use super::{
    blobs,
    columns::{Count, Json, Timestamp, read_json_or_default},
    disk_usage, inbox, leases,
    ready_queue::{Flow, QueueEntry},
    sends, sessions, transcript, usage,
};
use crate::{
    contract::{ChannelName, Entry, Reject},
    model::{HostId, InboxItem, ItemId, Task},
    store::{ClaimRequest, ClaimResult, ClaimToken, ClaimedItem, Result, RetryState, RunProgress, StoreError},
    util::MAX_RETRY_AFTER,
};

/// The items that are waiting for a claim. The first term selects the partial index.
const IS_CLAIMABLE: &str =
    "state <> 'done' AND state IN ('queued', 'unanswered') AND (state = 'queued' OR due_at IS NOT NULL)";

/// Lists the claimable items, to fill the ready queue.
pub(super) fn list_claimable(connection: &Connection) -> Result<Vec<QueueEntry>> {
    let mut select = connection.prepare_cached(&format!(
        r#"SELECT inbox.id, inbox.channel, session, due_at, sessions.channel, iif(owned, conversation, NULL),
             undelivered IS NOT NULL OR coalesce(task, '"chat"') NOT IN ('"chat"', '"local"')
         FROM inbox INDEXED BY inbox_unfinished LEFT JOIN sessions ON sessions.id = session WHERE {IS_CLAIMABLE}"#
    ))?;
    let entries = select.query_map([], |row| {
        let (id, channel, session, due_at, owner_channel, conversation_id, is_host_task): (
            _,
            _,
            _,
            Option<Timestamp>,
            _,
            _,
            _,
        ) = row.try_into()?;
        let flow = Flow::new(&channel, &session, sessions::to_chat(owner_channel, conversation_id).as_ref());
        // The monotonic clock keeps a jump of the wall clock from delaying an item without bound.
        let delay = due_at.and_then(|Timestamp(time)| time.duration_since(SystemTime::now()).ok());
        let due = delay.map(|delay| Instant::now() + delay.min(MAX_RETRY_AFTER));
        Ok(QueueEntry { id, flow, session, due, is_host_task })
    })?;
    let mut entries: Vec<_> = entries.collect::<Result<_, _>>()?;
    entries.sort_unstable_by_key(|entry| entry.id);
    Ok(entries)
}

/// Claims those of `ids` that are still claimable.
pub(super) fn claim_items(connection: &Connection, request: &ClaimRequest, ids: &[ItemId]) -> Result<Vec<ClaimedItem>> {
    leases::require_lease(connection, request.host)?;
    let mut update = connection.prepare_cached(&format!(
        "UPDATE inbox SET state = 'running', note = '', updated_at = ?2, attempts = attempts + 1, host = ?3,
             due_at = NULL, has_side_effects = ?4
         WHERE id = ?1 AND {IS_CLAIMABLE}"
    ))?;
    let mut items = Vec::with_capacity(ids.len());
    for &id in ids {
        if update.execute(params![id, Timestamp::now(), request.host, request.assume_side_effects])? > 0 {
            let claimed = read_claimed_item(connection, request.host, id)?;
            if claimed.stale_draft_id.is_some() {
                connection.execute("UPDATE inbox SET draft_id = NULL WHERE id = ?1", [id])?;
            }
            items.push(claimed);
        }
    }
    Ok(items)
}

pub(super) fn claim_orphaned(connection: &Connection, host: HostId) -> Result<Vec<ClaimedItem>> {
    leases::require_lease(connection, host)?;
    let mut update = connection.prepare(
        "UPDATE inbox SET host = ?1 WHERE state <> 'done' AND state = 'running' AND host IS NOT ?1 RETURNING id",
    )?;
    let ids: Vec<ItemId> = update.query_map([host], |row| row.get(0))?.collect::<Result<_, _>>()?;
    ids.into_iter().map(|id| read_claimed_item(connection, host, id)).collect()
}

fn read_claimed_item(connection: &Connection, host: HostId, id: ItemId) -> Result<ClaimedItem> {
    let mut select = connection.prepare_cached("SELECT * FROM inbox WHERE id = ?1")?;
    let (mut item, task, retry, has_side_effects, is_stopped, stale_draft_id) = select.query_row([id], |row| {
        let retry = RetryState {
            failure_count: row.get("failure_count")?,
            crash_count: row.get("crash_count")?,
            resends_left: row.get("resends_left")?,
            notice: row.get("notice")?,
        };
        Ok((
            inbox::read_item(row)?,
            read_json_or_default(row, "task"),
            retry,
            row.get("has_side_effects")?,
            row.get("is_stopped")?,
            row.get("draft_id")?,
        ))
    })?;
    let task = task.unwrap_or_else(|error| {
        item.entry = Entry::Reject(Reject { reason: error.to_string(), ..Reject::default() });
        Task::default()
    });
    let token = ClaimToken {
        host,
        item: id,
        attempt: item.attempts,
        session: item.session.clone(),
        channel: item.channel.clone(),
    };
    let session = sessions::get_session_state(connection, &item.session)?;
    let channel_stored_bytes = disk_usage::get_stored_bytes(connection, &item.channel)?;
    Ok(ClaimedItem {
        token,
        item,
        task,
        retry,
        has_side_effects,
        is_stopped,
        stale_draft_id,
        session,
        channel_stored_bytes,
    })
}

pub(super) fn require_claim(connection: &Connection, claim: &ClaimToken) -> Result<()> {
    let mut select = connection.prepare_cached(
        "SELECT 1 FROM inbox JOIN host_leases ON host_leases.id = host
         WHERE inbox.id = ?1 AND state = 'running' AND host = ?2 AND attempts = ?3",
    )?;
    if select.exists(params![claim.item, claim.host, claim.attempt])? { Ok(()) } else { Err(StoreError::LeaseLost) }
}

pub(super) fn save_progress(connection: &Connection, claim: &ClaimToken, progress: &RunProgress) -> Result<()> {
    write_progress(connection, claim, progress)?;
    connection
        .prepare_cached(
            "UPDATE inbox SET has_side_effects = 1, draft_id = NULL WHERE id = ?1 AND NOT has_side_effects",
        )?
        .execute([claim.item])?;
    Ok(())
}

pub(super) fn save_draft_id(connection: &Connection, claim: &ClaimToken, message_id: &str) -> Result<()> {
    require_claim(connection, claim)?;
    connection
        .prepare_cached("UPDATE inbox SET draft_id = ?2 WHERE id = ?1 AND NOT has_side_effects")?
        .execute(params![claim.item, message_id])?;
    Ok(())
}

pub(super) fn finish_claim(connection: &Connection, claim: &ClaimToken, result: &ClaimResult) -> Result<()> {
    let ClaimResult { state, note, delay, retry, undelivered, progress, usage } = result;
    write_progress(connection, claim, progress)?;
    if let Some((run_id, tokens)) = usage {
        usage::insert_usage(connection, &claim.session, run_id, Some(claim.item), *tokens)?;
    }
    let mut update = connection.prepare_cached(
        "UPDATE inbox SET state = ?2, note = ?3, updated_at = ?4, due_at = ?5, failure_count = ?6, crash_count = ?7,
             resends_left = ?8, notice = ?9, undelivered = ?10
         WHERE id = ?1",
    )?;
    update.execute(params![
        claim.item,
        state,
        note,
        Timestamp::now(),
        delay.map(Timestamp::after_now),
        retry.failure_count,
        retry.crash_count,
        retry.resends_left,
        retry.notice,
        (!undelivered.is_empty()).then_some(Json(undelivered)),
    ])?;
    connection.prepare_cached("DELETE FROM approvals WHERE item = ?1")?.execute([claim.item])?;
    inbox::set_undelivered_files(connection, claim.item, undelivered)
}

fn write_progress(connection: &Connection, claim: &ClaimToken, progress: &RunProgress) -> Result<()> {
    require_claim(connection, claim)?;
    progress.blobs.iter().try_for_each(|blob| blobs::insert_blob(connection, blob))?;
    transcript::append_rows(connection, claim, &progress.rows)?;
    progress.send_results.iter().try_for_each(|result| sends::settle_send(connection, result))
}

pub(super) fn count_queued_items(connection: &Connection) -> Result<BTreeMap<ChannelName, usize>> {
    let mut select = connection
        .prepare("SELECT channel, count(*) FROM inbox WHERE state <> 'done' AND state = 'queued' GROUP BY channel")?;
    Ok(select.query_map([], |row| Ok((row.get(0)?, row.get::<_, u32>(1)? as usize)))?.collect::<Result<_, _>>()?)
}

pub(super) fn clear_delays(connection: &Connection) -> Result<()> {
    let sql = "UPDATE inbox SET due_at = NULL WHERE state <> 'done' AND state = 'queued' AND due_at IS NOT NULL";
    connection.execute(sql, [])?;
    Ok(())
}

pub(super) fn flag_overdue_items(connection: &Connection, min_age: Duration) -> Result<()> {
    let sql = r#"UPDATE inbox SET notice = 'due'
        WHERE state <> 'done' AND state = 'queued' AND notice = 'none' AND received_at <= ?1
            AND coalesce(task, '"chat"') = '"chat"'"#;
    connection.execute(sql, [Timestamp::before_now(min_age)])?;
    Ok(())
}

pub(super) fn list_due_notices(connection: &Connection, after: ItemId, limit: usize) -> Result<Vec<InboxItem>> {
    let condition = "id IN (SELECT id FROM inbox INDEXED BY inbox_due_notices
        WHERE notice = 'due' AND state <> 'running' AND id > ?1 ORDER BY id LIMIT ?2) ORDER BY id";
    inbox::select_items(connection, condition, params![after, Count(limit as u64)])
}

pub(super) fn take_due_notices(connection: &Connection, ids: &[ItemId]) -> Result<Vec<InboxItem>> {
    let mut update = connection.prepare_cached(
        "UPDATE inbox SET notice = iif(state = 'queued', 'delay_reported', 'attempted')
         WHERE id IN (SELECT value FROM json_each(?1)) AND notice = 'due' AND state <> 'running' RETURNING *",
    )?;
    Ok(update.query_map([Json(ids)], inbox::read_item)?.collect::<Result<_, _>>()?)
}

pub(super) fn restore_due_notice(connection: &Connection, id: ItemId, max_age: Duration) -> Result<()> {
    let sql = "UPDATE inbox SET notice = 'due'
        WHERE id = ?1 AND updated_at > ?2 AND notice IN ('attempted', 'delay_reported')
            AND state NOT IN ('done', 'discarded', 'running') AND (state = 'queued' OR due_at IS NULL)";
    connection.execute(sql, params![id, Timestamp::before_now(max_age)])?;
    Ok(())
}
