//! The status that a host publishes for other processes.

use rusqlite::{Connection, params};

use super::{
    columns::{Count, Json},
    usage,
};
use crate::{
    model::{HostStatus, InboxCounts, ItemState},
    store::{Result, StatusUpdate},
};

pub(super) fn get_status(connection: &Connection, running: bool) -> Result<HostStatus> {
    let channels = connection
        .prepare_cached("SELECT status FROM channel_status ORDER BY channel")?
        .query_map([], |row| row.get(0).map(|Json(status)| status))?
        .collect::<Result<_, _>>()?;
    let mut select_count =
        connection.prepare_cached("SELECT count(*) FROM inbox WHERE state <> 'done' AND state = ?1")?;
    let mut count_items =
        |state: ItemState| select_count.query_row([state], |row| row.get(0).map(|Count(count)| count));
    let counts = InboxCounts {
        queued: count_items(ItemState::Queued)?,
        running: count_items(ItemState::Running)?,
        unanswered: count_items(ItemState::Unanswered)?,
        failed: count_items(ItemState::Failed)?,
        interrupted: count_items(ItemState::Interrupted)?,
        quarantined: count_items(ItemState::Quarantined)?,
    };
    let sql = "SELECT count(*) FROM sends WHERE outcome <> 'sent' AND outcome = 'unknown'";
    let Count(unknown_sends) = connection.query_row(sql, [], |row| row.get(0))?;
    let Json(conditions) = connection.query_row("SELECT conditions FROM host_conditions", [], |row| row.get(0))?;
    Ok(HostStatus { running, channels, counts, unknown_sends, usage: usage::get_total_usage(connection)?, conditions })
}

pub(super) fn publish_status(connection: &Connection, update: &StatusUpdate) -> Result<()> {
    if update.is_complete {
        connection.execute("DELETE FROM channel_status", [])?;
    }
    let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO channel_status VALUES (?1, ?2)")?;
    for status in &update.channels {
        insert.execute(params![status.name, Json(status)])?;
    }
    connection.prepare_cached("UPDATE host_conditions SET conditions = ?1")?.execute([Json(&update.conditions)])?;
    Ok(())
}
