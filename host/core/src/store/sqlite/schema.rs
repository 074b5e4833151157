//! Opens connections, checks the schema version, and migrates.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior, config::DbConfig};

use super::{file, migrations};
use crate::store::{Result, StoreError};

/// A released migration never changes. Migration `n` takes the schema to version `n`.
const MIGRATIONS: &[fn(&Connection) -> Result<()>] = &[migrations::create_schema_1, migrations::upgrade_to_schema_2];
const VERSION: u32 = MIGRATIONS.len() as u32;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"chbx");

/// The time for which a write waits for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

const SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 16777216;";

/// Opens a database that is empty, or is ours and no newer than this build. Writes nothing.
pub(super) fn connect(path: &Path) -> Result<Connection> {
    let has_wal = file::append_suffix(path, "-wal").exists();
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    if let Err(error) = read_version(&connection, path) {
        // Closing would otherwise checkpoint another program's log into its file.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_wal)?;
        return Err(error);
    }
    connection.execute_batch(SETTINGS)?;
    connection.set_prepared_statement_cache_capacity(128);
    Ok(connection)
}

pub(super) fn require_current_version(connection: &Connection, path: &Path) -> Result<()> {
    if read_version(connection, path)? == VERSION { Ok(()) } else { Err(StoreError::Older(path.to_owned())) }
}

pub(super) fn migrate(connection: &mut Connection, path: &Path) -> Result<()> {
    // This takes effect only in a new database, or at the next VACUUM.
    connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let version = read_version(&transaction, path)?;
    let pending = &MIGRATIONS[version as usize..];
    if !pending.is_empty() {
        pending.iter().try_for_each(|migration| migration(&transaction))?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", VERSION)?;
    }
    transaction.commit()?;
    // Rebuilding enables incremental vacuum in a migrated database. The data is complete without it, and a rebuild that
    // was killed or lacked disk space is repeated at the next start.
    if connection.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, u8>(0))? == 0
        && let Err(error) = connection.execute_batch("VACUUM")
    {
        tracing::warn!(%error, "the migrated database could not be vacuumed");
    }
    Ok(())
}

fn read_version(connection: &Connection, path: &Path) -> Result<u32> {
    let identity = connection.query_row(
        "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| <(i32, i32, bool)>::try_from(row),
    );
    match identity.map(|(application, version, has_tables)| (application, version.cast_unsigned(), has_tables)) {
        Ok((0, 0, false)) => Ok(0),
        Ok((APPLICATION_ID, found @ ..=VERSION, _)) => Ok(found),
        Ok((APPLICATION_ID, found, _)) => Err(StoreError::Newer { path: path.to_owned(), found, supported: VERSION }),
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => Err(error.into()),
        _ => Err(StoreError::NotADatabase(path.to_owned())),
    }
}
