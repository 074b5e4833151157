//! Inserts new items into the inbox.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use rusqlite::{CachedStatement, Connection, params};

use super::{
    columns::{Count, Json, Timestamp},
    disk_usage,
    held_items::HeldItems,
    inbox, leases,
    ready_queue::{Flow, QueueEntry},
    sessions, uploads,
};
use crate::{
    contract::{ChannelName, Entry, Message, Reject},
    model::{AccountId, Chat, InboxItem, InputReceipt, ItemId, SessionId, Task},
    store::{
        Admission, NewInboxItem, OperatorInput, QUARANTINE_LIMIT, Result, SessionSelector, SessionTarget, StoreError,
    },
};

pub(super) fn get_or_create_account(
    connection: &Connection,
    channel: &ChannelName,
    account: &str,
) -> Result<AccountId> {
    let key = params![channel, account];
    connection
        .prepare_cached("INSERT INTO accounts (channel, account) VALUES (?1, ?2) ON CONFLICT DO NOTHING")?
        .execute(key)?;
    let mut select = connection.prepare_cached("SELECT id FROM accounts WHERE channel = ?1 AND account = ?2")?;
    Ok(select.query_row(key, |row| row.get(0))?)
}

pub(super) fn get_cursor(connection: &Connection, account: AccountId) -> Result<Option<String>> {
    Ok(connection
        .prepare_cached("SELECT cursor FROM accounts WHERE id = ?1")?
        .query_row([account], |row| row.get(0))?)
}

/// Returns an element for each of the batch's items: `None` for a duplicate.
pub(super) fn admit_batch(connection: &Connection, admission: &Admission) -> Result<Vec<Option<QueueEntry>>> {
    let Admission { host, channel, account, items, rejects, cursor, disk_quota, .. } = admission;
    if !items.is_empty() && disk_usage::get_stored_bytes(connection, channel)? >= *disk_quota {
        return Err(StoreError::QuotaExceeded { channel: channel.clone(), quota: *disk_quota });
    }
    match cursor {
        Some(cursor) if leases::holds_channel_lease(connection, *host, channel)? => {
            connection
                .prepare_cached("UPDATE accounts SET cursor = ?2 WHERE id = ?1 AND cursor IS NOT ?2")?
                .execute(params![account, cursor])?;
        }
        Some(_) => return Err(StoreError::LeaseLost),
        None => leases::require_lease(connection, *host)?,
    }
    if !rejects.is_empty() {
        quarantine_entries(connection, channel, rejects)?;
    }
    let mut inserter = ItemInserter::new(connection, channel, *account)?;
    let mut resolver = SessionResolver::new(connection, channel);
    let mut held_items = HeldItems::load(connection, channel)?;
    let mut entries = Vec::with_capacity(items.len());
    let mut added_bytes = 0;
    for item in items {
        if !inserter.insert_dedup_key(&item.message_id)? {
            entries.push(None);
            continue;
        }
        let (flow, session, task) = resolver.resolve(item)?;
        let id = match held_items.try_append(connection, &session, item)? {
            Some(id) => id,
            None => {
                let id = inserter.insert_item(&item.message_id, &session, &item.entry_json, task, item.hold)?;
                if item.hold.is_some() {
                    held_items.insert(id, &session, &item.entry_json);
                }
                id
            }
        };
        added_bytes += disk_usage::estimate_row_bytes(item.entry_json.len());
        let due = item.hold.map(|hold| Instant::now() + hold);
        entries.push(Some(QueueEntry { id, flow, session, due, is_host_task: task.is_host_task() }));
    }
    disk_usage::add_stored_bytes(connection, channel, added_bytes)?;
    Ok(entries)
}

/// `has_capacity` is false if the admission limits are reached. A repeat is answered regardless.
pub(super) fn submit_input(connection: &Connection, input: &OperatorInput, has_capacity: bool) -> Result<InputReceipt> {
    let OperatorInput { channel, account, message, entry_json, task, title, .. } = input;
    let session = SessionId::from(message.conversation_id.as_str());
    sessions::get_active_session(connection, &session)?;
    let mut inserter = ItemInserter::new(connection, channel, *account)?;
    if !inserter.insert_dedup_key(&message.id)? {
        return find_identical_input(connection, message)?.ok_or(StoreError::IdReused);
    }
    uploads::admit_uploads(connection, message)?;
    if !has_capacity {
        return Err(StoreError::InboxFull);
    }
    sessions::touch_session(connection, &session, title)?;
    disk_usage::add_stored_bytes(connection, channel, disk_usage::estimate_row_bytes(entry_json.len()))?;
    Ok(InputReceipt { item: inserter.insert_item(&message.id, &session, entry_json, task, None)?, duplicate: false })
}

fn find_identical_input(connection: &Connection, message: &Message) -> Result<Option<InputReceipt>> {
    let condition = r#"task = '"local"' AND session = ?1 AND message_id = ?2"#;
    let earlier = inbox::select_items(connection, condition, [&message.conversation_id, &message.id])?.pop();
    let is_identical = |item: &InboxItem| matches!(&item.entry, Entry::Message(old) if old.text == message.text && old.attachments == message.attachments);
    Ok(earlier.filter(is_identical).map(|item| InputReceipt { item: item.id, duplicate: true }))
}

/// Holds the statements that insert one account's messages.
struct ItemInserter<'a> {
    channel: &'a ChannelName,
    account: AccountId,
    now: Timestamp,
    insert_key: CachedStatement<'a>,
    insert_item: CachedStatement<'a>,
}

impl<'a> ItemInserter<'a> {
    fn new(connection: &'a Connection, channel: &'a ChannelName, account: AccountId) -> Result<Self> {
        let insert_key = connection.prepare_cached("INSERT OR IGNORE INTO seen VALUES (?1, ?2, ?3)")?;
        // OR FAIL avoids a statement journal for each row; the change's savepoint undoes a failure.
        let insert_item = connection.prepare_cached(
            "INSERT OR FAIL INTO inbox
                 (state, channel, message_id, session, received_at, updated_at, entry, task, due_at, stored_bytes)
             VALUES ('queued', ?1, ?2, ?3, ?4, ?4, ?5, ?6, ?7, ?8)",
        )?;
        Ok(Self { channel, account, now: Timestamp::now(), insert_key, insert_item })
    }

    /// Returns true if the key is new.
    fn insert_dedup_key(&mut self, message_id: &str) -> Result<bool> {
        Ok(self.insert_key.execute(params![self.account, message_id, self.now])? > 0)
    }

    fn insert_item(
        &mut self,
        message_id: &str,
        session: &SessionId,
        entry_json: &str,
        task: &Task,
        hold: Option<Duration>,
    ) -> Result<ItemId> {
        let task = (*task != Task::Chat).then_some(Json(task));
        let due_at = hold.map(Timestamp::after_now);
        let size = Count(disk_usage::estimate_row_bytes(entry_json.len()));
        let values =
            params![self.channel.as_str(), message_id, session.as_str(), self.now, entry_json, task, due_at, size];
        Ok(ItemId(self.insert_item.insert(values)?))
    }
}

/// Resolves the session targets of one batch, with one lookup for each distinct chat or shared session.
struct SessionResolver<'a> {
    connection: &'a Connection,
    channel: &'a ChannelName,
    shared_sessions: HashSet<&'a SessionId>,
    attached_sessions: HashMap<&'a str, (Flow, SessionId)>,
}

impl<'a> SessionResolver<'a> {
    fn new(connection: &'a Connection, channel: &'a ChannelName) -> Self {
        Self { connection, channel, shared_sessions: HashSet::new(), attached_sessions: HashMap::new() }
    }

    fn resolve(&mut self, item: &'a NewInboxItem) -> Result<(Flow, SessionId, &'a Task)> {
        let (conversation_id, selector, title) = match &item.target {
            SessionTarget::Chat { conversation_id, selector, title } => (conversation_id.as_str(), selector, title),
            SessionTarget::Shared(session) => {
                if self.shared_sessions.insert(session) {
                    sessions::mark_shared(self.connection, session)?;
                }
                return Ok((Flow::new(self.channel, session, None), session.clone(), &item.task));
            }
        };
        if let (SessionSelector::Attached, Some((flow, session))) =
            (selector, self.attached_sessions.get(conversation_id))
        {
            return Ok((flow.clone(), session.clone(), &item.task));
        }
        let chat = Chat { channel: self.channel.clone(), conversation_id: conversation_id.into() };
        let (session, task) = match selector {
            SessionSelector::Attached => (sessions::get_or_create_attached(self.connection, &chat)?, &item.task),
            SessionSelector::New(id) => (sessions::create_attached(self.connection, &chat, id.clone())?, &item.task),
            SessionSelector::Named { name, fallback } => {
                match sessions::attach_by_name(self.connection, &chat, name)? {
                    Some(session) => (session, &item.task),
                    None => (sessions::get_or_create_attached(self.connection, &chat)?, fallback),
                }
            }
        };
        sessions::touch_session(self.connection, &session, title)?;
        let flow = Flow::new(self.channel, &session, Some(&chat));
        // Without a title, a later message of this batch may still have to supply one.
        if title.is_empty() {
            self.attached_sessions.remove(conversation_id);
        } else {
            self.attached_sessions.insert(conversation_id, (flow.clone(), session.clone()));
        }
        Ok((flow, session, task))
    }
}

pub(super) fn move_items_to_chat_sessions(connection: &Connection) -> Result<()> {
    let mut select = connection.prepare(
        "SELECT inbox.id, inbox.channel, entry ->> '$.message.conversation_id'
         FROM inbox INDEXED BY inbox_unfinished JOIN sessions ON sessions.id = session
         WHERE state <> 'done' AND state IN ('queued', 'unanswered', 'failed', 'interrupted')
             AND task IS NULL AND NOT owned AND json_valid(entry)",
    )?;
    let items: Vec<(ItemId, ChannelName, Option<String>)> =
        select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let mut update = connection.prepare("UPDATE inbox SET session = ?2 WHERE id = ?1")?;
    for (id, channel, conversation_id) in items {
        if let Some(chat) = sessions::to_chat(Some(channel), conversation_id) {
            update.execute(params![id, sessions::get_or_create_attached(connection, &chat)?])?;
        }
    }
    Ok(())
}

fn quarantine_entries(connection: &Connection, channel: &ChannelName, rejects: &[Reject]) -> Result<()> {
    let mut insert = connection.prepare_cached(
        "INSERT OR IGNORE INTO inbox (state, channel, message_id, session, received_at, updated_at, note, entry, notice)
         VALUES ('quarantined', ?1, ?2, '', ?3, ?3, ?4, ?5, iif(?6, 'due', 'none'))",
    )?;
    for reject in rejects {
        let entry = Json(Entry::Reject(reject.clone()));
        insert.execute(params![channel, reject.id, Timestamp::now(), reject.reason, entry, reject.origin.is_some()])?;
    }
    connection
        .prepare_cached(
            "DELETE FROM inbox WHERE id IN (
                 SELECT id FROM inbox WHERE state <> 'done' AND state = 'quarantined' AND channel = ?1
                 ORDER BY id DESC LIMIT -1 OFFSET ?2)",
        )?
        .execute(params![channel, QUARANTINE_LIMIT])?;
    Ok(())
}
