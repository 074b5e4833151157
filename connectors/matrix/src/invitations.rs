//! Joins the rooms that an allowed sender invites the bot to, and the replacements of the rooms that one upgrades.
//!
//! The server keeps pending invitations and every initial sync lists them, so they are not persisted.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use chanbox_guest::{Command, Entry, Message, Result, Verdict, host, inbox, log};
use serde_json::json;

use crate::{
    Matrix, api,
    event::{self, Event},
    inbound::{is_allowed, parse_command},
    rooms::Replacement,
    sync::{InvitedRoom, RoomUpdates},
};

const JOIN_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);
/// Any user can send invitations, so this bounds the memory for those that are not yet allowed.
const MAX_IGNORED_INVITATIONS: usize = 1000;
const UNJOINED_CONDITION: &str = "unjoined";

#[derive(Default)]
pub struct Invitations {
    /// By room id.
    pending_joins: BTreeMap<String, PendingJoin>,
    /// The inviter of each room, by room id. The operator can allow either while the listener runs.
    ignored: BTreeMap<String, String>,
}

struct PendingJoin {
    due_at: Instant,
    /// The server to join through, which is required without an invitation.
    via_server: Option<String>,
}

impl Invitations {
    pub fn update(&mut self, matrix: &Matrix, updates: &RoomUpdates, bot: &str) -> Result<()> {
        let is_pending = |room: &String| !updates.join.contains_key(room) && !updates.leave.contains_key(room);
        self.pending_joins.retain(|room, _| is_pending(room));
        self.ignored.retain(|room, _| is_pending(room));
        for (room, invited) in &updates.invite {
            let Some((sender, reason)) = parse_invitation(invited, bot) else { continue };
            if is_allowed(&sender, room) {
                self.schedule_join(room.clone(), None);
            } else if let Some(command) = parse_command(&reason).filter(|command| command.name == "pair") {
                pair_inviter(matrix, room, &sender, command)?;
            } else {
                log::warn(&format!("ignored the invitation to {room}: {sender} is not in allow_from"));
                // The host denies this message, and lists its sender for the operator.
                inbox::receive(&[Entry::Message(build_invitation_message(room, &sender, None))], None)?;
                if self.ignored.len() < MAX_IGNORED_INVITATIONS {
                    self.ignored.insert(room.clone(), sender);
                }
            }
        }
        Ok(())
    }

    /// Schedules a join of the `replacement` of `room`, if an invitation from its sender would be accepted.
    pub fn follow_upgrade(&mut self, room: &str, replacement: &Replacement) {
        if is_allowed(&replacement.sender, room) && api::is_safe_id(&replacement.room_id, '!') {
            let via_server = replacement.sender.split_once(':').map(|(_, server)| server.to_owned());
            self.schedule_join(replacement.room_id.clone(), via_server);
        }
    }

    /// Attempts each join that is due. A failure does not stop the sync of other rooms.
    pub fn accept_due(&mut self, matrix: &Matrix) {
        let allowed: Vec<_> = self.ignored.extract_if(.., |room, sender| is_allowed(sender, room)).collect();
        for (room, _) in allowed {
            self.schedule_join(room, None);
        }
        self.pending_joins.retain(|room, join| {
            if join.due_at > Instant::now() {
                return true;
            }
            let Err(error) = join_room(matrix, room, join.via_server.as_deref()) else { return false };
            host::set_condition(UNJOINED_CONDITION, &format!("cannot join {room}, will retry: {error}"));
            join.due_at = Instant::now() + error.retry_after.unwrap_or(MAX_RETRY_DELAY).min(MAX_RETRY_DELAY);
            true
        });
        if self.pending_joins.is_empty() {
            host::clear_condition(UNJOINED_CONDITION);
        }
    }

    fn schedule_join(&mut self, room: String, via_server: Option<String>) {
        self.pending_joins.insert(room, PendingJoin { due_at: Instant::now(), via_server });
    }
}

/// Returns the sender and the reason of the invitation of `bot`.
fn parse_invitation(invited: &InvitedRoom, bot: &str) -> Option<(String, String)> {
    // Search from the end: the inviting server controls this list, and the bot's homeserver appends the verified
    // invitation.
    invited.invite_state.events.iter().rev().find_map(|raw| {
        let event: Event = event::parse_raw(raw).ok()?;
        let (_, member) = event.parse_member().filter(|(user, _)| *user == bot)?;
        Some((event.sender, member.reason.unwrap_or_default()))
    })
}

/// Submits the `pair` command in an invitation's reason, which is the only text that a user can send before the bot
/// joins. The bot joins first, so that the host's confirmation can be delivered, and leaves if the code is invalid.
fn pair_inviter(matrix: &Matrix, room: &str, sender: &str, command: Command) -> Result<()> {
    // Any user can cause this failure with an unreachable server, so it must not stop the listener.
    if let Err(error) = join_room(matrix, room, None) {
        log::warn(&format!("cannot join {room} to pair its inviter: {error}"));
        return Ok(());
    }
    let verdicts = inbox::receive(&[Entry::Message(build_invitation_message(room, sender, Some(command)))], None)?;
    if verdicts != [Verdict::Accepted] && !is_allowed(sender, room) {
        let request = matrix.build_request("POST", &["rooms", room, "leave"]).json(&json!({})).timeout(JOIN_TIMEOUT);
        if let Err(error) = request.send().and_then(api::check_response) {
            log::warn(&format!("cannot leave {room}: {error}"));
        }
    }
    Ok(())
}

fn build_invitation_message(room: &str, sender: &str, command: Option<Command>) -> Message {
    // An invitation has no event id.
    let mut hasher = DefaultHasher::new();
    (room, sender, command.as_ref().map(|command| &command.arguments)).hash(&mut hasher);
    Message {
        id: format!("invitation-{:x}", hasher.finish()),
        conversation_id: room.into(),
        sender_id: sender.into(),
        event_type: "invitation".into(),
        text: "[invitation]".into(),
        command,
        ..Message::default()
    }
}

/// Joins `room`. Returns an error only for a transient failure.
fn join_room(matrix: &Matrix, room: &str, via_server: Option<&str>) -> Result<()> {
    let request = match via_server {
        Some(server) => matrix.build_request("POST", &["join", room]).query("via", server),
        None => matrix.build_request("POST", &["rooms", room, "join"]),
    };
    let response = request.json(&json!({})).timeout(JOIN_TIMEOUT).send()?;
    if api::is_permanent_error(&response, api::UNAVAILABLE_STATUSES) {
        log::warn(&format!("cannot join {room}: {}", response.text()));
        return Ok(());
    }
    api::check_response(response)?;
    log::info(&format!("joined {room}"));
    Ok(())
}
