//! Reads inbox items, and applies the operator's changes to them.

use rusqlite::{Connection, Params, params};

use super::columns::{Json, Timestamp, read_json_or_default};
use crate::{
    contract::{Entry, Reject},
    model::{InboxFilter, InboxItem, ItemChange, ItemId, ItemState, UndeliveredMessage},
    store::{Result, StoreError},
};

pub(super) fn list_items(connection: &Connection, filter: &InboxFilter) -> Result<Vec<InboxItem>> {
    let InboxFilter { state, channel, before, limit } = filter;
    let select_channel_ids = |state| build_id_query(state) + " AND channel = ?2";
    let ids = match (*state, channel) {
        (None | Some(ItemState::Done), None) => {
            "SELECT id FROM inbox NOT INDEXED WHERE state = coalesce(?1, state) AND id < ?3".into()
        }
        (Some(state), None) => build_id_query(state),
        (Some(state), Some(_)) => select_channel_ids(state),
        // Each query reads its index in order, so SQLite merges them and stops at the limit.
        (None, Some(_)) => ItemState::ALL.map(select_channel_ids).join(" UNION ALL "),
    };
    let condition = format!("id IN ({ids} ORDER BY id DESC LIMIT ?4) ORDER BY id DESC");
    select_items(connection, &condition, params![state, channel, before.unwrap_or(ItemId(i64::MAX)), limit])
}

/// Builds a query for the ids below `?3` of the items in `state`.
fn build_id_query(state: ItemState) -> String {
    let index =
        if state == ItemState::Done { "inbox_done WHERE" } else { "inbox_unfinished WHERE state <> 'done' AND" };
    format!("SELECT id FROM inbox INDEXED BY {index} state = '{state}' AND id < ?3")
}

pub(super) fn get_item(connection: &Connection, id: ItemId) -> Result<InboxItem> {
    select_items(connection, "id = ?1", [id])?.pop().ok_or(StoreError::NoSuchItem(id))
}

pub(super) fn change_item(connection: &Connection, id: ItemId, change: ItemChange) -> Result<InboxItem> {
    let item = get_item(connection, id)?;
    if !change.applies_to(&item) {
        return Err(StoreError::WrongState { id, state: item.state, change });
    }
    let assignments = match change {
        ItemChange::Retry => "state = 'queued', note = '', due_at = NULL, undelivered = NULL, crash_count = 0",
        ItemChange::Resend => "state = 'unanswered', due_at = ?2",
        ItemChange::Discard => "state = 'discarded', note = '', due_at = NULL, undelivered = NULL",
    };
    let sql = format!(
        "UPDATE inbox SET {assignments}, updated_at = ?2, failure_count = 0, is_stopped = 0,
             notice = iif(notice = 'due', 'none', notice)
         WHERE id = ?1"
    );
    connection.execute(&sql, params![id, Timestamp::now()])?;
    connection.execute("UPDATE repairs SET count = count + 1", [])?;
    let item = get_item(connection, id)?;
    set_undelivered_files(connection, id, &item.undelivered)?;
    Ok(item)
}

/// Counts the changes that any process has made with [`change_item`].
pub(super) fn count_changes(connection: &Connection) -> Result<i64> {
    Ok(connection.prepare_cached("SELECT count FROM repairs")?.query_row([], |row| row.get(0))?)
}

/// Adds the new references before it deletes the stale ones, so that a blob in both sets is kept.
pub(super) fn set_undelivered_files(
    connection: &Connection,
    item: ItemId,
    messages: &[UndeliveredMessage],
) -> Result<()> {
    let blobs: Vec<_> = messages.iter().flat_map(|message| &message.files).map(|file| &file.id).collect();
    for blob in &blobs {
        connection.execute("INSERT OR IGNORE INTO undelivered_files VALUES (?1, ?2)", params![item, blob])?;
    }
    connection
        .prepare_cached(
            "DELETE FROM undelivered_files WHERE item = ?1 AND blob NOT IN (SELECT value FROM json_each(?2))",
        )?
        .execute(params![item, Json(blobs)])?;
    Ok(())
}

pub(super) fn select_items(connection: &Connection, condition: &str, values: impl Params) -> Result<Vec<InboxItem>> {
    let mut select = connection.prepare_cached(&format!("SELECT * FROM inbox WHERE {condition}"))?;
    Ok(select.query_map(values, read_item)?.collect::<Result<_, _>>()?)
}

/// Returns a corrupt entry as a reject, so that it does not hide the rest of a list.
pub(super) fn read_item(row: &rusqlite::Row<'_>) -> rusqlite::Result<InboxItem> {
    let raw: String = row.get("entry")?;
    let parsed = serde_json::from_str(&raw).map_err(|error| error.to_string()).and_then(|entry| {
        read_json_or_default(row, "undelivered")
            .map(|undelivered| (entry, undelivered))
            .map_err(|error| error.to_string())
    });
    let (entry, undelivered) =
        parsed.unwrap_or_else(|reason| (Entry::Reject(Reject { reason, raw, ..Reject::default() }), Vec::new()));
    Ok(InboxItem {
        id: row.get("id")?,
        state: row.get("state")?,
        channel: row.get("channel")?,
        session: row.get("session")?,
        received_at: row.get::<_, Timestamp>("received_at")?.0,
        updated_at: row.get::<_, Timestamp>("updated_at")?.0,
        due_at: row.get::<_, Option<Timestamp>>("due_at")?.map(|Timestamp(time)| time),
        attempts: row.get("attempts")?,
        note: row.get("note")?,
        undelivered,
        entry,
    })
}
