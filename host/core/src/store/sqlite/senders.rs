//! Admitted and denied senders, and pairing codes.

use std::{
    collections::HashSet,
    time::{Duration, SystemTime},
};

use rusqlite::{Connection, params};

use super::columns::{Count, Timestamp};
use crate::{
    contract::ChannelName,
    model::{SenderFilter, SenderInfo, SenderRecord, SenderState},
    store::{MAX_DENIED_SENDERS, Result},
};

const IS_REDEEMABLE: &str = "digest = ?1 AND channel = ?2 AND connector = ?3 AND expires_at > ?4";

pub(super) fn list_senders(connection: &Connection, filter: &SenderFilter) -> Result<Vec<SenderRecord>> {
    let mut select = connection.prepare_cached(
        "SELECT * FROM senders WHERE (?1 IS NULL OR channel = ?1) AND (?2 IS NULL OR (state <> 'denied') = ?2)
         ORDER BY updated_at DESC, rowid DESC",
    )?;
    Ok(select.query_map(params![filter.channel, filter.admitted], read_sender)?.collect::<Result<_, _>>()?)
}

pub(super) fn get_sender_revision(connection: &Connection) -> Result<u64> {
    let mut select = connection.prepare_cached("SELECT revision FROM sender_revision")?;
    Ok(select.query_row([], |row| row.get(0).map(|Count(revision)| revision))?)
}

/// An empty name or conversation does not overwrite a stored one.
pub(super) fn admit_sender(connection: &Connection, sender: &SenderInfo, state: SenderState) -> Result<SenderRecord> {
    let SenderInfo { channel, connector, id, name, conversation_id } = sender;
    increment_revision(connection)?;
    let sql = "INSERT INTO senders VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
        ON CONFLICT DO UPDATE SET name = iif(?4 = '', name, ?4), conversation = iif(?5 = '', conversation, ?5),
            state = ?6, updated_at = ?7
        RETURNING *";
    let values = params![channel, connector, id, name, conversation_id, state, Timestamp::now()];
    Ok(connection.query_row(sql, values, read_sender)?)
}

pub(super) fn revoke_sender(connection: &Connection, channel: &ChannelName, id: &str) -> Result<bool> {
    increment_revision(connection)?;
    let sql = "DELETE FROM senders WHERE channel = ?1 AND id = ?2 AND state <> 'denied'";
    Ok(connection.execute(sql, params![channel, id])? > 0)
}

pub(super) fn record_denied_senders(connection: &Connection, senders: &[SenderInfo]) -> Result<()> {
    let mut upsert = connection.prepare_cached(
        "INSERT INTO senders VALUES (?1, ?2, ?3, ?4, ?5, 'denied', ?6)
         ON CONFLICT DO UPDATE SET name = ?4, conversation = ?5, updated_at = ?6 WHERE state = 'denied'",
    )?;
    for SenderInfo { channel, connector, id, name, conversation_id } in senders {
        upsert.execute(params![channel, connector, id, name, conversation_id, Timestamp::now()])?;
    }
    let mut delete_oldest = connection.prepare_cached(
        "DELETE FROM senders WHERE rowid IN (
             SELECT rowid FROM senders WHERE channel = ?1 AND state = 'denied'
             ORDER BY updated_at DESC, rowid DESC LIMIT -1 OFFSET ?2)",
    )?;
    for channel in senders.iter().map(|sender| &sender.channel).collect::<HashSet<_>>() {
        delete_oldest.execute(params![channel, Count(MAX_DENIED_SENDERS as u64)])?;
    }
    Ok(())
}

pub(super) fn create_pairing_code(
    connection: &Connection,
    channel: &ChannelName,
    connector: &str,
    digest: &str,
    lifetime: Duration,
) -> Result<SystemTime> {
    connection.execute("DELETE FROM pairing_codes WHERE expires_at <= ?1", [Timestamp::now()])?;
    let expires_at = Timestamp::after_now(lifetime);
    connection.execute(
        "INSERT INTO pairing_codes VALUES (?1, ?2, ?3, ?4)",
        params![digest, channel, connector, expires_at],
    )?;
    Ok(expires_at.0)
}

pub(super) fn is_code_redeemable(connection: &Connection, digest: &str, sender: &SenderInfo) -> Result<bool> {
    let mut select = connection.prepare_cached(&format!("SELECT 1 FROM pairing_codes WHERE {IS_REDEEMABLE}"))?;
    Ok(select.exists(params![digest, sender.channel, sender.connector, Timestamp::now()])?)
}

pub(super) fn redeem_pairing_code(connection: &Connection, digest: &str, sender: &SenderInfo) -> Result<bool> {
    let sql = format!("DELETE FROM pairing_codes WHERE {IS_REDEEMABLE}");
    if connection.execute(&sql, params![digest, sender.channel, sender.connector, Timestamp::now()])? == 0 {
        return Ok(false);
    }
    admit_sender(connection, sender, SenderState::Paired)?;
    Ok(true)
}

fn increment_revision(connection: &Connection) -> Result<()> {
    connection.execute("UPDATE sender_revision SET revision = revision + 1", [])?;
    Ok(())
}

fn read_sender(row: &rusqlite::Row<'_>) -> rusqlite::Result<SenderRecord> {
    let sender = SenderInfo {
        channel: row.get("channel")?,
        connector: row.get("connector")?,
        id: row.get("id")?,
        name: row.get("name")?,
        conversation_id: row.get("conversation")?,
    };
    Ok(SenderRecord { sender, state: row.get("state")?, updated_at: row.get::<_, Timestamp>("updated_at")?.0 })
}
