//! Local deliveries and their files.

use std::ops::Range;

use rusqlite::{Connection, OptionalExtension, Params, params};

use super::{
    blobs,
    columns::{Count, Timestamp},
    sessions, transcript,
};
use crate::{
    contract::File,
    model::{Asset, CallOrigin, DeliveryHistory, NewDelivery, NewFile, Receipt, RowId, SessionId},
    store::{Result, StoreError},
};

pub(super) fn create_delivery(connection: &Connection, delivery: &NewDelivery) -> Result<Receipt> {
    let NewDelivery { id, origin, channel, format, text, files } = delivery;
    let CallOrigin { session_id, run_id, call_id, tool_name, anchor, position } = origin;
    sessions::get_active_session(connection, session_id)?;
    let anchor_row = transcript::select_rows(connection, session_id, *anchor..RowId(anchor.0 + 1))?.pop();
    if !anchor_row.is_some_and(|stored| origin.is_in_turn(&stored.row.turn)) {
        return Err(StoreError::NoAnchor);
    }
    let position = Count(*position as u64);
    let sequence = connection
        .prepare_cached("INSERT INTO deliveries VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)")?
        .insert(params![
            id,
            session_id,
            anchor,
            position,
            run_id,
            call_id,
            tool_name,
            channel,
            Timestamp::now(),
            format,
            text
        ])?;
    let mut insert_asset = connection.prepare_cached("INSERT INTO assets VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)")?;
    for (position, NewFile { id, filename, media_type, blob }) in (0..).zip(files) {
        blobs::insert_blob(connection, blob)?;
        insert_asset.execute(params![
            sequence,
            position,
            id,
            filename,
            media_type,
            blob.id,
            Count(blob.to_ref().size)
        ])?;
    }
    Ok(find_delivery(connection, id)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}

pub(super) fn find_delivery(connection: &Connection, id: &str) -> Result<Option<Receipt>> {
    Ok(select_receipts(connection, "id = ?1", [id])?.pop())
}

pub(super) fn list_deliveries(connection: &Connection, session: &SessionId) -> Result<DeliveryHistory> {
    sessions::get_active_session(connection, session)?;
    let (boundary, _) = transcript::get_context_start(connection, session)?;
    Ok(DeliveryHistory::new(boundary, list_receipts(connection, session, RowId(0)..RowId(i64::MAX))?))
}

/// Lists the deliveries that are anchored in `rows`.
pub(super) fn list_receipts(connection: &Connection, session: &SessionId, rows: Range<RowId>) -> Result<Vec<Receipt>> {
    let condition = "session = ?1 AND anchor >= ?2 AND anchor < ?3 ORDER BY anchor, position, sequence";
    select_receipts(connection, condition, params![session, rows.start, rows.end])
}

pub(super) fn read_asset(
    connection: &Connection,
    session: &SessionId,
    delivery_id: &str,
    asset_id: &str,
) -> Result<File> {
    sessions::get_active_session(connection, session)?;
    let mut select = connection.prepare_cached(
        "SELECT filename, media_type, bytes FROM deliveries JOIN assets ON delivery = sequence JOIN blobs ON blobs.id = blob
         WHERE session = ?1 AND deliveries.id = ?2 AND assets.id = ?3",
    )?;
    select
        .query_row(params![session, delivery_id, asset_id], blobs::read_file)
        .optional()?
        .ok_or(StoreError::NoSuchAsset)
}

fn select_receipts(connection: &Connection, condition: &str, values: impl Params) -> Result<Vec<Receipt>> {
    let mut select_assets = connection
        .prepare_cached("SELECT id, filename, media_type, size FROM assets WHERE delivery = ?1 ORDER BY position")?;
    let read_asset = |row: &rusqlite::Row<'_>| {
        let (id, filename, media_type, Count(size)) = row.try_into()?;
        Ok(Asset { id, filename, media_type, size })
    };
    let mut select = connection.prepare_cached(&format!("SELECT * FROM deliveries WHERE {condition}"))?;
    let receipts = select.query_map(values, |row| {
        let sequence = row.get("sequence")?;
        let origin = CallOrigin {
            session_id: row.get("session")?,
            run_id: row.get("run_id")?,
            call_id: row.get("call_id")?,
            tool_name: row.get("tool_name")?,
            anchor: row.get("anchor")?,
            position: row.get::<_, u32>("position")? as usize,
        };
        Ok(Receipt {
            id: row.get("id")?,
            sequence,
            channel: row.get("channel")?,
            origin,
            created_at: row.get::<_, Timestamp>("created_at")?.0,
            format: row.get("format")?,
            text: row.get("text")?,
            assets: select_assets.query_map([sequence], read_asset)?.collect::<Result<_, _>>()?,
        })
    })?;
    Ok(receipts.collect::<Result<_, _>>()?)
}
