//! Pruning, erasure and backup.

use std::{borrow::Cow, path::Path};

use rusqlite::{Connection, params, params_from_iter, types::Value};

use super::{columns::Timestamp, file, schema, sessions};
use crate::{
    model::{RowId, SessionId},
    redact::CredentialGuard,
    store::{Result, StoreError},
};

/// The number of rows deleted, or pages released, in one transaction.
const CHUNK_SIZE: usize = 2000;

/// A two-column key of a row to prune.
pub(super) type PruneKey = [Value; 2];

/// The statements that prune one table.
pub(super) struct PruneRule {
    /// Selects, in order, the keys after (?1, ?2) of rows that are older than ?3.
    select: &'static str,
    delete: &'static str,
}

pub(super) const PRUNE_ITEMS: PruneRule = PruneRule {
    select: "SELECT id, state FROM inbox WHERE id > ?1 AND updated_at <= ?3 AND state IN ('done', 'discarded') ORDER BY id",
    delete: "DELETE FROM inbox WHERE id = ?1 AND state = ?2",
};

pub(super) const PRUNE_FAILED_ITEMS: PruneRule = PruneRule {
    select: "SELECT id, updated_at FROM inbox WHERE id > ?1 AND updated_at <= ?3 AND due_at IS NULL
        AND state <> 'done' AND state IN ('unanswered', 'failed', 'interrupted', 'quarantined') ORDER BY id",
    delete: "DELETE FROM inbox WHERE id = ?1 AND updated_at = ?2",
};

pub(super) const PRUNE_SENDS: PruneRule = PruneRule {
    select: "SELECT id, started_at FROM sends WHERE item IS NULL AND id > ?1 AND started_at <= ?3 ORDER BY id",
    delete: "DELETE FROM sends WHERE id = ?1 AND started_at = ?2",
};

pub(super) const PRUNE_DEDUP_KEYS: PruneRule = PruneRule {
    select: "SELECT account, message_id FROM seen WHERE (account, message_id) > (?1, ?2) AND at <= ?3 ORDER BY 1, 2",
    delete: "DELETE FROM seen WHERE account = ?1 AND message_id = ?2",
};

impl PruneRule {
    pub fn select_chunk(
        &self,
        connection: &Connection,
        after: Option<PruneKey>,
        cutoff: Timestamp,
    ) -> Result<Vec<PruneKey>> {
        let [first, second] = after.unwrap_or([Value::Integer(0), Value::Integer(0)]);
        let mut select = connection.prepare_cached(self.select)?;
        let keys = select.query_map(params![first, second, cutoff], |row| Ok([row.get(0)?, row.get(1)?]))?;
        Ok(keys.take(CHUNK_SIZE).collect::<Result<_, _>>()?)
    }

    pub fn delete_chunk(&self, connection: &Connection, keys: &[PruneKey]) -> Result<u64> {
        let mut delete = connection.prepare_cached(self.delete)?;
        Ok(keys.iter().map(|key| delete.execute(params_from_iter(key))).sum::<Result<usize, _>>()? as u64)
    }
}

/// A row of schema 1 has no time of its own, so it is as old as its session's last activity.
pub(super) fn list_prunable_sessions(connection: &Connection, cutoff: Timestamp) -> Result<Vec<SessionId>> {
    let mut select = connection.prepare(
        "SELECT id FROM sessions WHERE active_at <= ?1
             OR (SELECT created_at FROM transcript WHERE session = sessions.id AND created_at ORDER BY id LIMIT 1) <= ?1",
    )?;
    Ok(select.query_map([cutoff], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(super) fn prune_session(connection: &Connection, id: &SessionId, cutoff: Timestamp) -> Result<()> {
    let deleted_count = connection.execute(
        "DELETE FROM sessions WHERE id = ?1 AND active_at <= ?2 AND NOT EXISTS (SELECT 1 FROM inbox WHERE session = ?1)",
        params![id, cutoff],
    )?;
    let is_running =
        connection.prepare_cached("SELECT 1 FROM inbox WHERE session = ?1 AND state = 'running'")?.exists([id])?;
    if deleted_count > 0 || is_running {
        return Ok(());
    }
    // The boundary is a user row, so that no tool result is separated from its call.
    let first_kept_row: Option<RowId> = connection.query_row(
        r#"SELECT min(id) FROM transcript WHERE session = ?1 AND created_at > ?2 AND turn GLOB '{"user":*'"#,
        params![id, cutoff],
        |row| row.get(0),
    )?;
    let boundary = first_kept_row.unwrap_or(sessions::get_session_state(connection, id)?.context_rows.end);
    for sql in [
        "DELETE FROM transcript WHERE session = ?1 AND id < ?2",
        "DELETE FROM run_usage WHERE session = ?1 AND last_row < ?2",
        "UPDATE sessions SET keep_from = ?2, summary = NULL WHERE id = ?1 AND keep_from <= ?2",
    ] {
        connection.prepare_cached(sql)?.execute(params![id, boundary])?;
    }
    connection.execute(
        "DELETE FROM uploads WHERE session = ?1 AND staged_at <= ?2
             AND message_id NOT IN (SELECT message_id FROM inbox WHERE session = ?1)",
        params![id, cutoff],
    )?;
    Ok(())
}

pub(super) fn mask_session(connection: &Connection, session: &SessionId, guard: &CredentialGuard) -> Result<()> {
    const BY_SESSION: &str = "session = ?1";
    for (table, column, condition) in [
        ("sessions", "title", "id = ?1"),
        ("sessions", "summary", "id = ?1"),
        ("transcript", "turn", BY_SESSION),
        ("transcript", "provider_state", BY_SESSION),
        ("inbox", "entry", BY_SESSION),
        ("inbox", "undelivered", BY_SESSION),
        ("deliveries", "text", BY_SESSION),
        ("sends", "text", "item IN (SELECT id FROM inbox WHERE session = ?1)"),
    ] {
        let sql = format!("SELECT rowid, {column} FROM {table} WHERE {condition} AND {column} IS NOT NULL");
        let mut masked_rows = Vec::new();
        for columns in connection.prepare(&sql)?.query_map([session], |row| <(i64, String)>::try_from(row))? {
            let (rowid, text) = columns?;
            if let Cow::Owned(masked) = guard.mask_str(&text) {
                masked_rows.push((rowid, masked));
            }
        }
        for (rowid, masked) in masked_rows {
            // Masking would invalidate a signature in provider state, so that is dropped instead.
            let value = (column != "provider_state").then_some(masked);
            connection.execute(&format!("UPDATE {table} SET {column} = ?2 WHERE rowid = ?1"), params![rowid, value])?;
        }
    }
    Ok(())
}

/// Returns a chunk of free pages to the file system, and reports whether it was a full chunk.
pub(super) fn release_free_pages(connection: &Connection) -> Result<bool> {
    let mut vacuum = connection.prepare(&format!("PRAGMA incremental_vacuum({CHUNK_SIZE})"))?;
    // The statement releases one page for each step.
    let released_pages = vacuum.query_map([], |_| Ok(()))?.collect::<Result<Vec<()>, _>>()?;
    Ok(released_pages.len() == CHUNK_SIZE)
}

/// Empties the write-ahead log, whose old frames may contain deleted text.
pub(super) fn truncate_wal(database: &Path) -> Result<()> {
    Ok(schema::connect(database)?.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
}

pub(super) fn write_backup(database: &Path, destination: &Path) -> Result<()> {
    let source = schema::connect(database)?;
    let destination = std::path::absolute(destination).map_err(StoreError::wrap_io(destination))?;
    let copy = file::create_new(&destination).map_err(StoreError::wrap_io(&destination))?;
    let vacuumed = source.execute("VACUUM INTO CAST(?1 AS TEXT)", [destination.as_os_str().as_encoded_bytes()]);
    let result =
        vacuumed.map_err(StoreError::from).and_then(|_| copy.sync_all().map_err(StoreError::wrap_io(&destination)));
    if result.is_err() {
        let _ = std::fs::remove_file(&destination);
    }
    result
}
