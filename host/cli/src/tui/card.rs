//! Blocks of display text. All text is escaped and wrapped here, so callers may pass untrusted input.

use chanbox::{Escaped, RowId};
use ratatui::{
    buffer::CellWidth,
    style::Style,
    text::{Line, Span},
};
use unicode_segmentation::UnicodeSegmentation;

/// Larger than the width of any terminal.
const MAX_LINE_CHARS: usize = 1000;

/// A stable card identifier, which preserves the scroll position when other cards change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CardId {
    Row(RowId),
    Call(RowId, usize),
    Warnings(RowId),
    Usage(RowId),
    Delivery(i64),
    EarlierContext,
    CurrentContext,
    Other(usize),
}

/// A group of text blocks that is displayed as a unit.
pub struct Card {
    pub id: CardId,
    blocks: Vec<TextBlock>,
}

struct TextBlock {
    /// Prepended to every line, so that text cannot spoof a label or another card.
    prefix: Span<'static>,
    text: String,
    style: Style,
    should_wrap: bool,
}

impl Card {
    pub fn new(id: CardId) -> Self {
        Self { id, blocks: Vec::new() }
    }

    /// Appends one line, which is truncated to the screen width.
    pub fn with_line(mut self, prefix: impl Into<Span<'static>>, text: &str, style: Style) -> Self {
        self.blocks.push(TextBlock { prefix: prefix.into(), text: escape_line(text), style, should_wrap: false });
        self
    }

    /// Appends `text`, wrapped to the screen width.
    pub fn with_text(mut self, prefix: impl Into<Span<'static>>, text: &str, style: Style) -> Self {
        self.blocks.push(TextBlock { prefix: prefix.into(), text: text.trim_end().into(), style, should_wrap: true });
        self
    }

    /// Appends an empty line.
    pub fn with_blank_line(self) -> Self {
        self.with_line("", "", Style::new())
    }

    pub fn render_lines(&self, width: u16) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        for TextBlock { prefix, text, style, should_wrap } in &self.blocks {
            let text_width = usize::from(width).saturating_sub(prefix.width());
            let texts = if *should_wrap { wrap_text(text, text_width) } else { vec![truncate_line(text, text_width)] };
            lines.extend(texts.into_iter().map(|text| Line::from(vec![prefix.clone(), Span::styled(text, *style)])));
        }
        lines
    }
}

/// Escapes `text` to a single line of at most [`MAX_LINE_CHARS`] characters.
pub fn escape_line(text: &str) -> String {
    Escaped::truncated(text, MAX_LINE_CHARS).to_string()
}

/// Escapes `text` and breaks it between words, or inside a word that is wider than `width`.
pub fn wrap_text(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.lines() {
        let paragraph = Escaped::new(&paragraph.replace('\t', "    ")).to_string();
        let mut line_start = 0;
        let mut line_width = 0;
        let mut word_start = 0;
        let mut word_width = 0;
        for (index, grapheme) in paragraph.grapheme_indices(true) {
            let grapheme_width = measure_width(grapheme);
            if line_width + grapheme_width > width && grapheme == " " {
                lines.push(paragraph[line_start..index].into());
                line_start = index + 1;
                line_width = 0;
                word_start = line_start;
                word_width = 0;
                continue;
            }
            while line_width + grapheme_width > width && line_width > 0 {
                if word_start == line_start {
                    word_start = index;
                    word_width = 0;
                }
                lines.push(paragraph[line_start..word_start].into());
                line_start = word_start;
                line_width = word_width;
            }
            line_width += grapheme_width;
            // Scripts with double-width characters use no spaces, and may break after any character.
            if grapheme == " " || grapheme_width > 1 {
                word_start = index + grapheme.len();
                word_width = 0;
            } else {
                word_width += grapheme_width;
            }
        }
        lines.push(paragraph[line_start..].into());
    }
    lines
}

fn truncate_line(line: &str, width: usize) -> String {
    if line.graphemes(true).map(measure_width).sum::<usize>() <= width {
        return line.into();
    }
    let mut line_width = 0;
    let fits = |grapheme: &&str| {
        line_width += measure_width(grapheme);
        line_width < width
    };
    line.graphemes(true).take_while(fits).chain(["…"]).collect()
}

fn measure_width(grapheme: &str) -> usize {
    grapheme.cell_width().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_breaks_between_words_and_preserves_indentation() {
        assert_eq!(wrap_text("one two three\n\n\tfour", 9), ["one two ", "three", "", "    four"]);
        assert_eq!(wrap_text("abc defghijk", 3), ["abc", "def", "ghi", "jk"]);
    }

    #[test]
    fn wrapping_preserves_every_character_and_fits_every_width() {
        let text = "a 日本語のテキスト e\u{301}e\u{301} 👩‍💻❤️❤️ unbreakable-word-of-some-length x日";
        for width in 2..40 {
            let lines = wrap_text(text, width);
            assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
            assert!(
                lines.iter().all(|line| line.graphemes(true).map(measure_width).sum::<usize>() <= width),
                "{lines:?}"
            );
        }
    }

    #[test]
    fn control_characters_are_escaped_and_every_line_has_its_prefix() {
        let card = Card::new(CardId::Other(0)).with_text("| ", "\x1b[2J\r\u{202e}\nYou", Style::new());
        let lines = card.with_line("> ", "日本\n語語語語語語語語語語語語", Style::new()).render_lines(24);
        let lines: Vec<_> = lines.iter().map(Line::to_string).collect();
        assert_eq!(lines, ["| \\u{1b}[2J\\r\\u{202e}", "| You", "> 日本\\n語語語語語語語…"]);
    }
}
