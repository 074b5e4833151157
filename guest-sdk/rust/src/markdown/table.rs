//! Lays out tables for platforms that have no table markup.

use pulldown_cmark::{Alignment, Event, Tag, TagEnd};
use unicode_width::UnicodeWidthStr;

/// The maximum width of an aligned table, in columns. Chat clients wrap longer lines, which destroys the alignment.
const MAX_GRID_WIDTH: usize = 60;
pub(super) const CELL_SEPARATOR: &str = " | ";

/// The inline events of one cell.
pub(super) type Cell<'a> = Vec<Event<'a>>;

/// Consumes `events` through the end of the current table, and returns its rows. The first row is the header.
pub(super) fn collect_rows<'a>(events: impl Iterator<Item = Event<'a>>) -> Vec<Vec<Cell<'a>>> {
    let mut rows = Vec::new();
    let mut row = Vec::new();
    let mut cell = Vec::new();
    for event in events {
        match event {
            Event::End(TagEnd::Table) => break,
            Event::End(TagEnd::TableHead | TagEnd::TableRow) => rows.push(std::mem::take(&mut row)),
            Event::End(TagEnd::TableCell) => row.push(std::mem::take(&mut cell)),
            Event::Start(Tag::TableHead | Tag::TableRow | Tag::TableCell) => {}
            // `<br>` is the only way to write a line break in a cell.
            Event::InlineHtml(html) if matches!(&*html, "<br>" | "<br/>" | "<br />") => {
                cell.push(Event::Text(" ".into()));
            }
            event => cell.push(event),
        }
    }
    rows
}

/// Pads `rows` into aligned columns for a monospace font. Returns `None` if a line would exceed [`MAX_GRID_WIDTH`].
pub(super) fn format_grid(rows: &[Vec<String>], alignments: &[Alignment]) -> Option<String> {
    let measure_column =
        |index: usize| rows.iter().filter_map(|row| row.get(index)).map(|cell| cell.width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..alignments.len()).map(measure_column).collect();
    if widths.iter().sum::<usize>() + CELL_SEPARATOR.len() * widths.len().saturating_sub(1) > MAX_GRID_WIDTH {
        return None;
    }
    let format_row = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).zip(alignments);
        let cells: Vec<_> = cells.map(|((cell, &width), &alignment)| pad_cell(cell, width, alignment)).collect();
        cells.join(CELL_SEPARATOR).trim_end().to_owned()
    };
    let mut lines: Vec<String> = rows.iter().map(format_row).collect();
    if lines.len() > 1 {
        lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect::<Vec<_>>().join("-+-"));
    }
    Some(lines.join("\n"))
}

fn pad_cell(text: &str, width: usize, alignment: Alignment) -> String {
    let padding = width - text.width();
    let left = match alignment {
        Alignment::None | Alignment::Left => 0,
        Alignment::Center => padding / 2,
        Alignment::Right => padding,
    };
    format!("{:left$}{text}{:right$}", "", "", right = padding - left)
}
