//! The cached state of the rooms that the bot has joined.

use std::collections::BTreeMap;

use chanbox_guest::host;

use crate::{
    event::{self, ENCRYPTION, Event, TOMBSTONE, Tombstone},
    sync::RoomUpdates,
};

const ENCRYPTED_CONDITION: &str = "encrypted";
const REPLACED_CONDITION: &str = "replaced";

#[derive(Default)]
pub struct Rooms(BTreeMap<String, Room>);

#[derive(Default)]
pub struct Room {
    joined_count: Option<u64>,
    invited_count: u64,
    /// Set if the room was upgraded.
    replacement: Option<Replacement>,
    is_encrypted: bool,
    /// The bot's display name in this room.
    pub bot_name: Option<String>,
}

/// The successor of an upgraded room.
pub struct Replacement {
    pub room_id: String,
    /// The user who upgraded the room.
    pub sender: String,
    is_join_requested: bool,
}

impl Room {
    /// Returns true if the room has at most two joined or invited members. A room of unknown size is treated as a group.
    pub fn is_private(&self) -> bool {
        self.joined_count.is_some_and(|joined_count| joined_count.saturating_add(self.invited_count) <= 2)
    }
}

impl Rooms {
    pub fn get(&self, id: &str) -> &Room {
        &self.0[id]
    }

    pub fn update(&mut self, updates: &RoomUpdates, bot: &str) {
        self.0.retain(|id, _| !updates.leave.contains_key(id));
        for (id, joined) in &updates.join {
            let room = self.0.entry(id.clone()).or_default();
            room.joined_count = joined.summary.joined_count.or(room.joined_count);
            room.invited_count = joined.summary.invited_count.unwrap_or(room.invited_count);
            let events = joined.state.events.iter().chain(&joined.timeline.events);
            for event in events.filter_map(|raw| event::parse_raw::<Event>(raw).ok()) {
                let is_room_state = event.state_key.as_deref() == Some("");
                room.is_encrypted |= is_room_state && event.kind == ENCRYPTION;
                if is_room_state && event.kind == TOMBSTONE {
                    room.replacement =
                        event::parse_raw(event.content).ok().map(|Tombstone { replacement_room }| Replacement {
                            room_id: replacement_room,
                            sender: event.sender.clone(),
                            is_join_requested: false,
                        });
                }
                if let Some((_, member)) = event.parse_member().filter(|(user, _)| *user == bot) {
                    room.bot_name = member.displayname;
                }
            }
        }
        self.report_encryption();
        self.report_replacements();
    }

    /// Calls `visit` once for each upgraded room's id and its replacement, unless the bot is already a member of that.
    pub fn visit_new_replacements(&mut self, mut visit: impl FnMut(&str, &Replacement)) {
        let new_replacements =
            self.list_unjoined_replacements().filter(|(_, replacement)| !replacement.is_join_requested);
        new_replacements.for_each(|(id, replacement)| visit(id, replacement));
        for replacement in self.0.values_mut().filter_map(|room| room.replacement.as_mut()) {
            replacement.is_join_requested = true;
        }
    }

    fn list_unjoined_replacements(&self) -> impl Iterator<Item = (&str, &Replacement)> {
        let replacements = self.0.iter().filter_map(|(id, room)| Some((&**id, room.replacement.as_ref()?)));
        replacements.filter(|(_, replacement)| !self.0.contains_key(&replacement.room_id))
    }

    fn report_replacements(&self) {
        let upgrades: Vec<_> = self
            .list_unjoined_replacements()
            .map(|(id, replacement)| format!("{id} by {}", replacement.room_id))
            .collect();
        if upgrades.is_empty() {
            return host::clear_condition(REPLACED_CONDITION);
        }
        let message = format!("invite the bot to the new room, because an upgrade replaced {}", upgrades.join(", "));
        host::set_condition(REPLACED_CONDITION, &message);
    }

    fn report_encryption(&self) {
        let encrypted_room_ids: Vec<_> =
            self.0.iter().filter(|(_, room)| room.is_encrypted).map(|(id, _)| &**id).collect();
        if encrypted_room_ids.is_empty() {
            return host::clear_condition(ENCRYPTED_CONDITION);
        }
        let count = encrypted_room_ids.len();
        let ids = encrypted_room_ids.join(", ");
        let message =
            format!("the bot cannot read {count} encrypted room(s); invite it to one without encryption: {ids}");
        host::set_condition(ENCRYPTED_CONDITION, &message);
    }
}
