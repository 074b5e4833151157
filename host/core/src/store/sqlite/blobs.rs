//! File content.

use std::collections::HashMap;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, params};

use crate::{
    contract::File,
    model::{Blob, BlobId},
    store::Result,
};

pub(super) fn insert_blob(connection: &Connection, Blob { id, bytes }: &Blob) -> Result<()> {
    // Binding the bytes copies them, which an existing blob does not need.
    if !connection.prepare_cached("SELECT 1 FROM blobs WHERE id = ?1")?.exists([id])? {
        connection.prepare_cached("INSERT INTO blobs VALUES (?1, ?2)")?.execute(params![id, &bytes[..]])?;
    }
    Ok(())
}

pub(super) fn load_blobs(connection: &Connection, ids: Vec<BlobId>) -> Result<HashMap<BlobId, Bytes>> {
    let mut select = connection.prepare_cached("SELECT bytes FROM blobs WHERE id = ?1")?;
    let mut contents = HashMap::new();
    for id in ids {
        if let Some(bytes) = select.query_row([&id], |row| row.get::<_, Vec<u8>>(0)).optional()? {
            contents.insert(id, bytes.into());
        }
    }
    Ok(contents)
}

/// Reads the columns `filename, media_type, bytes`.
pub(super) fn read_file(row: &rusqlite::Row<'_>) -> rusqlite::Result<File> {
    Ok(File { filename: row.get(0)?, media_type: row.get(1)?, bytes: row.get::<_, Vec<u8>>(2)?.into() })
}
