//! The operator's files, staged and admitted.

use rusqlite::{Connection, OptionalExtension, Params, params};

use super::{
    blobs,
    columns::{Count, Timestamp},
    sessions,
};
use crate::{
    contract::{File, Message},
    model::{
        NewFile, STAGED_UPLOAD_LIFETIME, SessionGeneration, SessionId, StagingError, Upload, check_staging_limits,
    },
    store::Result,
};

pub(super) fn get_session_generation(connection: &Connection, session: &SessionId) -> Result<SessionGeneration> {
    sessions::get_active_session(connection, session)?;
    Ok(connection.query_row("SELECT trashings FROM sessions WHERE id = ?1", [session], |row| row.get(0))?)
}

pub(super) fn stage_upload(
    connection: &Connection,
    session: &SessionId,
    generation: SessionGeneration,
    NewFile { id, filename, media_type, blob }: NewFile,
) -> Result<Upload> {
    if get_session_generation(connection, session)? != generation {
        return Err(StagingError::Outdated.into());
    }
    expire_uploads(connection)?;
    let (Count(file_count), Count(staged_bytes)) = connection.query_row(
        "SELECT count(*) FILTER (WHERE session = ?1), coalesce(sum(size), 0) FROM uploads WHERE message_id IS NULL",
        [session],
        |row| row.try_into(),
    )?;
    let size = blob.to_ref().size;
    check_staging_limits(file_count as usize, staged_bytes, size)?;
    blobs::insert_blob(connection, &blob)?;
    connection.execute(
        "INSERT INTO uploads VALUES (?1, ?2, NULL, ?3, ?4, ?5, ?6, ?7)",
        params![id, session, Timestamp::now(), filename, media_type, blob.id, Count(size)],
    )?;
    Ok(Upload { id, message_id: None, filename, media_type, size })
}

/// Binds the staged files that the operator's message names to that message.
pub(super) fn admit_uploads(connection: &Connection, message: &Message) -> Result<()> {
    let sql =
        "UPDATE uploads SET message_id = ?3 WHERE session = ?1 AND id = ?2 AND message_id IS NULL AND staged_at > ?4";
    let cutoff = Timestamp::before_now(STAGED_UPLOAD_LIFETIME);
    for attachment in &message.attachments {
        if connection.execute(sql, params![message.conversation_id, attachment.reference, message.id, cutoff])? == 0 {
            return Err(StagingError::NotStaged.into());
        }
    }
    Ok(())
}

pub(super) fn find_upload(connection: &Connection, session: &SessionId, id: &str) -> Result<Option<Upload>> {
    Ok(select_uploads(connection, "session = ?1 AND id = ?2", params![session, id])?.pop())
}

/// Lists a session's files that are part of a message, oldest first.
pub(super) fn list_admitted(connection: &Connection, session: &SessionId) -> Result<Vec<Upload>> {
    select_uploads(connection, "session = ?1 AND message_id IS NOT NULL ORDER BY rowid", [session])
}

pub(super) fn discard_upload(connection: &Connection, session: &SessionId, id: &str) -> Result<()> {
    if find_upload(connection, session, id)?.ok_or(StagingError::NotFound)?.message_id.is_some() {
        return Err(StagingError::Admitted.into());
    }
    connection.execute("DELETE FROM uploads WHERE id = ?1", [id])?;
    Ok(())
}

pub(super) fn read_upload(connection: &Connection, session: Option<SessionId>, id: &str) -> Result<File> {
    let mut select = connection.prepare_cached(
        "SELECT filename, media_type, bytes FROM uploads JOIN sessions ON session = sessions.id JOIN blobs ON blobs.id = blob
         WHERE uploads.id = ?2 AND session = coalesce(?1, session) AND message_id IS NOT NULL AND NOT trashed",
    )?;
    Ok(select.query_row(params![session, id], blobs::read_file).optional()?.ok_or(StagingError::NotFound)?)
}

pub(super) fn expire_uploads(connection: &Connection) -> Result<()> {
    let cutoff = Timestamp::before_now(STAGED_UPLOAD_LIFETIME);
    connection.execute("DELETE FROM uploads WHERE message_id IS NULL AND staged_at <= ?1", [cutoff])?;
    Ok(())
}

fn select_uploads(connection: &Connection, condition: &str, values: impl Params) -> Result<Vec<Upload>> {
    let sql = format!("SELECT id, message_id, filename, media_type, size FROM uploads WHERE {condition}");
    let mut select = connection.prepare_cached(&sql)?;
    let uploads = select.query_map(values, |row| {
        let (id, message_id, filename, media_type, Count(size)) = row.try_into()?;
        Ok(Upload { id, message_id, filename, media_type, size })
    })?;
    Ok(uploads.collect::<Result<_, _>>()?)
}
