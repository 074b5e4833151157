//! Schema migrations. They all run in one transaction, so a crash leaves the previous schema intact.

use rusqlite::{Connection, params};

use super::{
    blobs,
    columns::{Count, Json},
    transcript,
};
use crate::{
    model::{Blob, Row, RowId, SessionId, StoredRow},
    store::Result,
};

pub(super) fn create_schema_1(connection: &Connection) -> Result<()> {
    Ok(connection.execute_batch(include_str!("1.sql"))?)
}

pub(super) fn upgrade_to_schema_2(connection: &Connection) -> Result<()> {
    connection.execute_batch(include_str!("2.sql"))?;
    move_transcript_files_to_blobs(connection)?;
    move_bytes_column_to_blobs(connection, "assets")?;
    move_bytes_column_to_blobs(connection, "uploads")
}

/// Schema 1 embedded each file in its row's JSON, as base64.
fn move_transcript_files_to_blobs(connection: &Connection) -> Result<()> {
    let sql = r#"SELECT rowid FROM transcript WHERE turn GLOB '{"user":*"bytes":"*'"#;
    for rowid in list_rowids(connection, sql)? {
        let select = "SELECT session, id, turn FROM transcript WHERE rowid = ?1";
        let (session, id, json): (SessionId, RowId, String) =
            connection.query_row(select, [rowid], |row| row.try_into())?;
        // A corrupt row stays as it is, rather than block the upgrade.
        let Ok(turn) = serde_json::from_str(&json) else { continue };
        let (stored, contents) = StoredRow::split(Row::new(id, turn));
        contents.iter().try_for_each(|blob| blobs::insert_blob(connection, blob))?;
        transcript::insert_file_references(connection, &session, &stored)?;
        connection
            .execute("UPDATE transcript SET turn = ?2 WHERE rowid = ?1", params![rowid, Json(&stored.row.turn)])?;
    }
    Ok(())
}

fn move_bytes_column_to_blobs(connection: &Connection, table: &str) -> Result<()> {
    for rowid in list_rowids(connection, &format!("SELECT rowid FROM {table}"))? {
        let select = format!("SELECT bytes FROM {table} WHERE rowid = ?1");
        let blob = Blob::new(connection.query_row(&select, [rowid], |row| row.get::<_, Vec<u8>>(0))?.into());
        blobs::insert_blob(connection, &blob)?;
        let update = format!("UPDATE {table} SET blob = ?2, size = ?3, bytes = x'' WHERE rowid = ?1");
        connection.execute(&update, params![rowid, blob.id, Count(blob.bytes.len() as u64)])?;
    }
    Ok(connection.execute_batch(&format!("ALTER TABLE {table} DROP COLUMN bytes"))?)
}

/// Rows are then read one at a time, so that memory use does not grow with the database.
fn list_rowids(connection: &Connection, sql: &str) -> Result<Vec<i64>> {
    Ok(connection.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}
