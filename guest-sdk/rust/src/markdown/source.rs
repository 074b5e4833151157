//! Parses Markdown, with emphasis rules that suit Chinese, Japanese and Korean.
//!
//! In CommonMark, a delimiter between punctuation and a letter can only face the letter, so `**注意：**文字` is not bold.
//! These languages have no space to separate them. The parser has no option for this, so a placeholder that counts as a
//! letter is inserted next to the punctuation, and removed from the events.

use std::{borrow::Cow, ops::Range};

use pulldown_cmark::{CodeBlockKind, CowStr, Event, Parser, Tag};

use super::OPTIONS;

/// A Unicode noncharacter, which the standard reserves for internal use.
const PLACEHOLDER: char = '\u{fdd0}';

/// Markdown source with placeholders inserted.
pub(super) struct Source<'a>(Cow<'a, str>);

impl<'a> Source<'a> {
    pub fn new(markdown: &'a str) -> Self {
        if markdown.is_ascii() {
            return Self(markdown.into());
        }
        let mut output = String::with_capacity(markdown.len());
        let mut rest = markdown;
        while let Some(start) = rest.find(['*', '~']) {
            output.push_str(&rest[..start]);
            let after_run = rest[start..].trim_start_matches(char::from(rest.as_bytes()[start]));
            let run = &rest[start..rest.len() - after_run.len()];
            let previous = output.chars().next_back().unwrap_or(' ');
            let next = after_run.chars().next().unwrap_or(' ');
            // A single tilde usually denotes a range, as in `3~5`.
            let is_cjk_delimiter = run != "~" && (is_cjk(previous) || is_cjk(next));
            if is_cjk_delimiter && is_punctuation(previous) && next.is_alphanumeric() {
                output.push(PLACEHOLDER);
            }
            output.push_str(run);
            if is_cjk_delimiter && previous.is_alphanumeric() && is_punctuation(next) {
                output.push(PLACEHOLDER);
            }
            rest = after_run;
        }
        Self((output + rest).into())
    }

    /// Returns the text that the ranges of [`parse_events`](Self::parse_events) refer to.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parse_events(&self) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
        Parser::new_ext(&self.0, OPTIONS).into_offset_iter().map(|(mut event, range)| {
            match &mut event {
                Event::Text(text)
                | Event::Code(text)
                | Event::Html(text)
                | Event::InlineHtml(text)
                | Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(text))) => remove_placeholders(text),
                Event::Start(Tag::Link { dest_url, title, .. } | Tag::Image { dest_url, title, .. }) => {
                    remove_placeholders(dest_url);
                    remove_placeholders(title);
                }
                _ => {}
            }
            (event, range)
        })
    }
}

fn remove_placeholders(text: &mut CowStr<'_>) {
    if text.contains(PLACEHOLDER) {
        *text = text.replace(PLACEHOLDER, "").into();
    }
}

/// Excludes the characters whose syntax an adjacent placeholder would change.
fn is_punctuation(character: char) -> bool {
    !character.is_alphanumeric() && !character.is_whitespace() && !matches!(character, '\\' | '_' | '|')
}

/// Returns true for Hangul, kana, Han ideographs, and their punctuation and full-width forms.
fn is_cjk(character: char) -> bool {
    matches!(
        u32::from(character),
        0x1100..=0x11ff | 0x2e80..=0x9fff | 0xac00..=0xd7ff | 0xf900..=0xfaff | 0xfe30..=0xfe6f | 0xff00..=0xffef | 0x20000..=0x3ffff
    )
}
