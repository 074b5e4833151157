//! The sync loop. The cursor is a `next_batch` token, and advances only after all earlier events are committed.

use chanbox_guest::{Entry, Result, host, inbox};

use crate::{
    Matrix, api,
    event::{self, Event},
    inbound::TimelineParser,
    invitations::Invitations,
    rooms::Rooms,
    sync::{JoinedRoom, Page, RawEvent, RoomUpdates, SyncResponse},
};

/// Keeps each batch far below the host's limit, regardless of how many rooms have new events.
const MAX_BATCH_ENTRIES: usize = 200;

pub struct Listener<'a> {
    matrix: &'a Matrix,
    bot_id: String,
    rooms: Rooms,
    invitations: Invitations,
}

impl<'a> Listener<'a> {
    pub fn new(matrix: &'a Matrix) -> Result<Self> {
        let bot_id = host::connection()?.account_id;
        Ok(Self { matrix, bot_id, rooms: Rooms::default(), invitations: Invitations::default() })
    }

    pub fn run_sync_loop(mut self, cursor: Option<String>) -> Result<()> {
        let SyncResponse { next_batch: initial_token, rooms } = self.matrix.fetch_initial_sync()?;
        if cursor.is_none() {
            inbox::receive(&[], Some(&initial_token))?;
        }
        self.apply_updates(&rooms)?;
        let mut since = cursor.unwrap_or_else(|| initial_token.clone());
        let mut fallback_token = Some(initial_token);
        loop {
            self.invitations.accept_due(self.matrix);
            let response = self.matrix.poll_sync(&since)?;
            // A replaced homeserver would reject the stored cursor indefinitely.
            if let Some(initial_token) = fallback_token.take()
                && initial_token != since
                && api::is_permanent_error(&response, &[400])
            {
                host::set_condition("cursor", "the homeserver rejected the stored cursor, so messages may be missing");
                since = initial_token;
                continue;
            }
            let sync: SyncResponse = api::check_response(response)?.json()?;
            self.apply_updates(&sync.rooms)?;
            self.commit_sync(&sync, &since)?;
            since = sync.next_batch;
        }
    }

    fn apply_updates(&mut self, updates: &RoomUpdates) -> Result<()> {
        self.rooms.update(updates, &self.bot_id);
        self.rooms.visit_new_replacements(|room, replacement| self.invitations.follow_upgrade(room, replacement));
        self.invitations.update(self.matrix, updates, &self.bot_id)
    }

    fn commit_sync(&self, sync: &SyncResponse, since: &str) -> Result<()> {
        if sync.rooms.join.is_empty() {
            return Ok(());
        }
        let mut entries = Vec::new();
        for (id, joined_room) in &sync.rooms.join {
            entries.extend(self.read_room(id, joined_room, since)?);
            if entries.len() >= MAX_BATCH_ENTRIES {
                inbox::receive(&std::mem::take(&mut entries), None)?;
            }
        }
        inbox::receive(&entries, Some(&sync.next_batch))?;
        Ok(())
    }

    fn read_room(&self, id: &str, joined_room: &JoinedRoom, since: &str) -> Result<Vec<Entry>> {
        let mut parser = TimelineParser::new(self.matrix, &self.bot_id, id, self.rooms.get(id));
        parser.record_display_names(&joined_room.state.events);
        let timeline = &joined_room.timeline;
        let Some(join_index) = self.find_last_membership_change(&timeline.events, "join") else {
            if let Some(gap_end) = timeline.gap_end() {
                self.fill_gap(&mut parser, id, since, gap_end)?;
            }
            return parser.parse_events(&timeline.events);
        };

        // A newly joined room includes its history. Only events after the invitation are input. They include the first
        // message of a direct chat, which clients send before the bot joins.
        let (before, after) = timeline.events.split_at(join_index);
        let Page { chunk: mut history, state, .. } = match timeline.gap_end() {
            Some(gap_end) if self.find_last_membership_change(before, "invite").is_none() => {
                self.matrix.fetch_page_before(id, gap_end)?
            }
            _ => Page::default(),
        };
        parser.record_display_names(&state);
        history.extend_from_slice(before);
        let invitation_index = self.find_last_membership_change(&history, "invite").unwrap_or(history.len());
        parser.parse_events(history[invitation_index..].iter().chain(after))
    }

    /// Commits the events that a limited sync omitted, one page at a time.
    fn fill_gap(&self, parser: &mut TimelineParser<'_>, room: &str, since: &str, gap_end: &str) -> Result<()> {
        let mut next_token = Some(since.to_owned());
        while let Some(from) = next_token {
            let page = self.matrix.fetch_page_between(room, &from, gap_end)?;
            parser.record_display_names(&page.state);
            inbox::receive(&parser.parse_events(&page.chunk)?, None)?;
            next_token = page.end.filter(|next_token| *next_token != from);
        }
        Ok(())
    }

    /// Returns the index of the last event that changed the bot's membership to `membership`.
    fn find_last_membership_change(&self, events: &[RawEvent], membership: &str) -> Option<usize> {
        events.iter().rposition(|raw| {
            event::parse_raw::<Event>(raw).is_ok_and(|event| event.sets_membership(&self.bot_id, membership))
        })
    }
}
