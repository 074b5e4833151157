//! The rows of each session's conversation.

use std::{collections::HashMap, ops::Range, sync::Arc};

use rusqlite::{Connection, OptionalExtension, params};

use super::{
    columns::{Count, Json, Timestamp, read_json_or_default},
    disk_usage, inbox, journal, sessions, uploads, usage,
};
use crate::{
    model::{
        BlobRef, Conversation, DeliveryHistory, Page, Row, RowId, SessionId, StoredHistory, StoredRow, TranscriptRow,
        Turn,
    },
    store::{ClaimToken, Result},
};

/// The maximum number of unfinished items that a conversation lists.
const MAX_UNFINISHED_ITEMS: u32 = 200;

pub(super) fn load_history(connection: &Connection, session: &SessionId) -> Result<StoredHistory> {
    let (keep_from, summary) = get_context_start(connection, session)?;
    Ok(StoredHistory { summary, rows: select_rows(connection, session, keep_from..RowId(i64::MAX))? })
}

pub(super) fn get_conversation(connection: &Connection, id: &SessionId, page: Page) -> Result<Conversation> {
    let session = sessions::get_active_session(connection, id)?;
    let (boundary, summary) = get_context_start(connection, id)?;
    let end = page.before.unwrap_or(RowId(i64::MAX));
    let last_earlier_row: Option<RowId> = connection
        .prepare_cached("SELECT id FROM transcript WHERE session = ?1 AND id < ?2 ORDER BY id DESC LIMIT 1 OFFSET ?3")?
        .query_row(params![id, end, page.limit], |row| row.get(0))
        .optional()?;
    let rows = last_earlier_row.map_or(RowId(0), |RowId(id)| RowId(id + 1))..end;
    let is_unfinished =
        "session = ?1 AND state IN ('queued', 'running', 'unanswered', 'failed', 'interrupted') ORDER BY id LIMIT ?2";
    Ok(Conversation {
        session,
        seq: 0,
        rows: select_rows(connection, id, rows.clone())?.iter().map(TranscriptRow::from).collect(),
        more: last_earlier_row.is_some(),
        summary,
        deliveries: DeliveryHistory::new(boundary, journal::list_receipts(connection, id, rows.clone())?),
        usage: usage::list_usage(connection, id, rows)?,
        uploads: uploads::list_admitted(connection, id)?,
        unfinished: inbox::select_items(connection, is_unfinished, params![id, MAX_UNFINISHED_ITEMS])?,
        run: None,
        approvals: Vec::new(),
    })
}

pub(super) fn compact_history(
    connection: &Connection,
    session: &SessionId,
    summary: &str,
    keep_from: RowId,
) -> Result<()> {
    connection.execute(
        "INSERT INTO sessions (id, keep_from, summary) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET keep_from = max(keep_from, ?2), summary = ?3",
        params![session, keep_from, summary],
    )?;
    Ok(())
}

/// Returns the first row of a session's context, and the summary of the rows before it.
pub(super) fn get_context_start(connection: &Connection, session: &SessionId) -> Result<(RowId, Option<Arc<str>>)> {
    let mut select = connection.prepare_cached("SELECT keep_from, summary FROM sessions WHERE id = ?1")?;
    Ok(select.query_row([session], |row| row.try_into()).optional()?.unwrap_or_default())
}

/// Skips rows that are already stored.
pub(super) fn append_rows(connection: &Connection, claim: &ClaimToken, rows: &[StoredRow]) -> Result<()> {
    let ClaimToken { session, channel, .. } = claim;
    let mut insert =
        connection.prepare_cached("INSERT OR IGNORE INTO transcript VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)")?;
    let mut added_bytes = 0;
    for stored in rows {
        let Row { id, turn, provider_state, warnings } = &*stored.row;
        let turn = serde_json::to_string(turn).expect("a turn is serializable");
        let provider_state = provider_state.as_ref().map(ToString::to_string);
        let warnings = (!warnings.is_empty()).then_some(Json(warnings));
        let stored_bytes = disk_usage::estimate_row_bytes(turn.len() + provider_state.as_ref().map_or(0, String::len))
            + stored.files.iter().map(|file| file.size).sum::<u64>();
        let now = Timestamp::now();
        if insert.execute(params![session, id, turn, provider_state, warnings, now, channel, Count(stored_bytes)])? > 0
        {
            insert_file_references(connection, session, stored)?;
            added_bytes += stored_bytes;
        }
    }
    disk_usage::add_stored_bytes(connection, channel, added_bytes)
}

pub(super) fn insert_file_references(connection: &Connection, session: &SessionId, stored: &StoredRow) -> Result<()> {
    for (position, file) in (0..).zip(&stored.files) {
        let mut insert = connection.prepare_cached("INSERT INTO transcript_files VALUES (?1, ?2, ?3, ?4, ?5)")?;
        insert.execute(params![session, stored.row.id, position, file.id, Count(file.size)])?;
    }
    Ok(())
}

pub(super) fn select_rows(connection: &Connection, session: &SessionId, ids: Range<RowId>) -> Result<Vec<StoredRow>> {
    let range = params![session, ids.start, ids.end];
    let mut files: HashMap<RowId, Vec<BlobRef>> = HashMap::new();
    let mut select_files = connection.prepare_cached(
        "SELECT row_id, blob, size FROM transcript_files WHERE session = ?1 AND row_id >= ?2 AND row_id < ?3
         ORDER BY row_id, position",
    )?;
    for columns in select_files.query_map(range, |row| row.try_into())? {
        let (row_id, id, Count(size)) = columns?;
        files.entry(row_id).or_default().push(BlobRef { id, size });
    }

    let mut select = connection
        .prepare_cached("SELECT * FROM transcript WHERE session = ?1 AND id >= ?2 AND id < ?3 ORDER BY id")?;
    let mut rows = Vec::new();
    for row in select.query_map(range, |row| Ok(read_row(row)))? {
        match row? {
            Ok(row) => rows.push(StoredRow { files: files.remove(&row.id).unwrap_or_default(), row: Arc::new(row) }),
            Err(error) => tracing::error!(%session, %error, "skipped a corrupt transcript row"),
        }
    }
    Ok(rows)
}

fn read_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    Ok(Row {
        id: row.get("id")?,
        turn: row.get::<_, Json<Turn>>("turn")?.0,
        provider_state: read_json_or_default(row, "provider_state")?,
        warnings: read_json_or_default(row, "warnings")?,
    })
}
