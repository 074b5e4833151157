//! Draws one frame: the title, the conversation, the queue, the prompt, the draft and the status line.

use chanbox::{Entry, Escaped, InboxItem, ItemState, Session};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Margin, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, List, Padding, Paragraph},
};

use super::{
    app::{App, Overlay, format_session_label},
    card::{Card, CardId, escape_line},
};
use crate::output;

const MIN_WIDTH: u16 = 32;
const MIN_HEIGHT: u16 = 12;
const MAX_QUEUE_LINES: usize = 4;
const HORIZONTAL_MARGIN: Margin = Margin::new(1, 0);

pub fn draw_frame(app: &mut App, frame: &mut Frame) {
    let area = frame.area();
    if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
        // A prompt that is not visible must not accept a decision.
        app.prompt.iter_mut().for_each(|prompt| prompt.shown_at = None);
        return frame.render_widget("The window is too small.", area);
    }
    let status = build_status_card(app).render_lines(area.width - 2);
    let queue = build_queue_card(app).render_lines(area.width - 2);

    // Allocates the remaining height to each section, in priority order.
    let mut remaining_height = area.height - 1;
    let mut allocate_height = |preferred_height: usize, max_height: u16| {
        let height = preferred_height.min(remaining_height.min(max_height).into()) as u16;
        remaining_height -= height;
        Constraint::Length(height)
    };
    let status_height = allocate_height(status.len(), 2);
    let draft_height = allocate_height(usize::from(app.composer.measure_height(area.width - 4)) + 2, area.height / 3);
    let prompt_height =
        allocate_height(app.prompt.as_mut().map_or(0, |prompt| prompt.measure_height(area.width)), area.height / 2);
    let queue_height = allocate_height(queue.len(), area.height / 4);
    let heights =
        [Constraint::Length(1), Constraint::Fill(1), queue_height, prompt_height, draft_height, status_height];
    let [title_area, body, queue_area, prompt_area, draft_area, status_area] = Layout::vertical(heights).areas(area);

    draw_title(app, frame, title_area);
    draw_body(app, frame, body);
    frame.render_widget(Paragraph::new(queue), queue_area.inner(HORIZONTAL_MARGIN));
    if let Some(prompt) = &mut app.prompt {
        prompt.draw(frame, prompt_area);
    }
    let mut border = Block::bordered().border_style(Style::new().dim()).padding(Padding::horizontal(1));
    if !app.timeline.is_at_end() {
        border = border.title(Line::from(" newer below: PgDn ").right_aligned());
    }
    app.composer.draw(frame, border.inner(draft_area));
    frame.render_widget(border, draft_area);
    frame.render_widget(Paragraph::new(status), status_area.inner(HORIZONTAL_MARGIN));
}

fn draw_title(app: &App, frame: &mut Frame, area: Rect) {
    let channels = app.router.listener().list_channels();
    let unhealthy = channels.iter().filter(|channel| !channel.state.is_up());
    let mut alerts: Vec<_> = unhealthy.map(|channel| format!("{} {}", channel.name, channel.state)).collect();
    alerts.extend(app.router.listener().get_conditions().problems.into_keys().map(|name| format!("{name} failing")));
    let unread_count = app.log_buffer.borrow().total_line_count - app.read_log_line_count;
    alerts.extend((unread_count > 0).then(|| format!("{unread_count} new in /log")));
    let alerts = Line::from(alerts.join(" · "));

    frame.render_widget(Block::new().reversed(), area);
    let widths = [Constraint::Fill(1), Constraint::Length(alerts.width().min(usize::from(area.width / 2)) as u16)];
    let [left, right] = Layout::horizontal(widths).spacing(1).areas(area.inner(HORIZONTAL_MARGIN));
    let session = escape_line(&format_session_label(&app.active_session.conversation.session));
    frame.render_widget(Line::from(vec!["chanbox".bold(), " · ".into(), session.into()]), left);
    frame.render_widget(alerts, right);
}

fn draw_body(app: &mut App, frame: &mut Frame, area: Rect) {
    let Some(overlay) = &mut app.overlay else { return app.timeline.draw(frame, area.inner(HORIZONTAL_MARGIN)) };
    let title = match overlay {
        Overlay::Help(_) => " Keys and commands · Esc closes ",
        Overlay::Log(pane) if pane.is_empty() => " The log is empty · Esc closes ",
        Overlay::Log(_) => " Log · Esc closes ",
        Overlay::Sessions(..) => " Sessions · Enter opens · Esc closes ",
    };
    let mut border = Block::bordered().title(title).padding(Padding::horizontal(1));
    match overlay {
        Overlay::Help(pane) | Overlay::Log(pane) => {
            pane.draw(frame, border.inner(area));
            if !pane.is_at_end() {
                border = border.title_bottom(Line::from(" more below: PgDn ").right_aligned());
            }
        }
        Overlay::Sessions(sessions, state) => {
            let list = List::new(sessions.iter().map(format_session_row))
                .highlight_symbol("> ")
                .highlight_style(Style::new().bold());
            frame.render_stateful_widget(list, border.inner(area), state);
        }
    }
    frame.render_widget(border, area);
}

fn format_session_row(session: &Session) -> Line<'static> {
    let metadata = format!("{}  {}  ", output::format_time(session.active_at), escape_line(&session.id));
    Line::from(vec![metadata.dim(), escape_line(&format_session_label(session)).into()])
}

/// Lists the newest pending items, because `/retry` and `/discard` default to the newest.
fn build_queue_card(app: &App) -> Card {
    let items: Vec<_> = app.pending_items().collect();
    let hidden_count = if items.len() > MAX_QUEUE_LINES { items.len() + 1 - MAX_QUEUE_LINES } else { 0 };
    let mut card = Card::new(CardId::Other(0));
    if hidden_count > 0 {
        card = card.with_line("", &format!("{hidden_count} earlier items"), Style::new().dim());
    }
    let newest_id = items.last().map(|item| item.id);
    for InboxItem { id, state, note, entry, .. } in &items[hidden_count..] {
        let label = format!("#{id} {state}: ");
        let label = if *state == ItemState::Queued { label.yellow() } else { label.red() };
        let text = if let Entry::Message(message) = entry { message.text.as_str() } else { "" };
        card = if note.is_empty() {
            card.with_line(label, text, Style::new())
        } else if Some(*id) == newest_id {
            // The root cause is usually at the end of an error message, so the newest note is not truncated.
            card.with_line(label, text, Style::new()).with_text("  ", &escape_line(note), Style::new())
        } else {
            card.with_line(label, &format!("{} · {note}", Escaped::truncated(text, 24)), Style::new())
        };
    }
    card
}

fn build_status_card(app: &App) -> Card {
    let card = Card::new(CardId::Other(0));
    let conversation = &app.active_session.conversation;
    let hint = match &app.error_message {
        Some(error_message) => return card.with_text("", error_message, Style::new().red()),
        None if conversation.run.is_some() => "Working · Esc stops · Enter queues the next message",
        None if conversation.session.running => "Working · Enter queues the next message",
        None if app.pending_items().any(|item| !item.undelivered.is_empty()) => "Ready · /resend or /discard · /help",
        None if app.pending_items().any(|item| item.state != ItemState::Queued) => "Ready · /retry or /discard · /help",
        None => "Ready · Enter sends · /help · Ctrl-C quits",
    };
    card.with_line("", hint, Style::new().dim())
}
