//! The event bus, and the state of the runs in progress.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{
    broadcast::{self, error::RecvError},
    watch,
};
use tokio_util::sync::CancellationToken;

use crate::{
    contract::ChannelName,
    model::{CurrentRun, DraftText, Event, EventKind, ItemState, RowId, SessionId, StoredRow},
};

/// The number of events that a subscriber may lag by.
const BUFFER_SIZE: usize = 4096;

/// A subscription to a host's events.
pub struct EventStream {
    receiver: broadcast::Receiver<Arc<Event>>,
    closed: CancellationToken,
}

impl EventStream {
    /// Returns the next event, or `None` once the listener has closed. This method is cancel safe.
    pub async fn next(&mut self) -> Option<Arc<Event>> {
        let received = tokio::select! {
            biased;
            received = self.receiver.recv() => received,
            () = self.closed.cancelled() => return None,
        };
        match received {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(_)) => {
                self.receiver = self.receiver.resubscribe();
                Some(Arc::new(Event { seq: 0, session_id: SessionId::default(), kind: EventKind::Missed }))
            }
            Err(RecvError::Closed) => None,
        }
    }
}

/// Numbers the events, and keeps the state that a subscriber needs to join in the middle of a run.
#[derive(Default)]
pub(crate) struct EventBus(Mutex<BusState>);

#[derive(Default)]
struct BusState {
    seq: u64,
    /// Created by the first subscriber, since most hosts never have one.
    sender: Option<broadcast::Sender<Arc<Event>>>,
    runs: HashMap<SessionId, LiveRun>,
}

struct LiveRun {
    run: CurrentRun,
    rows: Vec<StoredRow>,
    next_row: RowId,
    cancel: CancellationToken,
    final_state: watch::Sender<Option<ItemState>>,
}

/// A session's run in progress, with the rows that it has appended.
pub(crate) struct RunSnapshot {
    pub run: CurrentRun,
    pub rows: Vec<StoredRow>,
}

impl BusState {
    fn publish(&mut self, session: &SessionId, build_event: impl FnOnce() -> EventKind) {
        self.seq += 1;
        if let Some(sender) = self.sender.as_ref().filter(|sender| sender.receiver_count() > 0) {
            let _ = sender.send(Arc::new(Event { seq: self.seq, session_id: session.clone(), kind: build_event() }));
        }
    }
}

impl EventBus {
    pub fn subscribe(&self, closed: CancellationToken) -> EventStream {
        let receiver = self.0.lock().sender.get_or_insert_with(|| broadcast::Sender::new(BUFFER_SIZE)).subscribe();
        EventStream { receiver, closed }
    }

    pub fn publish(&self, session: &SessionId, event: EventKind) {
        self.0.lock().publish(session, || event);
    }

    pub fn publish_channel_change(&self, channel: &ChannelName) {
        self.publish(&SessionId::default(), EventKind::Channel { channel: channel.clone() });
    }

    /// Tracks a run until [`end_run`](Self::end_run).
    pub fn begin_run(&self, session: &SessionId, run: CurrentRun, next_row: RowId, cancel: CancellationToken) {
        let mut state = self.0.lock();
        state.publish(session, || EventKind::RunStarted { run_id: run.run_id.clone(), item: run.item });
        let live = LiveRun { run, rows: Vec::new(), next_row, cancel, final_state: watch::Sender::new(None) };
        state.runs.insert(session.clone(), live);
    }

    pub fn publish_text(&self, session: &SessionId, text: String) {
        let mut state = self.0.lock();
        let Some(live) = state.runs.get_mut(session) else { return };
        let row = live.next_row;
        live.run.draft.get_or_insert_with(|| DraftText { row, text: String::new() }).text.push_str(&text);
        state.publish(session, || EventKind::Text { row, text });
    }

    pub fn discard_text(&self, session: &SessionId) {
        let mut state = self.0.lock();
        if state.runs.get_mut(session).and_then(|live| live.run.draft.take()).is_some() {
            state.publish(session, || EventKind::TextDiscarded);
        }
    }

    pub fn publish_row(&self, session: &SessionId, stored: &StoredRow) {
        let mut state = self.0.lock();
        let Some(live) = state.runs.get_mut(session) else { return };
        live.rows.push(stored.clone());
        live.next_row = RowId(stored.row.id.0 + 1);
        live.run.draft = None;
        state.publish(session, || EventKind::Row { row: stored.into() });
    }

    pub fn end_run(&self, session: &SessionId, final_state: ItemState, error: String) {
        let mut state = self.0.lock();
        let Some(live) = state.runs.remove(session) else { return };
        let CurrentRun { run_id, item, .. } = live.run;
        state.publish(session, || EventKind::RunEnded { run_id, item, state: final_state, error });
        live.final_state.send_replace(Some(final_state));
    }

    /// Returns the number of the last event, and the session's run as of that event.
    pub fn take_snapshot(&self, session: &SessionId) -> (u64, Option<RunSnapshot>) {
        let state = self.0.lock();
        (state.seq, state.runs.get(session).map(|live| RunSnapshot { run: live.run.clone(), rows: live.rows.clone() }))
    }

    /// Returns a receiver for the state in which the session's run will end.
    pub fn watch_run(&self, session: &SessionId) -> Option<watch::Receiver<Option<ItemState>>> {
        self.0.lock().runs.get(session).map(|live| live.final_state.subscribe())
    }

    /// Returns false if the session has no run.
    pub fn cancel_run(&self, session: &SessionId) -> bool {
        self.0.lock().runs.get(session).map(|live| live.cancel.cancel()).is_some()
    }
}
