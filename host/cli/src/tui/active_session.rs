//! A cache of the displayed conversation. Streamed text is appended incrementally; other events invalidate it.

use std::mem;

use chanbox::{AdminError, Conversation, DraftText, Event, EventKind, Page, Router, SessionId};

pub struct ActiveSession {
    pub conversation: Conversation,
    /// True if the cards must be rebuilt.
    pub is_dirty: bool,
    /// True if the newest page must be reloaded.
    is_stale: bool,
}

impl ActiveSession {
    pub async fn open(router: &Router, session: &SessionId) -> Result<Self, AdminError> {
        Ok(Self {
            conversation: router.get_conversation(session, Page::default()).await?,
            is_dirty: true,
            is_stale: false,
        })
    }

    pub fn id(&self) -> &SessionId {
        &self.conversation.session.id
    }

    pub fn apply_event(&mut self, event: &Event) {
        let is_unapplied = event.session_id == *self.id() && event.seq > self.conversation.seq;
        let Conversation { rows, run, .. } = &mut self.conversation;
        match (&event.kind, run) {
            (EventKind::Missed, _) => self.is_stale = true,
            _ if !is_unapplied => {}
            (EventKind::Reasoning { .. }, _) => {}
            (EventKind::Text { row, text }, Some(run)) if rows.last().is_none_or(|last| last.id < *row) => {
                run.draft.take_if(|draft| draft.row != *row);
                run.draft.get_or_insert_with(|| DraftText { row: *row, text: String::new() }).text.push_str(text);
                self.is_dirty = true;
            }
            _ => self.is_stale = true,
        }
    }

    /// Reloads the newest page if it is stale, and keeps the older rows if they are contiguous with it.
    pub async fn refresh(&mut self, router: &Router) -> Result<(), AdminError> {
        if !mem::take(&mut self.is_stale) {
            return Ok(());
        }
        let newest = router.get_conversation(self.id(), Page::default()).await?;
        let older = mem::replace(&mut self.conversation, newest);
        if self.conversation.rows.first().is_some_and(|first| older.rows.iter().any(|row| row.id == first.id)) {
            self.conversation.prepend(older);
        }
        self.is_dirty = true;
        Ok(())
    }

    pub async fn load_older_rows(&mut self, router: &Router) -> Result<(), AdminError> {
        // Cleared first, so that a failed read is not retried on every frame.
        self.conversation.more = false;
        let page = Page { before: self.conversation.rows.first().map(|row| row.id), ..Page::default() };
        let older = router.get_conversation(self.id(), page).await?;
        self.conversation.prepend(older);
        self.is_dirty = true;
        Ok(())
    }
}
