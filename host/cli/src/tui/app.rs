//! The interface's state, and the commands that it sends to the router.

use std::mem;

use anyhow::{Context, Result, ensure};
use chanbox::{
    Approval, Chat, EventStream, InboxItem, Input, ItemChange, ItemId, ItemState, Router, Session, SessionFilter,
    SessionId, SessionKind,
};
use ratatui::{style::Style, widgets::ListState};
use tokio::sync::watch;

use super::{
    active_session::ActiveSession,
    approval_prompt::ApprovalPrompt,
    card::{Card, CardId},
    command::{Command, HELP_TEXT},
    composer::Composer,
    keys::LoopAction,
    log::LogBuffer,
    pane::{Pane, Scroll},
    timeline,
};

const LATEST_SESSIONS: SessionFilter = SessionFilter { trashed: false, offset: 0, limit: 1000 };

pub struct App {
    pub(super) router: Router,
    pub(super) events: EventStream,
    pub(super) active_session: ActiveSession,
    pub(super) timeline: Pane,
    /// True if tool cards are expanded.
    pub(super) is_expanded: bool,
    pub(super) overlay: Option<Overlay>,
    /// The oldest pending approval across all sessions.
    pub(super) prompt: Option<ApprovalPrompt>,
    pub(super) composer: Composer,
    /// The error of the last command. The next key press clears it.
    pub(super) error_message: Option<String>,
    pub(super) log_buffer: watch::Receiver<LogBuffer>,
    pub(super) read_log_line_count: usize,
}

/// A view that replaces the conversation.
pub enum Overlay {
    Help(Pane),
    Log(Pane),
    Sessions(Vec<Session>, ListState),
}

impl App {
    /// Opens `session`, or else the operator's most recent session, or else a new session.
    pub async fn open(
        router: Router,
        session: Option<SessionId>,
        log_buffer: watch::Receiver<LogBuffer>,
    ) -> Result<Self> {
        let events = router.subscribe();
        let session = match session {
            Some(session) => session,
            None => match router
                .list_sessions(LATEST_SESSIONS)
                .await?
                .into_iter()
                .find(|session| session.kind == SessionKind::Operator)
            {
                Some(latest) => latest.id,
                None => router.create_session("").await?.id,
            },
        };
        let active_session = ActiveSession::open(&router, &session).await;
        Ok(Self {
            active_session: active_session.with_context(|| format!("cannot open the session `{session}`"))?,
            router,
            events,
            timeline: Pane::default(),
            is_expanded: false,
            overlay: None,
            prompt: None,
            composer: Composer::default(),
            error_message: None,
            log_buffer,
            read_log_line_count: 0,
        })
    }

    /// Loads the data for the next frame.
    pub(super) async fn refresh_state(&mut self) {
        let mut result = self.active_session.refresh(&self.router).await;
        if self.needs_older_rows() {
            result = self.active_session.load_older_rows(&self.router).await;
        }
        if let Err(error) = result {
            self.error_message = Some(format!("cannot read the conversation: {error}"));
        }
        if mem::take(&mut self.active_session.is_dirty) {
            self.timeline.set_cards(timeline::build_cards(&self.active_session.conversation, self.is_expanded));
        }
        self.refresh_prompt().await;
        self.refresh_log_overlay();
    }

    pub(super) fn needs_older_rows(&self) -> bool {
        self.active_session.conversation.more && !self.timeline.is_empty() && self.timeline.is_at_start()
    }

    async fn refresh_prompt(&mut self) {
        let approvals = self.router.list_approvals().await.unwrap_or_default();
        self.prompt.take_if(|prompt| approvals.iter().all(|approval| approval.id != prompt.approval.id));
        if let (None, Some(oldest)) = (&self.prompt, approvals.first()) {
            self.prompt = Some(ApprovalPrompt::new(oldest.clone(), &self.describe_requester(oldest).await));
        }
        if let Some(prompt) = &mut self.prompt {
            prompt.queued_count = approvals.len() - 1;
        }
    }

    async fn describe_requester(&self, approval: &Approval) -> String {
        let session = self.router.get_session(&approval.session_id).await;
        session.map_or_else(|_| approval.session_id.to_string(), |session| format_session_label(&session))
    }

    fn refresh_log_overlay(&mut self) {
        let log_buffer = self.log_buffer.borrow();
        if let Some(Overlay::Log(pane)) = &mut self.overlay
            && (pane.is_empty() || self.read_log_line_count != log_buffer.total_line_count)
        {
            let numbered = (log_buffer.total_line_count - log_buffer.lines.len()..).zip(&log_buffer.lines);
            pane.set_cards(
                numbered.map(|(number, line)| Card::new(CardId::Other(number)).with_text("", line, Style::new())),
            );
            self.read_log_line_count = log_buffer.total_line_count;
        }
    }

    /// Submits the draft as a message or a command. On error, the draft is preserved.
    pub(super) async fn submit_draft(&mut self) -> Result<LoopAction> {
        let text = self.composer.text();
        match Command::parse(&text)? {
            Command::Message(text) if text.trim().is_empty() => {}
            Command::Message(text) => {
                self.router.submit_input(self.active_session.id(), Input::text(text)).await?;
                self.overlay = None;
                self.timeline.scroll(Scroll::End);
            }
            Command::New(title) => {
                let session = self.router.create_session(title).await?;
                self.switch_session(&session.id).await?;
            }
            Command::Sessions => {
                let sessions = self.router.list_sessions(LATEST_SESSIONS).await?;
                let active_index = sessions.iter().position(|session| session.id == *self.active_session.id());
                self.overlay =
                    Some(Overlay::Sessions(sessions, ListState::default().with_selected(active_index.or(Some(0)))));
            }
            Command::Compact => _ = self.router.compact_session(self.active_session.id()).await?,
            Command::ChangeItem(change, id) => {
                _ = self.router.change_item(self.select_item(id, change)?, change).await?
            }
            Command::Log => self.overlay = Some(Overlay::Log(Pane::default())),
            Command::Help => {
                let card = Card::new(CardId::Other(0)).with_text("", HELP_TEXT, Style::new());
                self.overlay = Some(Overlay::Help(Pane::from_card(card)));
            }
            Command::Quit => return Ok(LoopAction::Quit),
        }
        self.composer.clear();
        Ok(LoopAction::Continue)
    }

    pub(super) async fn switch_session(&mut self, session: &SessionId) -> Result<()> {
        self.active_session = ActiveSession::open(&self.router, session).await?;
        self.timeline = Pane::default();
        self.overlay = None;
        Ok(())
    }

    /// Decides the approval that is on screen, never one that replaced it before the operator could read it.
    pub(super) async fn decide_approval(&mut self, allow: bool) -> Result<()> {
        if let Some(prompt) = self.prompt.take_if(|prompt| prompt.accepts_decision()) {
            self.router.decide_approval(&prompt.approval.id, allow).await?;
        }
        Ok(())
    }

    /// Returns the session's inbox items that are neither running nor finished, oldest first.
    pub(super) fn pending_items(&self) -> impl DoubleEndedIterator<Item = &InboxItem> {
        self.active_session.conversation.unfinished.iter().filter(|item| item.state != ItemState::Running)
    }

    /// Returns `explicit_id`, or else the id of the newest pending item that `change` applies to.
    fn select_item(&self, explicit_id: Option<ItemId>, change: ItemChange) -> Result<ItemId> {
        let Some(id) = explicit_id else {
            return self
                .pending_items()
                .rfind(|item| change.applies_to(item))
                .map(|item| item.id)
                .context("this session has no eligible item");
        };
        ensure!(self.pending_items().any(|item| item.id == id), "item #{id} is not pending in this session");
        Ok(id)
    }
}

/// Formats a session's owner and title, which are untrusted. The owner comes first, so that a title cannot spoof it.
pub fn format_session_label(session: &Session) -> String {
    let title = if session.title.is_empty() { "untitled" } else { &session.title };
    match &session.owner {
        Some(Chat { channel, conversation_id }) => format!("{channel} chat {conversation_id}: {title}"),
        None if session.kind == SessionKind::Shared => format!("shared by all chats: {title}"),
        None => format!("your session: {title}"),
    }
}
