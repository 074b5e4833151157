//! Sessions, and the chats that are attached to them.

use rusqlite::{Connection, OptionalExtension, Params, params};

use super::columns::{Count, Timestamp};
use crate::{
    contract::ChannelName,
    model::{Chat, RowId, Session, SessionChange, SessionError, SessionFilter, SessionId, SessionKind},
    store::{Result, SessionState},
};

const SELECT_SESSIONS: &str = "
    SELECT *, EXISTS (SELECT 1 FROM chats WHERE session = sessions.id) AS attached,
        (SELECT count(*) FROM inbox WHERE session = sessions.id AND state = 'queued') AS queued,
        EXISTS (SELECT 1 FROM inbox WHERE session = sessions.id AND state = 'running') AS running
    FROM sessions";

/// The sessions that a chat owns or has been offered. Every query on a chat's behalf includes this condition.
const IS_VISIBLE_TO_CHAT: &str = "channel = ?1 AND conversation = ?2 AND NOT trashed";
const LATEST_FIRST: &str = "ORDER BY active_at DESC, rowid DESC";

pub(super) fn create_session(connection: &Connection, title: &str) -> Result<Session> {
    let id = SessionId::generate();
    connection.execute("INSERT INTO sessions (id, title, kind) VALUES (?1, ?2, 'operator')", params![id, title])?;
    get_session(connection, &id)
}

pub(super) fn get_session(connection: &Connection, id: &SessionId) -> Result<Session> {
    Ok(select_sessions(connection, "id = ?1", [id])?.pop().ok_or(SessionError::NotFound)?)
}

pub(super) fn get_active_session(connection: &Connection, id: &SessionId) -> Result<Session> {
    let session = get_session(connection, id)?;
    if session.trashed { Err(SessionError::Trashed.into()) } else { Ok(session) }
}

/// The next row never precedes the context's start, which can lie past the last row if a run compacted and was requeued.
pub(super) fn get_session_state(connection: &Connection, id: &SessionId) -> Result<SessionState> {
    let mut select = connection.prepare_cached(
        "SELECT kind, channel, iif(owned, conversation, NULL), trashed, keep_from,
             max(keep_from, 1 + coalesce((SELECT max(id) FROM transcript WHERE session = ?1), 0)),
             (SELECT coalesce(sum(size), 0) FROM transcript_files WHERE session = ?1 AND row_id >= keep_from)
         FROM sessions WHERE id = ?1",
    )?;
    let columns = select.query_row([id], |row| row.try_into()).optional()?;
    let (kind, channel, conversation_id, is_trashed, keep_from, next_row, Count(context_file_bytes)) =
        columns.unwrap_or((SessionKind::Shared, None, None, false, RowId(0), RowId(1), Count(0)));
    let owner = to_chat(channel, conversation_id);
    Ok(SessionState { kind, owner, is_trashed, context_rows: keep_from..next_row, context_file_bytes })
}

pub(super) fn list_sessions(connection: &Connection, filter: SessionFilter) -> Result<Vec<Session>> {
    let condition = format!("trashed = ?1 {LATEST_FIRST} LIMIT ?2 OFFSET ?3");
    select_sessions(connection, &condition, params![filter.trashed, filter.limit, filter.offset])
}

pub(super) fn list_chat_sessions(connection: &Connection, chat: &Chat, limit: u32) -> Result<Vec<Session>> {
    let condition = format!("{IS_VISIBLE_TO_CHAT} {LATEST_FIRST} LIMIT ?3");
    select_sessions(connection, &condition, params![chat.channel, chat.conversation_id, limit])
}

pub(super) fn change_session(connection: &Connection, id: &SessionId, change: SessionChange) -> Result<()> {
    const DETACH: &str = "DELETE FROM chats WHERE session = ?1";
    change.check_precondition(&get_session(connection, id)?)?;
    let execute_all = |statements: &[&str]| statements.iter().try_fold(0, |_, sql| connection.execute(sql, [id]));
    match change {
        SessionChange::Rename(title) => {
            connection.execute("UPDATE sessions SET title = ?2 WHERE id = ?1", params![id, title])
        }
        SessionChange::Offer(chat) => {
            let (channel, conversation_id) = chat.map(|chat| (chat.channel, chat.conversation_id)).unzip();
            let sql = "UPDATE sessions SET channel = ?2, conversation = ?3 WHERE id = ?1";
            connection.execute(sql, params![id, channel, conversation_id])
        }
        SessionChange::Detach => execute_all(&[DETACH]),
        SessionChange::Trash => execute_all(&[
            DETACH,
            "DELETE FROM uploads WHERE session = ?1 AND message_id IS NULL",
            "UPDATE sessions SET trashed = 1, trashings = trashings + 1 WHERE id = ?1",
        ]),
        SessionChange::Restore => execute_all(&["UPDATE sessions SET trashed = 0 WHERE id = ?1"]),
        SessionChange::Delete => {
            execute_all(&["DELETE FROM inbox WHERE session = ?1", "DELETE FROM sessions WHERE id = ?1"])
        }
    }?;
    Ok(())
}

/// Records activity, and sets the title of a session that has none.
pub(super) fn touch_session(connection: &Connection, id: &SessionId, title: &str) -> Result<()> {
    connection
        .prepare_cached("UPDATE sessions SET active_at = ?2, title = iif(title = '', ?3, title) WHERE id = ?1")?
        .execute(params![id, Timestamp::now(), title])?;
    Ok(())
}

pub(super) fn mark_shared(connection: &Connection, id: &SessionId) -> Result<()> {
    connection
        .prepare_cached(
            "INSERT INTO sessions (id) VALUES (?1)
             ON CONFLICT DO UPDATE SET active_at = ?2, kind = iif(owned, kind, 'shared')",
        )?
        .execute(params![id, Timestamp::now()])?;
    Ok(())
}

pub(super) fn get_or_create_attached(connection: &Connection, chat: &Chat) -> Result<SessionId> {
    let attached = connection
        .prepare_cached("SELECT session FROM chats WHERE channel = ?1 AND conversation = ?2")?
        .query_row(params![chat.channel, chat.conversation_id], |row| row.get(0))
        .optional()?;
    attached.map_or_else(|| create_attached(connection, chat, SessionId::generate()), Ok)
}

pub(super) fn create_attached(connection: &Connection, chat: &Chat, id: SessionId) -> Result<SessionId> {
    connection
        .prepare_cached("INSERT INTO sessions (id, channel, conversation, owned, kind) VALUES (?1, ?2, ?3, 1, 'chat')")?
        .execute(params![id, chat.channel, chat.conversation_id])?;
    attach_chat(connection, chat, id)
}

pub(super) fn attach_by_name(connection: &Connection, chat: &Chat, name: &str) -> Result<Option<SessionId>> {
    let condition = format!("{IS_VISIBLE_TO_CHAT} AND (id = ?3 OR title = ?3 COLLATE NOCASE) {LATEST_FIRST} LIMIT 1");
    let found = select_sessions(connection, &condition, params![chat.channel, chat.conversation_id, name])?.pop();
    let Some(session) = found.filter(|session| session.owner.is_some() || !session.running) else { return Ok(None) };
    connection.execute("UPDATE sessions SET owned = 1, kind = 'chat' WHERE id = ?1 AND NOT owned", [&session.id])?;
    attach_chat(connection, chat, session.id).map(Some)
}

fn attach_chat(connection: &Connection, chat: &Chat, id: SessionId) -> Result<SessionId> {
    let mut insert = connection.prepare_cached("INSERT OR REPLACE INTO chats VALUES (?1, ?2, ?3)")?;
    insert.execute(params![chat.channel, chat.conversation_id, id])?;
    Ok(id)
}

fn select_sessions(connection: &Connection, condition: &str, values: impl Params) -> Result<Vec<Session>> {
    let mut select = connection.prepare_cached(&format!("{SELECT_SESSIONS} WHERE {condition}"))?;
    Ok(select.query_map(values, read_session)?.collect::<Result<_, _>>()?)
}

fn read_session(row: &rusqlite::Row<'_>) -> rusqlite::Result<Session> {
    let chat = to_chat(row.get("channel")?, row.get("conversation")?);
    let (owner, offered_to) = if row.get("owned")? { (chat, None) } else { (None, chat) };
    Ok(Session {
        id: row.get("id")?,
        kind: row.get("kind")?,
        title: row.get("title")?,
        owner,
        attached: row.get("attached")?,
        offered_to,
        trashed: row.get("trashed")?,
        created_at: row.get::<_, Timestamp>("created_at")?.0,
        active_at: row.get::<_, Timestamp>("active_at")?.0,
        queued: row.get("queued")?,
        running: row.get("running")?,
    })
}

pub(super) fn to_chat(channel: Option<ChannelName>, conversation_id: Option<String>) -> Option<Chat> {
    Some(Chat { channel: channel?, conversation_id: conversation_id? })
}
