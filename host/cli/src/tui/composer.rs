//! The text editor for the operator's draft.

use anyhow::{Result, ensure};
use chanbox::{Escaped, is_displayable};
use ratatui::{
    Frame,
    crossterm::event::{KeyCode, KeyEvent},
    layout::Rect,
    style::Style,
};
use ratatui_textarea::{TextArea, WrapMode};

use super::card::wrap_text;

const MAX_LINES: usize = 6;
const MAX_BYTES: usize = 256 << 10;

/// Control characters are escaped on insertion, so the submitted text equals the displayed text.
pub struct Composer(TextArea<'static>);

impl Default for Composer {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_cursor_line_style(Style::new());
        Self(area)
    }
}

impl Composer {
    pub fn text(&self) -> String {
        self.0.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Clears the draft. Ctrl-U restores it.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn handle_key(&mut self, key: KeyEvent) -> Result<()> {
        match key.code {
            KeyCode::Char(character) if !is_displayable(character) => return self.insert_text(&character.to_string()),
            _ => _ = self.0.input(key),
        }
        Ok(())
    }

    pub fn insert_text(&mut self, text: &str) -> Result<()> {
        let size = self.0.lines().iter().map(String::len).sum::<usize>() + text.len();
        ensure!(size <= MAX_BYTES, "paste rejected: the message would exceed {} KiB", MAX_BYTES >> 10);
        // Terminals paste a line break as a carriage return.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let escape =
            |line: &str| line.split('\t').map(|part| Escaped::new(part).to_string()).collect::<Vec<_>>().join("\t");
        self.0.insert_str(text.split('\n').map(escape).collect::<Vec<_>>().join("\n"));
        Ok(())
    }

    pub fn measure_height(&self, width: u16) -> u16 {
        let max_chars = 2 * MAX_LINES * usize::from(width);
        let count_rows =
            |line: &String| wrap_text(&Escaped::truncated(line, max_chars).to_string(), width.into()).len().max(1);
        self.0.lines().iter().take(MAX_LINES).map(count_rows).sum::<usize>().min(MAX_LINES) as u16
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        frame.render_widget(&self.0, area);
    }
}
