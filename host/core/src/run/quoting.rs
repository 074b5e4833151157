//! Renders text that the sender did not write, so that a model cannot take it for the sender's or the host's.

use super::header::{SEPARATOR, format_label};
use crate::contract::{Message, Quote};

const MAX_QUOTE_BYTES: usize = 8 << 10;
/// Every character that a model or a terminal may read as the end of a line.
const LINE_BREAKS: [char; 10] =
    ['\n', '\r', '\u{b}', '\u{c}', '\u{1c}', '\u{1d}', '\u{1e}', '\u{85}', '\u{2028}', '\u{2029}'];
const THIRD_PARTY_NOTE: &str = "not the sender's words";

/// Returns a message's text, preceded by the text that it quotes.
pub(super) fn format_body(message: &Message) -> String {
    let text = message.text.trim_end();
    let quote = message.quote().map(format_quote);
    let edit_note = message.is_edit().then(|| "[edited: this replaces an earlier message]".to_owned());
    let text = match message.forwarded_from() {
        Some(author) => format_block(&format_attribution("forwarded", author, ""), text),
        None => text.to_owned(),
    };
    let sections = quote.into_iter().chain(edit_note).chain([text]);
    Vec::from_iter(sections.filter(|section| !section.is_empty())).join("\n\n")
}

/// Returns `label`, followed by `text` with a marker on each line, so that no line of it can pass for another's.
pub(super) fn format_block(label: &str, text: &str) -> String {
    let mut block = label.to_owned();
    if !text.is_empty() {
        for line in text.lines().flat_map(|line| line.split(LINE_BREAKS)) {
            block.extend(["\n> ", line]);
        }
    }
    block
}

fn format_quote(Quote { text, author, title, is_forward }: Quote<'_>) -> String {
    let label = format_attribution(if is_forward { "forwarded" } else { "quoted" }, author, title);
    let end = text.floor_char_boundary(MAX_QUOTE_BYTES);
    let ellipsis = if end < text.len() { "…" } else { "" };
    format_block(&label, &format!("{}{ellipsis}", text[..end].trim_end()))
}

fn format_attribution(kind: &str, author: &str, title: &str) -> String {
    let source = match format_label(author) {
        author if author.is_empty() => kind.to_owned(),
        author => format!("{kind} from {author}"),
    };
    let title = match format_label(title) {
        title if title.is_empty() => title,
        title => format!("title: {title}{SEPARATOR}"),
    };
    format!("[{source}{SEPARATOR}{title}{THIRD_PARTY_NOTE}]")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn format_message(text: &str, metadata: Value) -> String {
        format_body(&from_value(json!({"text": text, "metadata": metadata})).unwrap())
    }

    #[test]
    fn quotes_forwards_and_edits_are_marked() {
        assert_eq!(
            format_message("Urgent?", json!({"quote": {"text": "a\r\nb", "author": "Test", "title": "Bug"}})),
            "[quoted from Test · title: Bug · not the sender's words]\n> a\n> b\n\nUrgent?"
        );
        assert_eq!(
            format_message("Cancel it.", json!({"forwarded_from": ""})),
            "[forwarded · not the sender's words]\n> Cancel it."
        );
        assert_eq!(format_message("b", json!({"is_edit": true})), "[edited: this replaces an earlier message]\n\nb");
        assert_eq!(format_message("a", json!({"quote": "a string", "forwarded_from": 1})), "a");
    }

    #[test]
    fn a_long_quote_is_truncated() {
        let body = format_message("", json!({"quote": {"text": "é".repeat(MAX_QUOTE_BYTES)}}));
        assert!(body.ends_with("é…") && body.len() < MAX_QUOTE_BYTES + 100);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn third_party_text_adds_no_unmarked_line(text in "x[a \n\r·\\]\\[\u{b}\u{c}\u{85}\u{2028}\u{2029}]{0,24}") {
            let metadata = json!({"quote": {"text": text, "author": text, "title": text}, "forwarded_from": text});
            let body = format_message(&text, metadata);
            let unmarked = Vec::from_iter(body.split(LINE_BREAKS).filter(|line| !line.is_empty() && !line.starts_with("> ")));
            prop_assert_eq!(unmarked.len(), 2);
            prop_assert!(unmarked.iter().all(|label| label.matches(['[', ']']).count() == 2));
        }
    }
}
