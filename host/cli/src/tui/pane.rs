//! A scrollable list of cards. Cards are wrapped lazily, so the cost of wrapping is independent of history length.

use std::cell::OnceCell;

use ratatui::{Frame, layout::Rect, text::Line, widgets::Paragraph};

use super::card::{Card, CardId};

#[derive(Clone, Copy)]
pub enum Scroll {
    Lines(isize),
    Pages(isize),
    Start,
    End,
}

/// A card index, and a line index within that card.
type Position = (usize, usize);

#[derive(Default)]
pub struct Pane {
    cards: Vec<(Card, OnceCell<Vec<Line<'static>>>)>,
    /// The first visible line. `None` keeps the pane scrolled to the end.
    top: Option<(CardId, usize)>,
    area: Rect,
}

impl Pane {
    /// Creates a pane that is scrolled to the start of `card`.
    pub fn from_card(card: Card) -> Self {
        Self { top: Some((card.id, 0)), cards: vec![(card, OnceCell::new())], area: Rect::ZERO }
    }

    pub fn set_cards(&mut self, cards: impl IntoIterator<Item = Card>) {
        self.cards = cards.into_iter().map(|card| (card, OnceCell::new())).collect();
    }

    pub fn scroll(&mut self, scroll: Scroll) {
        let page_height = (self.area.height as isize - 1).max(1);
        let position = match scroll {
            Scroll::Lines(lines) => self.offset_position(self.top_position(), lines),
            Scroll::Pages(pages) => self.offset_position(self.top_position(), pages * page_height),
            Scroll::Start => (0, 0),
            Scroll::End => self.last_page_position(),
        };
        self.top = (position < self.last_page_position()).then(|| (self.cards[position.0].0.id, position.1));
    }

    pub fn is_empty(&self) -> bool {
        self.cards.is_empty()
    }

    pub fn is_at_start(&self) -> bool {
        self.top_position() == (0, 0)
    }

    pub fn is_at_end(&self) -> bool {
        self.top_position() == self.last_page_position()
    }

    /// Returns the total line count of all cards at `width`.
    pub fn measure_height(&mut self, width: u16) -> usize {
        self.set_area(Rect { width, ..self.area });
        (0..self.cards.len()).map(|card_index| self.card_lines(card_index).len()).sum()
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect) {
        self.set_area(area);
        let (card_index, line) = self.top_position();
        let lines = (card_index..self.cards.len())
            .flat_map(|card_index| self.card_lines(card_index))
            .skip(line)
            .take(area.height.into());
        frame.render_widget(Paragraph::new(lines.cloned().collect::<Vec<_>>()), area);
    }

    fn set_area(&mut self, area: Rect) {
        if area.width != self.area.width {
            for (_, lines) in &mut self.cards {
                lines.take();
            }
        }
        self.area = area;
    }

    fn card_lines(&self, index: usize) -> &[Line<'static>] {
        let (card, lines) = &self.cards[index];
        lines.get_or_init(|| card.render_lines(self.area.width))
    }

    fn top_position(&self) -> Position {
        let anchor = self.top.and_then(|(id, line)| {
            let card_index = self.cards.iter().position(|(card, _)| card.id == id)?;
            Some((card_index, line.min(self.card_lines(card_index).len().saturating_sub(1))))
        });
        anchor.map_or(self.last_page_position(), |anchor| anchor.min(self.last_page_position()))
    }

    fn last_page_position(&self) -> Position {
        self.offset_position((self.cards.len(), 0), -(self.area.height as isize))
    }

    fn offset_position(&self, (mut card_index, line): Position, line_offset: isize) -> Position {
        let mut line = line as isize + line_offset;
        while line < 0 && card_index > 0 {
            card_index -= 1;
            line += self.card_lines(card_index).len() as isize;
        }
        let mut line = line.max(0) as usize;
        while card_index < self.cards.len() && line >= self.card_lines(card_index).len() {
            line -= self.card_lines(card_index).len();
            card_index += 1;
        }
        (card_index, line)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use ratatui::{Terminal, backend::TestBackend, style::Style};

    use super::*;

    fn build_cards(numbers: Range<usize>) -> impl Iterator<Item = Card> {
        numbers.map(|number| {
            Card::new(CardId::Other(number)).with_text("", &format!("{number}a\n{number}b"), Style::new())
        })
    }

    fn render_text(pane: &mut Pane) -> String {
        let mut terminal = Terminal::new(TestBackend::new(8, 3)).unwrap();
        let frame = terminal.draw(|frame| pane.draw(frame, frame.area())).unwrap();
        let text: String = frame.buffer.content.iter().map(|cell| cell.symbol()).collect();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn scroll_position_is_preserved_when_cards_are_prepended_or_appended() {
        let mut pane = Pane::default();
        pane.set_cards(build_cards(3..7));
        assert_eq!(render_text(&mut pane), "5b 6a 6b");
        pane.scroll(Scroll::Pages(-1));
        pane.set_cards(build_cards(0..9));
        assert_eq!(render_text(&mut pane), "4b 5a 5b");
        pane.scroll(Scroll::Lines(100));
        pane.set_cards(build_cards(0..10));
        assert_eq!(render_text(&mut pane), "8b 9a 9b");
    }

    #[test]
    fn only_visible_cards_are_wrapped() {
        let mut pane = Pane::default();
        pane.set_cards(build_cards(0..10_000));
        render_text(&mut pane);
        assert_eq!(pane.cards.iter().filter(|(_, lines)| lines.get().is_some()).count(), 2);
    }
}
