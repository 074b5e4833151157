//! Converts Markdown to styled text, preserving the source's line breaks and list numbers.

use std::mem;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, Tag, TagEnd};

use super::{
    Span, Style, Styled, link,
    source::Source,
    table::{self, Cell},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TableLayout {
    /// Aligned columns, or one record per row if they would be too wide. Both can be much longer than the source.
    Expanded,
    /// One line per row, without padding.
    Compact,
}

pub(super) fn convert_markdown(markdown: &str, table_layout: TableLayout) -> Styled {
    let source = Source::new(markdown);
    let mut converter = Converter::default();
    let mut events = source.parse_events();
    while let Some((event, range)) = events.next() {
        if matches!(&event, Event::Start(tag) if is_block(tag.to_end())) || event == Event::Rule {
            converter.start_block(&source.as_str()[..range.start]);
        }
        match event {
            Event::Start(Tag::Table(alignments)) => {
                let rows = table::collect_rows(events.by_ref().map(|(event, _)| event));
                converter.write_table(&rows, &alignments, table_layout);
            }
            Event::Start(Tag::Item) => converter.start_item(&source.as_str()[range]),
            event => converter.write_event(event),
        }
    }
    converter.output
}

/// Returns the text of `cell` without formatting, and with the URL of each link after its label.
fn convert_cell_to_text(cell: &Cell<'_>) -> String {
    let mut converter = Converter { appends_link_urls: true, ..Converter::default() };
    converter.write_cell(cell);
    converter.output.text
}

#[derive(Default)]
struct Converter {
    output: Styled,
    open_elements: Vec<Element>,
    /// The number of line breaks to write before the next text.
    pending_line_breaks: usize,
    /// Spans from this index on have no text yet.
    first_empty_span: usize,
    list_depth: usize,
    quote_depth: usize,
    /// True if the output ends with a list item's marker.
    is_after_list_marker: bool,
    /// True if the output is for a code block, which cannot contain links.
    appends_link_urls: bool,
}

#[derive(Default)]
struct Element {
    span: Option<usize>,
    suffix: String,
}

impl Converter {
    fn write_event(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.start_tag(tag),
            Event::End(tag) => self.end_tag(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.write_text(&text),
            Event::Code(text) => self.write_styled(Style::Code, &text),
            Event::SoftBreak | Event::HardBreak => self.write_text("\n"),
            Event::Rule => {
                self.write_text("———");
                self.pending_line_breaks = 1;
            }
            _ => {}
        }
    }

    fn write_table(&mut self, rows: &[Vec<Cell<'_>>], alignments: &[Alignment], layout: TableLayout) {
        let texts: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(convert_cell_to_text).collect()).collect();
        if layout == TableLayout::Compact {
            self.write_compact_rows(rows);
        } else if let Some(grid) = table::format_grid(&texts, alignments) {
            self.write_styled(Style::CodeBlock(String::new()), &grid);
        } else if rows.len() > 1 {
            self.write_records(&texts[0], &rows[1..]);
        } else {
            self.write_compact_rows(rows);
        }
        self.pending_line_breaks = 1;
    }

    fn write_compact_rows(&mut self, rows: &[Vec<Cell<'_>>]) {
        for row in rows {
            for (index, cell) in row.iter().enumerate() {
                self.write_text(if index == 0 { "" } else { table::CELL_SEPARATOR });
                self.write_cell(cell);
            }
            self.pending_line_breaks = 1;
        }
    }

    /// Writes each row as a paragraph that has a `header: value` line for each non-empty cell.
    fn write_records(&mut self, headers: &[String], rows: &[Vec<Cell<'_>>]) {
        for row in rows {
            for (header, cell) in headers.iter().zip(row).filter(|(_, cell)| !cell.is_empty()) {
                if !header.is_empty() {
                    self.write_styled(Style::Bold, &format!("{header}:"));
                    self.write_text(" ");
                }
                self.write_cell(cell);
                self.pending_line_breaks = 1;
            }
            self.pending_line_breaks = 2;
        }
    }

    fn write_cell(&mut self, cell: &Cell<'_>) {
        for event in cell {
            self.write_event(event.clone());
        }
    }

    /// Starts a new line, and adds a blank line if `preceding_source` ends with one.
    fn start_block(&mut self, preceding_source: &str) {
        if !self.is_after_list_marker {
            let follows_blank_line =
                preceding_source.rsplit('\n').nth(1).is_some_and(|line| line.trim_matches([' ', '\r', '>']).is_empty());
            self.pending_line_breaks = self.pending_line_breaks.max(1 + usize::from(follows_blank_line));
        }
    }

    fn start_item(&mut self, source: &str) {
        let source = source.trim_start();
        let marker = match source.bytes().take_while(u8::is_ascii_digit).count() {
            0 => "•".to_owned(),
            digit_count => format!("{}.", &source[..digit_count]),
        };
        let indent = if self.is_after_list_marker { 0 } else { 2 * self.list_depth };
        self.write_text(&format!("{:indent$}{marker} ", ""));
        self.list_depth += 1;
        self.is_after_list_marker = true;
        self.push_element(None, String::new());
    }

    fn start_tag(&mut self, tag: Tag<'_>) {
        let mut suffix = String::new();
        let style = match tag {
            Tag::Strong | Tag::Heading { .. } => Some(Style::Bold),
            Tag::Emphasis => Some(Style::Italic),
            Tag::Strikethrough => Some(Style::Strikethrough),
            Tag::CodeBlock(CodeBlockKind::Indented) => Some(Style::CodeBlock(String::new())),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                Some(Style::CodeBlock(info.split([' ', ',']).next().unwrap_or_default().to_owned()))
            }
            Tag::BlockQuote(_) => {
                self.quote_depth += 1;
                (self.quote_depth == 1).then_some(Style::Quote)
            }
            Tag::Link { link_type, dest_url, .. } | Tag::Image { link_type, dest_url, .. } => {
                if link::is_web_url(&dest_url) && !self.appends_link_urls {
                    Some(Style::Link(dest_url.into_string()))
                } else {
                    suffix = link::format_url_suffix(link_type, &dest_url);
                    None
                }
            }
            _ => None,
        };
        self.push_element(style, suffix);
    }

    fn end_tag(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::BlockQuote(_) => self.quote_depth -= 1,
            TagEnd::Item => self.list_depth -= 1,
            TagEnd::CodeBlock | TagEnd::HtmlBlock
                if self.pending_line_breaks == 0 && self.output.text.ends_with('\n') =>
            {
                self.output.text.pop();
            }
            _ => {}
        }
        self.pop_element();
        if is_block(tag) {
            self.pending_line_breaks = self.pending_line_breaks.max(1);
            self.is_after_list_marker = false;
        }
    }

    fn write_styled(&mut self, style: Style, text: &str) {
        self.push_element(Some(style), String::new());
        self.write_text(text);
        self.pop_element();
    }

    fn push_element(&mut self, style: Option<Style>, suffix: String) {
        let span = style.is_some().then_some(self.output.spans.len());
        self.output.spans.extend(style.map(|style| Span { range: 0..0, style }));
        self.open_elements.push(Element { span, suffix });
    }

    fn pop_element(&mut self) {
        let Element { span, suffix } = self.open_elements.pop().unwrap_or_default();
        self.write_text(&suffix);
        let Some(index) = span else { return };
        let end = self.output.text.len();
        if index < self.first_empty_span && self.output.spans[index].range.start < end {
            self.output.spans[index].range.end = end;
            return;
        }
        let empty_span = self.output.spans.remove(index);
        self.first_empty_span = self.first_empty_span.min(index);
        // Write the URL of a link without a label, such as an image without alt text, or it would be lost.
        if let Style::Link(url) = empty_span.style {
            self.write_text(&url);
        }
    }

    fn write_text(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        let pending_line_breaks = mem::take(&mut self.pending_line_breaks);
        if !self.output.text.is_empty() {
            self.output.text.push_str(&"\n\n"[..pending_line_breaks]);
        }
        for span in &mut self.output.spans[self.first_empty_span..] {
            span.range.start = self.output.text.len();
        }
        self.first_empty_span = self.output.spans.len();
        self.output.text.push_str(text);
        self.is_after_list_marker = false;
    }
}

fn is_block(tag: TagEnd) -> bool {
    !matches!(tag, TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::Link | TagEnd::Image)
}
