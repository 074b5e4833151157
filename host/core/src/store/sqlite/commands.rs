//! The chat commands that bypass the inbox.

use rusqlite::{Connection, OptionalExtension, params};

use super::{columns::Timestamp, inbox, leases};
use crate::{
    model::{Chat, HostId, ItemChange, ItemId, SessionId},
    store::{ClaimToken, NewCommand, Result, StopRequest},
};

/// The unfinished messages for the agent from channel ?1 and conversation ?2.
const IS_CHAT_INPUT: &str = r#"state <> 'done' AND channel = ?1 AND coalesce(task, '"chat"') = '"chat"'
    AND iif(json_valid(entry), entry ->> '$.message.conversation_id', NULL) = ?2"#;
const IS_FROM_SENDER: &str = "iif(json_valid(entry), entry ->> '$.message.sender_id', NULL) = ?3";

pub(super) fn admit_command(connection: &Connection, command: &NewCommand) -> Result<Option<Vec<SessionId>>> {
    let NewCommand { host, account, message_id, stop } = command;
    leases::require_lease(connection, *host)?;
    let mut insert_key = connection.prepare_cached("INSERT OR IGNORE INTO seen VALUES (?1, ?2, ?3)")?;
    if insert_key.execute(params![account, message_id, Timestamp::now()])? == 0 {
        return Ok(None);
    }
    stop.as_ref().map_or(Ok(Vec::new()), |request| stop_input(connection, request)).map(Some)
}

fn stop_input(connection: &Connection, request: &StopRequest) -> Result<Vec<SessionId>> {
    let StopRequest { chat: Chat { channel, conversation_id }, sender_id, thread_id, note } = request;
    let mut mark_running = connection.prepare_cached(&format!(
        "UPDATE inbox SET is_stopped = 1 WHERE state = 'running' AND NOT is_stopped AND {IS_CHAT_INPUT}
             AND ({IS_FROM_SENDER} OR coalesce(iif(json_valid(entry), entry ->> '$.message.thread_id', NULL), '') = ?4)
         RETURNING session"
    ))?;
    let sessions: Vec<SessionId> = mark_running
        .query_map(params![channel, conversation_id, sender_id, thread_id], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    if !sessions.is_empty() {
        return Ok(sessions);
    }
    let mut select_next = connection.prepare_cached(&format!(
        "SELECT id FROM inbox INDEXED BY inbox_unfinished
         WHERE state IN ('queued', 'unanswered') AND (state = 'queued' OR due_at IS NOT NULL) AND {IS_CHAT_INPUT}
             AND {IS_FROM_SENDER}
         ORDER BY id LIMIT 1"
    ))?;
    let next: Option<ItemId> =
        select_next.query_row(params![channel, conversation_id, sender_id], |row| row.get(0)).optional()?;
    let Some(id) = next else { return Ok(Vec::new()) };
    let item = inbox::change_item(connection, id, ItemChange::Discard)?;
    connection.execute("UPDATE inbox SET note = ?2 WHERE id = ?1", params![id, note])?;
    Ok(vec![item.session])
}

pub(super) fn list_stopped_claims(connection: &Connection, host: HostId) -> Result<Vec<ClaimToken>> {
    let mut select = connection.prepare_cached(
        "SELECT id, attempts, session, channel FROM inbox WHERE state <> 'done' AND state = 'running' AND is_stopped AND host = ?1",
    )?;
    let tokens = select.query_map([host], |row| {
        Ok(ClaimToken { host, item: row.get(0)?, attempt: row.get(1)?, session: row.get(2)?, channel: row.get(3)? })
    })?;
    Ok(tokens.collect::<Result<_, _>>()?)
}
