//! Key bindings. No printable key decides an approval, so typing cannot answer a prompt that opens unexpectedly.

use anyhow::Result;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};

use super::{
    app::{App, Overlay},
    pane::Scroll,
};

pub enum LoopAction {
    Continue,
    Repaint,
    Quit,
}

pub async fn handle_event(app: &mut App, event: Event) -> LoopAction {
    let result = match event {
        Event::Key(key) => handle_key(app, key).await,
        Event::Paste(text) => app.composer.insert_text(&text).map(|()| LoopAction::Continue),
        // The terminal may have reflowed its text, even if it has returned to the size of the last frame.
        Event::Resize(..) => return LoopAction::Repaint,
        _ => return LoopAction::Continue,
    };
    app.error_message = result.as_ref().err().map(|error| format!("{error:#}"));
    result.unwrap_or(LoopAction::Continue)
}

async fn handle_key(app: &mut App, key: KeyEvent) -> Result<LoopAction> {
    const CTRL: KeyModifiers = KeyModifiers::CONTROL;
    let has_draft = !app.composer.is_empty();
    if let Some(Overlay::Sessions(sessions, list)) = &mut app.overlay
        && !has_draft
        && key.code == KeyCode::Enter
        && let Some(session_id) =
            list.selected().and_then(|index| sessions.get(index)).map(|session| session.id.clone())
    {
        return app.switch_session(&session_id).await.map(|()| LoopAction::Continue);
    }
    match (key.modifiers, key.code) {
        (CTRL, KeyCode::Char('c')) if has_draft => app.composer.clear(),
        (CTRL, KeyCode::Char('c' | 'd')) if !has_draft => return Ok(LoopAction::Quit),
        (CTRL, KeyCode::Char('l')) => return Ok(LoopAction::Repaint),
        (CTRL, KeyCode::Char('o')) => {
            app.is_expanded = !app.is_expanded;
            app.active_session.is_dirty = true;
        }
        (CTRL, KeyCode::Char('y')) => app.decide_approval(true).await?,
        (CTRL, KeyCode::Char('n')) => app.decide_approval(false).await?,
        (CTRL, KeyCode::Char('j')) => app.composer.insert_text("\n")?,
        (KeyModifiers::NONE, KeyCode::Enter) => return app.submit_draft().await,
        (_, KeyCode::Esc) if app.overlay.is_some() => app.overlay = None,
        (_, KeyCode::Esc) => _ = app.router.stop_run(app.active_session.id()),
        (_, KeyCode::PageUp) => scroll_focused_view(app, Scroll::Pages(-1)),
        (_, KeyCode::PageDown) => scroll_focused_view(app, Scroll::Pages(1)),
        (_, KeyCode::Up) if !has_draft => scroll_focused_view(app, Scroll::Lines(-1)),
        (_, KeyCode::Down) if !has_draft => scroll_focused_view(app, Scroll::Lines(1)),
        (_, KeyCode::Home) if !has_draft => scroll_focused_view(app, Scroll::Start),
        (_, KeyCode::End) if !has_draft => scroll_focused_view(app, Scroll::End),
        _ => app.composer.handle_key(key)?,
    }
    Ok(LoopAction::Continue)
}

fn scroll_focused_view(app: &mut App, scroll: Scroll) {
    const SESSIONS_PER_PAGE: isize = 10;
    match (&mut app.overlay, &mut app.prompt) {
        (Some(Overlay::Sessions(sessions, list)), _) => {
            let offset = match scroll {
                Scroll::Lines(lines) => lines,
                Scroll::Pages(pages) => pages * SESSIONS_PER_PAGE,
                Scroll::Start => isize::MIN,
                Scroll::End => isize::MAX,
            };
            let index = list.selected().unwrap_or(0).saturating_add_signed(offset);
            list.select(Some(index.min(sessions.len().saturating_sub(1))));
        }
        (Some(Overlay::Help(pane) | Overlay::Log(pane)), _) => pane.scroll(scroll),
        (None, Some(prompt)) if prompt.is_scrollable() => prompt.pane.scroll(scroll),
        (None, _) => app.timeline.scroll(scroll),
    }
}
