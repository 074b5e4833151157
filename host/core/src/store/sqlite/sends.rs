//! The record of sends and actions.

use rusqlite::{Connection, params};

use super::columns::{Json, Timestamp, read_json_or_default};
use crate::{
    contract::Outcome,
    model::{ItemId, NewSend, SendFilter, SendId, SendRecord, SendResult},
    store::Result,
};

pub(super) fn list_sends(connection: &Connection, filter: &SendFilter) -> Result<Vec<SendRecord>> {
    let SendFilter { item, outcome, channel, before, limit } = filter;
    let index_condition = match (item, outcome) {
        (Some(_), _) => "INDEXED BY sends_by_item WHERE item = ?1",
        (None, None | Some(Outcome::Sent)) if channel.is_some() => "INDEXED BY sends_by_channel WHERE channel = ?3",
        (None, None | Some(Outcome::Sent)) => "WHERE TRUE",
        (None, Some(_)) => "INDEXED BY sends_unsent WHERE outcome <> 'sent' AND outcome = ?2",
    };
    let mut select = connection.prepare_cached(&format!(
        "SELECT * FROM sends {index_condition}
         AND (?2 IS NULL OR outcome = ?2) AND (?3 IS NULL OR channel = ?3) AND id < ?4 ORDER BY id DESC LIMIT ?5"
    ))?;
    let values = params![item, outcome, channel, before.unwrap_or(SendId(i64::MAX)), limit];
    Ok(select.query_map(values, read_send)?.collect::<Result<_, _>>()?)
}

pub(super) fn insert_send(connection: &Connection, item: Option<ItemId>, send: &NewSend) -> Result<SendId> {
    let mut insert = connection.prepare_cached(
        "INSERT INTO sends (item, run_id, channel, destination, action, text, started_at)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
    )?;
    let NewSend { run_id, channel, destination, action, text } = send;
    Ok(SendId(insert.insert(params![item, run_id, channel, destination, action, text, Timestamp::now()])?))
}

pub(super) fn settle_send(connection: &Connection, result: &SendResult) -> Result<()> {
    connection
        .prepare_cached(
            "UPDATE sends SET outcome = ?2, message_ids = ?3, error = ?4, settled_at = ?5
             WHERE id = ?1 AND settled_at IS NULL",
        )?
        .execute(params![result.id, result.outcome, Json(&result.message_ids), result.error, Timestamp::now()])?;
    Ok(())
}

fn read_send(row: &rusqlite::Row<'_>) -> rusqlite::Result<SendRecord> {
    Ok(SendRecord {
        id: row.get("id")?,
        item: row.get("item")?,
        run_id: row.get("run_id")?,
        channel: row.get("channel")?,
        destination: row.get("destination")?,
        action: row.get("action")?,
        text: row.get("text")?,
        started_at: row.get::<_, Timestamp>("started_at")?.0,
        settled_at: row.get::<_, Option<Timestamp>>("settled_at")?.map(|Timestamp(time)| time),
        outcome: row.get("outcome")?,
        message_ids: read_json_or_default(row, "message_ids")?,
        error: row.get("error")?,
    })
}
