//! The terminal interface. It renders the state of the [`Router`](chanbox::Router) and forwards the operator's
//! commands. The router owns the sessions, the queue, the approvals and the deliveries.

mod active_session;
mod app;
mod approval_prompt;
mod card;
mod command;
mod composer;
mod keys;
mod log;
mod pane;
mod screen;
mod timeline;
mod view;

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, sleep_until};

pub use self::{app::App, log::StderrCapture};
use self::{keys::LoopAction, screen::Screen};

/// The minimum interval between frames, regardless of the event rate.
const FRAME_INTERVAL: Duration = Duration::from_millis(16);
/// The redraw interval of an approval's countdown.
const COUNTDOWN_INTERVAL: Duration = Duration::from_millis(250);

/// Runs the event loop until the operator quits or the host shuts down. Dropping the future restores the terminal.
pub async fn run_event_loop(mut app: App) -> Result<()> {
    let mut screen = Screen::open().context("cannot set up the terminal")?;
    let mut next_frame = Some(Instant::now());
    loop {
        tokio::select! {
            biased;
            () = async { sleep_until(next_frame.expect("the branch is enabled")).await }, if next_frame.is_some() => {
                app.refresh_state().await;
                screen.draw(|frame| view::draw_frame(&mut app, frame)).context("cannot draw on the terminal")?;
                next_frame = None;
                if !app.needs_older_rows() {
                    continue;
                }
            }
            input = screen.read_event() => match keys::handle_event(&mut app, input.context("cannot read the terminal")?).await {
                LoopAction::Continue => {}
                LoopAction::Repaint => screen.invalidate()?,
                LoopAction::Quit => return Ok(()),
            },
            event = app.events.next() => match event {
                Some(event) => app.active_session.apply_event(&event),
                None => return Ok(()),
            },
            Ok(()) = app.log_buffer.changed() => {}
            () = sleep(COUNTDOWN_INTERVAL), if app.prompt.is_some() => {}
        }
        next_frame.get_or_insert_with(|| Instant::now() + FRAME_INTERVAL);
    }
}
