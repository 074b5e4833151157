//! Counts the bytes that each channel's input occupies. Triggers subtract those of deleted rows.

use rusqlite::{Connection, OptionalExtension, params};

use super::columns::Count;
use crate::{contract::ChannelName, store::Result};

/// An estimate of a row's other columns, index entries and dependent rows.
const ROW_OVERHEAD_BYTES: u64 = 256;

/// Returns the size that a row with `content_bytes` is counted as.
pub(super) fn estimate_row_bytes(content_bytes: usize) -> u64 {
    content_bytes as u64 + ROW_OVERHEAD_BYTES
}

pub(super) fn get_stored_bytes(connection: &Connection, channel: &ChannelName) -> Result<u64> {
    let mut select = connection.prepare_cached("SELECT max(bytes, 0) FROM disk_usage WHERE channel = ?1")?;
    Ok(select.query_row([channel], |row| row.get(0)).optional()?.map_or(0, |Count(bytes)| bytes))
}

pub(super) fn add_stored_bytes(connection: &Connection, channel: &ChannelName, bytes: u64) -> Result<()> {
    if bytes > 0 {
        connection
            .prepare_cached("INSERT INTO disk_usage VALUES (?1, ?2) ON CONFLICT DO UPDATE SET bytes = bytes + ?2")?
            .execute(params![channel, Count(bytes)])?;
    }
    Ok(())
}
