//! Appends the continuation of an album or a split text to the queued item that waits for it.

use std::{collections::HashMap, time::Duration};

use rusqlite::{Connection, params};

use super::{
    columns::{Count, Json, Timestamp},
    disk_usage::estimate_row_bytes,
};
use crate::{
    contract::{ChannelName, Entry, Message},
    model::{ItemId, SessionId, Task},
    store::{NewInboxItem, Result},
};

/// An item may stay queued long after its hold has ended. A message that arrives this much later is unrelated.
const MAX_CONTINUATION_DELAY: Duration = Duration::from_secs(5);

/// One channel's items that have a hold and have never been claimed.
pub(super) struct HeldItems(HashMap<SessionId, Vec<(ItemId, Message)>>);

impl HeldItems {
    pub fn load(connection: &Connection, channel: &ChannelName) -> Result<Self> {
        let mut select = connection.prepare_cached(
            "SELECT id, session, entry FROM inbox INDEXED BY inbox_held
             WHERE due_at IS NOT NULL AND attempts = 0 AND channel = ?1 AND due_at > ?2 ORDER BY id",
        )?;
        let mut held = Self(HashMap::new());
        let values = params![channel, Timestamp::before_now(MAX_CONTINUATION_DELAY)];
        for columns in select.query_map(values, |row| <(ItemId, SessionId, String)>::try_from(row))? {
            let (id, session, entry_json) = columns?;
            held.insert(id, &session, &entry_json);
        }
        Ok(held)
    }

    pub fn insert(&mut self, id: ItemId, session: &SessionId, entry_json: &str) {
        self.0.entry(session.clone()).or_default().extend(parse_message(entry_json).map(|message| (id, message)));
    }

    /// Returns the id of the item that `item` was appended to, if any. That item takes over the hold of `item`.
    pub fn try_append(
        &mut self,
        connection: &Connection,
        session: &SessionId,
        item: &NewInboxItem,
    ) -> Result<Option<ItemId>> {
        let (Some(candidates), Task::Chat) = (self.0.get_mut(session), &item.task) else { return Ok(None) };
        let Some(next) = parse_message(&item.entry_json) else { return Ok(None) };
        let is_same_sender =
            |message: &Message| message.sender_id == next.sender_id && message.conversation_id == next.conversation_id;
        let Some((id, message)) = candidates.iter_mut().rfind(|(_, message)| is_same_sender(message)) else {
            return Ok(None);
        };
        if !message.try_append(&next) {
            return Ok(None);
        }
        let mut update = connection.prepare_cached(
            "UPDATE inbox SET entry = ?2, due_at = ?3, stored_bytes = stored_bytes + ?4 WHERE id = ?1",
        )?;
        let entry = Json(Entry::Message(message.clone()));
        let stored_bytes = Count(estimate_row_bytes(item.entry_json.len()));
        update.execute(params![*id, entry, item.hold.map(Timestamp::after_now), stored_bytes])?;
        Ok(Some(*id))
    }
}

fn parse_message(entry_json: &str) -> Option<Message> {
    if let Ok(Entry::Message(message)) = serde_json::from_str(entry_json) { Some(message) } else { None }
}
