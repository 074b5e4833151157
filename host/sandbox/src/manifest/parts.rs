//! Splits long text into parts that fit a platform's message size limit.
//!
//! The host splits text so that no SDK has to, and so that the gate knows the exact effect count of a send.

use std::fmt;

use chanbox_core::{Format, Outbound};
use serde::Deserialize;
use unicode_segmentation::{GraphemeCursor, UnicodeSegmentation};

/// The maximum text length of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PartSize {
    /// The maximum number of units in one part.
    pub size: usize,
    /// The unit of `size`.
    pub unit: Unit,
}

/// The unit in which a platform measures text length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// UTF-16 code units.
    Utf16,
    /// Unicode code points.
    Chars,
    /// UTF-8 bytes.
    Bytes,
}

impl fmt::Display for PartSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.unit {
            Unit::Utf16 => "UTF-16 units",
            Unit::Chars => "characters",
            Unit::Bytes => "bytes",
        };
        write!(f, "{} {unit}", self.size)
    }
}

impl Unit {
    fn measure_char(self, character: char) -> usize {
        match self {
            Self::Utf16 => character.len_utf16(),
            Self::Chars => 1,
            Self::Bytes => character.len_utf8(),
        }
    }

    /// Returns the byte length of the longest prefix of `text` that has at most `size` units.
    pub(super) fn measure_prefix(self, text: &str, size: usize) -> usize {
        // No unit is smaller than a byte.
        if text.len() <= size {
            return text.len();
        }
        let mut unit_count = 0;
        let overflow = text.char_indices().find(|&(_, character)| {
            unit_count += self.measure_char(character);
            unit_count > size
        });
        overflow.map_or(text.len(), |(index, _)| index)
    }
}

/// Splits `text` into parts whose concatenation equals `text`.
pub(crate) fn split_text(mut text: &str, limit: Option<PartSize>) -> Vec<String> {
    let mut parts = Vec::new();
    while !text.is_empty() {
        let end = limit.map_or(text.len(), |limit| find_split_index(text, limit.unit.measure_prefix(text, limit.size)));
        let (part, rest) = text.split_at(end);
        parts.push(part.to_owned());
        text = rest;
    }
    parts
}

/// Returns the rest of `message` after its first `delivered_count` pieces: the parts that are not blank, and then the
/// files.
pub(crate) fn find_undelivered(message: &Outbound, limit: Option<PartSize>, mut delivered_count: usize) -> Outbound {
    let mut delivered_bytes = 0;
    for part in split_text(&message.text, limit) {
        if !part.trim().is_empty() {
            let Some(remaining_count) = delivered_count.checked_sub(1) else { break };
            delivered_count = remaining_count;
        }
        delivered_bytes += part.len();
    }
    let (delivered, rest) = message.text.split_at(delivered_bytes);
    let text = match find_open_fence(delivered) {
        Some(fence) if message.format == Format::Markdown && !rest.is_empty() => format!("{fence}\n{rest}"),
        _ => rest.to_owned(),
    };
    Outbound {
        text,
        files: message.files.iter().skip(delivered_count).cloned().collect(),
        reply_to: String::new(),
        ..message.clone()
    }
}

/// Returns the line that opened the fenced code block in which `markdown` ends, if it ends in one.
fn find_open_fence(markdown: &str) -> Option<&str> {
    let mut open: Option<(&str, &str)> = None;
    for line in markdown.lines().map(str::trim) {
        let Some(character @ ('`' | '~')) = line.chars().next() else { continue };
        let info = line.trim_start_matches(character);
        let marker = &line[..line.len() - info.len()];
        open = match open {
            None if marker.len() >= 3 && !info.contains('`') => Some((marker, line)),
            Some((opening_marker, _)) if marker.starts_with(opening_marker) && info.is_empty() => None,
            unchanged => unchanged,
        };
    }
    open.map(|(_, line)| line)
}

/// Returns the preferred byte index at which to end a part of at most `max_bytes`.
fn find_split_index(text: &str, max_bytes: usize) -> usize {
    if max_bytes == text.len() {
        return max_bytes;
    }
    let window = &text[..max_bytes];
    let is_boundary = |&index: &usize| GraphemeCursor::new(index, text.len(), true).is_boundary(text, 0) == Ok(true);
    let after_separator = ["\n\n", "\n", " "]
        .into_iter()
        .filter_map(|separator| window.rfind(separator).map(|index| index + separator.len()))
        .find(|index| *index > max_bytes / 2 && is_boundary(index));
    // With one character of lookahead, the last grapheme is the first one that does not fit.
    let find_last_grapheme = || text[..text.ceil_char_boundary(max_bytes + 1)].grapheme_indices(true).next_back();
    after_separator
        .or_else(|| find_last_grapheme().map(|(index, _)| index).filter(|&index| index > 0))
        .unwrap_or(max_bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn undelivered_rest_skips_blank_parts_and_delivered_files() {
        let file =
            |name: &str| chanbox_core::File { filename: name.into(), media_type: String::new(), bytes: "x".into() };
        let message = Outbound { files: vec![file("a"), file("b")], ..Outbound::text("chat", "one     two") };
        let limit = Some(PartSize { size: 4, unit: Unit::Bytes });
        for (delivered_count, text, file_count) in [(1, "two", 2), (2, "", 2), (3, "", 1)] {
            let rest = find_undelivered(&message, limit, delivered_count);
            assert_eq!((&*rest.text, &rest.files[..]), (text, &message.files[2 - file_count..]));
        }
    }

    #[test]
    fn undelivered_rest_reopens_its_code_block() {
        let limit = Some(PartSize { size: 16, unit: Unit::Bytes });
        for (text, expected) in
            [("````sh\n```\nab\ncdef\n````", "````sh\ncdef\n````"), ("```\nabcde\n```\ntext", "text")]
        {
            let message = Outbound { format: Format::Markdown, ..Outbound::text("chat", text) };
            assert_eq!(find_undelivered(&message, limit, 1).text, expected);
        }
    }

    const GRAPHEMES: &[&str] = &["a", " ", "\n", "\r\n", "é", "e\u{301}", "👩‍👩‍👧", "🇩🇪", "語"];

    fn split_with_limit(text: &str, size: usize, unit: Unit) -> Vec<String> {
        split_text(text, Some(PartSize { size, unit }))
    }

    #[test]
    fn length_is_measured_in_the_platform_unit() {
        let text = "😀".repeat(2049);
        assert_eq!(split_with_limit(&text, 4096, Unit::Utf16), ["😀".repeat(2048), "😀".into()]);
        assert_eq!(split_with_limit(&text, 4096, Unit::Chars).len(), 1);
        assert_eq!(split_with_limit(&text, 4096, Unit::Bytes).len(), 3);
    }

    #[test]
    fn prefers_paragraphs_then_lines_then_words() {
        assert_eq!(split_with_limit("aaaaaa\n\nb\nc dddd", 13, Unit::Chars), ["aaaaaa\n\n", "b\nc dddd"]);
        assert_eq!(split_with_limit("aaaaaaa\nb c dddd", 13, Unit::Chars), ["aaaaaaa\n", "b c dddd"]);
        assert_eq!(split_with_limit("aaaaaaa b c dddd", 13, Unit::Chars), ["aaaaaaa b c ", "dddd"]);
    }

    proptest! {
        #![proptest_config(crate::manifest::tests::create_proptest_config())]

        #[test]
        fn parts_fit_the_limit_and_preserve_all_graphemes(
            graphemes in prop::collection::vec(prop::sample::select(GRAPHEMES), 0..400),
            size in 64..200usize,
            unit in prop::sample::select(&[Unit::Utf16, Unit::Chars, Unit::Bytes][..]),
        ) {
            let text = graphemes.concat();
            let parts = split_with_limit(&text, size, unit);
            let count_units = |part: &str| part.chars().map(|character| unit.measure_char(character)).sum::<usize>();
            prop_assert!(parts.iter().all(|part| (1..=size).contains(&count_units(part))));
            prop_assert!(parts.iter().flat_map(|part| part.graphemes(true)).eq(text.graphemes(true)));
        }
    }
}
