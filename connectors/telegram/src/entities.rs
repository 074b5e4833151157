//! Message entities. Formatting is sent separately from the text, so text is never parsed as markup or escaped.

use chanbox_guest::markdown::{Span, Style, Styled};
use serde::Serialize;

use crate::update;

/// Telegram silently ignores the entities of a message beyond this count.
pub const MAX_ENTITIES: usize = 100;

#[derive(Serialize)]
pub struct Entity<'a> {
    #[serde(rename = "type")]
    kind: &'static str,
    offset: usize,
    length: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<&'a str>,
}

/// Telegram measures text in UTF-16 code units.
pub fn count_utf16_units(text: &str) -> usize {
    text.encode_utf16().count()
}

/// Builds at most [`MAX_ENTITIES`] entities. Other styles are omitted before links, whose URL is not in the text.
pub fn build_entities(styled: &Styled) -> Vec<Entity<'_>> {
    let mut excess_count = styled.spans.len().saturating_sub(MAX_ENTITIES);
    let mut spans: Vec<&Span> = Vec::new();
    for span in styled.spans.iter().rev() {
        if excess_count > 0 && !matches!(span.style, Style::Link(_)) {
            excess_count -= 1;
        } else {
            spans.push(span);
        }
    }
    let mut byte_offset = 0;
    let mut offset = 0;
    let entities = spans.into_iter().rev().take(MAX_ENTITIES).map(|Span { range, style }| {
        offset += count_utf16_units(&styled.text[byte_offset..range.start]);
        byte_offset = range.start;
        let (kind, url, language) = match style {
            Style::Bold => ("bold", None, None),
            Style::Italic => ("italic", None, None),
            Style::Strikethrough => ("strikethrough", None, None),
            Style::Code => ("code", None, None),
            Style::CodeBlock(language) => ("pre", None, Some(&**language).filter(|language| !language.is_empty())),
            Style::Quote => ("blockquote", None, None),
            Style::Link(url) => ("text_link", Some(&**url), None),
        };
        Entity { kind, offset, length: count_utf16_units(&styled.text[range.clone()]), url, language }
    });
    entities.collect()
}

/// Returns the part of `text` that `entity` covers.
pub fn extract_text(text: &str, entity: &update::Entity) -> String {
    let units: Vec<u16> = text.encode_utf16().skip(entity.offset).take(entity.length).collect();
    String::from_utf16_lossy(&units)
}

/// Appends each link's URL to its label, because the agent receives only the text.
pub fn append_link_urls(text: &str, entities: &[update::Entity]) -> String {
    let links = entities.iter().filter_map(|link| Some((link.offset.saturating_add(link.length), link.url.as_ref()?)));
    let mut links = links.peekable();
    if links.peek().is_none() {
        return text.to_owned();
    }
    let mut output = String::new();
    let mut offset = 0;
    for character in text.chars() {
        output.push(character);
        offset += character.len_utf16();
        while let Some((_, url)) = links.next_if(|&(end, _)| end <= offset) {
            output.extend([" (", url, ")"]);
        }
    }
    output
}
