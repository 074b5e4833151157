//! Prompts the operator to approve one tool call.

use std::time::{Duration, Instant, SystemTime};

use chanbox::Approval;
use ratatui::{
    Frame,
    layout::Rect,
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Padding},
};

use super::{
    card::{Card, CardId},
    pane::Pane,
};

/// Decisions within this delay are ignored, because the key press was probably intended for the previous prompt.
const DECISION_DELAY: Duration = Duration::from_millis(500);

pub struct ApprovalPrompt {
    pub approval: Approval,
    pub pane: Pane,
    /// The number of other pending approvals.
    pub queued_count: usize,
    /// The time at which the prompt became visible.
    pub shown_at: Option<Instant>,
}

impl ApprovalPrompt {
    pub fn new(approval: Approval, requester: &str) -> Self {
        let arguments = format!("{:#}", serde_json::Value::Object(approval.arguments.clone()));
        let card = Card::new(CardId::Other(0)).with_text("", &approval.tool_name, Style::new().bold());
        let card = card.with_line("for ".dim(), requester, Style::new().dim()).with_text("", &arguments, Style::new());
        Self { approval, pane: Pane::from_card(card), queued_count: 0, shown_at: None }
    }

    pub fn accepts_decision(&self) -> bool {
        self.shown_at.is_some_and(|shown_at| shown_at.elapsed() >= DECISION_DELAY)
    }

    pub fn is_scrollable(&self) -> bool {
        !(self.pane.is_at_start() && self.pane.is_at_end())
    }

    /// Returns the line count that displays the whole prompt at `width`.
    pub fn measure_height(&mut self, width: u16) -> usize {
        self.pane.measure_height(width.saturating_sub(4)) + 2
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect) {
        self.shown_at.get_or_insert_with(Instant::now);
        let block = Block::bordered().border_style(Style::new().yellow()).padding(Padding::horizontal(1));
        self.pane.draw(frame, block.inner(area));

        let seconds = self.approval.expires_at.duration_since(SystemTime::now()).unwrap_or_default().as_secs();
        let queued_label =
            if self.queued_count > 0 { format!(" {} more pending ·", self.queued_count) } else { String::new() };
        let countdown = format!("{queued_label} expires in {}:{:02} ", seconds / 60, seconds % 60);
        let mut block = block.title(" Allow this call? ".bold()).title(Line::from(countdown).right_aligned());
        if self.accepts_decision() {
            block = block.title_bottom(" Ctrl-Y allows · Ctrl-N denies ".bold());
        }
        if !self.pane.is_at_end() {
            block = block.title_bottom(Line::from(" more below: PgDn ".reversed()).right_aligned());
        }
        frame.render_widget(block, area);
    }
}
