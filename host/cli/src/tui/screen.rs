//! A guard that holds the terminal in raw mode, on the alternate screen.

use std::{io, thread};

use ratatui::{
    DefaultTerminal, Frame,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::{self, DisableBracketedPaste, EnableBracketedPaste, Event},
        execute,
        terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode},
    },
};
use tokio::sync::mpsc;

const EVENT_QUEUE_CAPACITY: usize = 1024;

/// Restores the terminal on drop, including while a panic in the interface unwinds. A panic hook is unsuitable,
/// because it would also run for panics that the host catches, such as a tool's.
pub struct Screen {
    terminal: DefaultTerminal,
    events: mpsc::Receiver<io::Result<Event>>,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let (sender, events) = mpsc::channel(EVENT_QUEUE_CAPACITY);
        let screen = Self { terminal: DefaultTerminal::new(CrosstermBackend::new(io::stdout()))?, events };
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste)?;
        thread::Builder::new()
            .name("terminal".into())
            .spawn(move || while sender.blocking_send(event::read()).is_ok() {})?;
        Ok(screen)
    }

    /// Returns the next key, paste or resize event. Cancel-safe.
    pub async fn read_event(&mut self) -> io::Result<Event> {
        self.events.recv().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw)?;
        Ok(())
    }

    /// Forces the next frame to redraw every cell.
    pub fn invalidate(&mut self) -> io::Result<()> {
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Both calls fail on a closed terminal, which needs no restoring.
        _ = execute!(io::stdout(), DisableBracketedPaste, LeaveAlternateScreen, Show);
        _ = disable_raw_mode();
    }
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command};

    use chanbox_tests::tmux::Tmux;

    use super::*;
    use crate::tui::StderrCapture;

    /// Re-executes the test binary in tmux, where this test panics.
    #[tokio::test]
    #[ignore = "needs tmux"]
    async fn a_panic_restores_the_terminal_and_is_reported_on_it() {
        if env::var_os("PANIC_ON_SCREEN").is_some() {
            let _log = StderrCapture::start().unwrap();
            let mut screen = Screen::open().unwrap();
            screen.draw(|frame| frame.render_widget("a frame", frame.area())).unwrap();
            panic!("on purpose");
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["a_panic_restores_the_terminal", "--ignored", "--nocapture"]).env("PANIC_ON_SCREEN", "1");
        let screen = Tmux::start(&command, 100, 50).wait_for_clean_exit(101).await;
        assert!(screen.contains("on purpose") && !screen.contains("a frame"), "{screen}");
    }
}
