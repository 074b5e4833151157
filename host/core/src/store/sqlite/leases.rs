//! Host and channel leases.

use rusqlite::{Connection, params};

use super::columns::Timestamp;
use crate::{
    contract::ChannelName,
    model::HostId,
    store::{Result, StoreError},
};

/// The caller holds the file lock, so every earlier host is dead.
pub(super) fn acquire_lease(connection: &Connection) -> Result<HostId> {
    connection.execute("DELETE FROM host_leases", [])?;
    Ok(HostId(connection.prepare("INSERT INTO host_leases VALUES (NULL, ?1)")?.insert([Timestamp::now()])?))
}

pub(super) fn release_lease(connection: &Connection, host: HostId) -> Result<()> {
    connection.execute("DELETE FROM host_leases WHERE id = ?1", [host])?;
    Ok(())
}

pub(super) fn require_lease(connection: &Connection, host: HostId) -> Result<()> {
    let is_held = connection.prepare_cached("SELECT 1 FROM host_leases WHERE id = ?1")?.exists([host])?;
    if is_held { Ok(()) } else { Err(StoreError::LeaseLost) }
}

pub(super) fn acquire_channel_lease(connection: &Connection, host: HostId, channel: &ChannelName) -> Result<bool> {
    require_lease(connection, host)?;
    connection
        .prepare_cached("INSERT OR IGNORE INTO channel_leases VALUES (?1, ?2)")?
        .execute(params![channel, host])?;
    holds_channel_lease(connection, host, channel)
}

pub(super) fn release_channel_lease(connection: &Connection, host: HostId, channel: &ChannelName) -> Result<()> {
    connection.execute("DELETE FROM channel_leases WHERE channel = ?1 AND host = ?2", params![channel, host])?;
    Ok(())
}

pub(super) fn holds_channel_lease(connection: &Connection, host: HostId, channel: &ChannelName) -> Result<bool> {
    let mut select = connection.prepare_cached("SELECT 1 FROM channel_leases WHERE channel = ?1 AND host = ?2")?;
    Ok(select.exists(params![channel, host])?)
}
