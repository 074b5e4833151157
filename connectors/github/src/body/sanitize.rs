//! Neutralizes active content in Markdown: mentions, HTML, and images, whose URLs GitHub fetches automatically.

use std::ops::Range;

use pulldown_cmark::{Event, LinkType, Parser, Tag, TagEnd};

use super::OPTIONS;

/// GitHub detects mentions after parsing the Markdown, so a backslash or an entity does not escape one.
const ZERO_WIDTH_SPACE: &str = "\u{200b}";

/// A replacement can change how the rest is parsed, so passes repeat until none is needed.
const MAX_PASSES: usize = 6;

/// The maximum distance before an `@` at which the start of a URL is detected.
const MAX_LOOKBEHIND_BYTES: usize = 256;

type Replacement = (Range<usize>, &'static str);

pub fn sanitize_markdown(mut markdown: String) -> Option<String> {
    for _ in 0..MAX_PASSES {
        let replacements = find_replacements(&markdown);
        if replacements.is_empty() {
            return Some(markdown);
        }
        let mut output = String::with_capacity(markdown.len());
        let mut position = 0;
        for (range, text) in replacements {
            output.extend([markdown.get(position..range.start)?, text]);
            position = range.end;
        }
        markdown = output + &markdown[position..];
    }
    None
}

fn find_replacements(source: &str) -> Vec<Replacement> {
    let mut replacements = Vec::new();
    let mut is_verbatim = false;
    for (event, range) in Parser::new_ext(source, OPTIONS).into_offset_iter() {
        let find_offsets =
            |delimiter| source[range.clone()].match_indices(delimiter).map(|(offset, _)| range.start + offset);
        match event {
            Event::Start(Tag::CodeBlock(_) | Tag::Link { link_type: LinkType::Autolink, .. }) => is_verbatim = true,
            Event::End(TagEnd::CodeBlock | TagEnd::Link) => is_verbatim = false,
            Event::Start(Tag::Image { .. }) => replacements.push((range.start..range.start + "!".len(), "")),
            Event::Html(_) | Event::InlineHtml(_) => {
                replacements.extend(find_offsets('<').map(|offset| (offset..offset, "\\")))
            }
            Event::Text(_) if is_verbatim => {}
            Event::Text(text) if &*text == "@" && source[range.clone()].starts_with('&') => {
                replacements.extend(
                    can_start_username(&source[range.end..]).then_some((range.end..range.end, ZERO_WIDTH_SPACE)),
                );
            }
            Event::Text(_) => {
                replacements.extend(find_offsets('@').filter_map(|offset| escape_mention(source, range.start, offset)))
            }
            _ => {}
        }
    }
    replacements
}

/// Returns the replacement for the `@` at `offset`, in a text node that begins at `start`.
fn escape_mention(source: &str, start: usize, offset: usize) -> Option<Replacement> {
    let is_in_email_address = source[start..offset].ends_with(|character: char| character.is_ascii_alphanumeric());
    if is_in_email_address || !can_start_username(&source[offset + 1..]) {
        return None;
    }
    let word = source[source.ceil_char_boundary(offset.saturating_sub(MAX_LOOKBEHIND_BYTES))..offset]
        .rsplit(char::is_whitespace)
        .next()?;
    Some(if word.contains("://") { (offset..offset + 1, "%40") } else { (offset + 1..offset + 1, ZERO_WIDTH_SPACE) })
}

/// A username can be encoded with HTML entities.
fn can_start_username(source: &str) -> bool {
    source.starts_with(|character: char| character.is_alphanumeric() || character == '&')
}
