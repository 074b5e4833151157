//! Converts CommonMark to platform-specific formatting. HTML in the source is always rendered as literal text.

mod converter;
mod link;
mod parts;
mod source;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;

use pulldown_cmark::{Event, Options, Tag, TagEnd};

use self::{converter::TableLayout, source::Source};
use crate::Format;

const OPTIONS: Options = Options::ENABLE_STRIKETHROUGH.union(Options::ENABLE_TABLES);

/// Text with out-of-band formatting, so that none of its characters can be interpreted as markup.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Styled {
    /// The visible text.
    pub text: String,
    /// The formatted ranges: non-empty, properly nested, and sorted by start offset.
    pub spans: Vec<Span>,
}

/// A formatted range of a [`Styled`].
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// The byte range in the text.
    pub range: Range<usize>,
    /// The formatting of the range.
    pub style: Style,
}

/// The formatting that chat platforms have in common. Headings become bold. A table becomes a code block
/// with aligned columns or, if that would be too wide, one paragraph per row.
#[derive(Clone, Debug, PartialEq)]
pub enum Style {
    /// Strong emphasis.
    Bold,
    /// Emphasis.
    Italic,
    /// Strikethrough.
    Strikethrough,
    /// Inline code.
    Code,
    /// A code block, with its language or an empty string.
    CodeBlock(String),
    /// A block quote. Quotes are never nested.
    Quote,
    /// A link to an HTTP or HTTPS URL with a domain name. Any other URL is appended to the text.
    Link(String),
}

/// A token for rendering a [`Styled`] as markup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// A style starts.
    Open(&'a Style),
    /// Text, which needs the platform's escaping.
    Text(&'a str),
    /// The innermost open style ends.
    Close(&'a Style),
}

impl Styled {
    /// Creates text without formatting.
    pub fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), spans: Vec::new() }
    }

    /// Parses `text` in `format`. The result is blank if `text` contains only markup.
    pub fn parse(text: &str, format: Format) -> Self {
        match format {
            Format::Plain => Self::plain(text),
            Format::Markdown => converter::convert_markdown(text, TableLayout::Expanded),
        }
    }

    /// Like [`parse`](Self::parse), for a platform with a length limit. If `fits` rejects the result, tables are
    /// converted without padding. Returns `None` if `fits` rejects that too.
    pub fn parse_within(text: &str, format: Format, fits: impl Fn(&Self) -> bool) -> Option<Self> {
        let styled = Self::parse(text, format);
        if fits(&styled) {
            return Some(styled);
        }
        (format == Format::Markdown).then(|| converter::convert_markdown(text, TableLayout::Compact)).filter(fits)
    }

    /// Returns the text and its style boundaries in order, for a platform that uses inline markup.
    pub fn tokens(&self) -> Vec<Token<'_>> {
        let mut tokens = Vec::new();
        let mut open_spans = Vec::<&Span>::new();
        let mut position = 0;
        let mut take_text_until = |end: usize| {
            let text = &self.text[std::mem::replace(&mut position, end)..end];
            (!text.is_empty()).then_some(Token::Text(text))
        };
        for next_span in self.spans.iter().map(Some).chain([None]) {
            let start = next_span.map_or(self.text.len(), |span| span.range.start);
            while let Some(span) = open_spans.pop_if(|span| span.range.end <= start) {
                tokens.extend(take_text_until(span.range.end));
                tokens.push(Token::Close(&span.style));
            }
            tokens.extend(take_text_until(start));
            tokens.extend(next_span.map(|span| Token::Open(&span.style)));
            open_spans.extend(next_span);
        }
        tokens
    }
}

/// Renders `markdown` as HTML. Line breaks are preserved, images become links, and only web URLs are linked.
pub fn to_html(markdown: &str) -> String {
    let mut link_end_events = Vec::new();
    let source = Source::new(markdown);
    let events = source.parse_events().map(|(event, _)| match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::SoftBreak => Event::HardBreak,
        Event::Start(Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id }) => {
            if link::is_web_url(&dest_url) {
                link_end_events.push(Event::End(TagEnd::Link));
                Event::Start(Tag::Link { link_type, dest_url, title, id })
            } else {
                link_end_events.push(Event::Text(link::format_url_suffix(link_type, &dest_url).into()));
                Event::Text("".into())
            }
        }
        Event::End(TagEnd::Link | TagEnd::Image) => link_end_events.pop().unwrap_or(event),
        event => event,
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}
