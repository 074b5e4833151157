//! Removes reasoning whose opening tag is in the chat template's prompt, so that only its closing tag is generated.

use std::sync::atomic::{AtomicBool, Ordering};

use chanbox_core::RunEvent;
use parking_lot::Mutex;

use crate::completion::{Completion, Emit, FinishReason};

const OPENING_TAG: &str = "<think>";
const CLOSING_TAG: &str = "</think>";

/// Filters the text of one response.
pub(super) struct ReasoningFilter<'a> {
    emit: Emit<'a>,
    /// True once a response of the server has begun with such reasoning. Its text is then withheld until the tag.
    has_implicit_tag: &'a AtomicBool,
    is_withholding: bool,
    state: Mutex<FilterState>,
}

#[derive(Default)]
struct FilterState {
    /// The text so far, until the first closing tag.
    text: String,
    has_seen_tag: bool,
    has_emitted_text: bool,
}

impl<'a> ReasoningFilter<'a> {
    pub fn new(emit: Emit<'a>, has_implicit_tag: &'a AtomicBool) -> Self {
        let is_withholding = has_implicit_tag.load(Ordering::Relaxed);
        Self { emit, has_implicit_tag, is_withholding, state: Mutex::default() }
    }

    pub fn push_event(&self, event: RunEvent<'_>) {
        let RunEvent::Text(delta) = event else { return (self.emit)(event) };
        let state = &mut *self.state.lock();
        if state.has_seen_tag {
            return self.emit_text(delta, &mut state.has_emitted_text);
        }
        let search_start = state.text.floor_char_boundary(state.text.len().saturating_sub(CLOSING_TAG.len()));
        state.text += delta;
        state.has_seen_tag = state.text[search_start..].contains(CLOSING_TAG);
        let split = if state.has_seen_tag { split_reasoning(&state.text) } else { None };
        if let Some((reasoning, text)) = split {
            self.discard_text(&mut state.has_emitted_text);
            (self.emit)(RunEvent::Reasoning(reasoning));
            self.emit_text(text, &mut state.has_emitted_text);
        } else if !self.is_withholding {
            self.emit_text(delta, &mut state.has_emitted_text);
        } else if state.has_seen_tag {
            self.emit_text(&state.text, &mut state.has_emitted_text);
        }
    }

    /// Removes the reasoning from the text of `completion`.
    pub fn finish(self, completion: &mut Completion) {
        let FilterState { has_seen_tag, mut has_emitted_text, .. } = *self.state.lock();
        if let Some((_, text)) = split_reasoning(&completion.text) {
            completion.text = text.into();
            self.has_implicit_tag.store(true, Ordering::Relaxed);
        } else if self.is_withholding && !has_seen_tag && completion.finish_reason == FinishReason::Length {
            completion.text.clear();
        } else if self.is_withholding && !has_seen_tag && !completion.text.is_empty() {
            self.emit_text(&completion.text, &mut has_emitted_text);
        }
    }

    /// Voids the text of a request that failed.
    pub fn abort(self) {
        self.discard_text(&mut self.state.lock().has_emitted_text);
    }

    fn emit_text(&self, text: &str, has_emitted_text: &mut bool) {
        let text = if *has_emitted_text { text } else { text.trim_start() };
        if !text.is_empty() {
            *has_emitted_text = true;
            (self.emit)(RunEvent::Text(text));
        }
    }

    fn discard_text(&self, has_emitted_text: &mut bool) {
        if std::mem::take(has_emitted_text) {
            (self.emit)(RunEvent::TextDiscarded);
        }
    }
}

/// Returns the reasoning and the text after it. A tag that the text itself opens or quotes does not count.
fn split_reasoning(text: &str) -> Option<(&str, &str)> {
    let (reasoning, text) = text.split_once(CLOSING_TAG)?;
    let is_quoted = reasoning.ends_with([' ', '`', '"']) || reasoning.matches("```").count() % 2 == 1;
    (!reasoning.contains(OPENING_TAG) && !is_quoted).then(|| (reasoning, text.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the final text, and everything that was emitted as text, with `|` for each discard.
    fn filter_text(text: &str, finish_reason: FinishReason, has_implicit_tag: &AtomicBool) -> (String, String) {
        let emitted = Mutex::new(String::new());
        let emit = |event: RunEvent<'_>| match event {
            RunEvent::Text(text) => emitted.lock().push_str(text),
            RunEvent::TextDiscarded => emitted.lock().push('|'),
            _ => {}
        };
        let filter = ReasoningFilter::new(&emit, has_implicit_tag);
        text.chars().for_each(|character| filter.push_event(RunEvent::Text(&character.to_string())));
        let mut completion = Completion { text: text.into(), finish_reason, ..Completion::default() };
        filter.finish(&mut completion);
        (completion.text, emitted.into_inner())
    }

    #[test]
    fn reasoning_with_only_a_closing_tag_is_removed_and_later_withheld() {
        let has_implicit_tag = AtomicBool::new(false);
        for (input, finish_reason, expected_text, expected_emitted) in [
            ("cut answer", FinishReason::Length, "cut answer", "cut answer"),
            ("Write `</think>`", FinishReason::Stop, "Write `</think>`", "Write `</think>`"),
            ("Use <think>a</think>", FinishReason::Stop, "Use <think>a</think>", "Use <think>a</think>"),
            ("Ends with </think> here", FinishReason::Stop, "Ends with </think> here", "Ends with </think> here"),
            ("é</think>answer", FinishReason::Stop, "answer", "é</think|answer"),
            ("private\n</think>\n\nanswer", FinishReason::Stop, "answer", "answer"),
            ("private and cut", FinishReason::Length, "", ""),
            ("no reasoning", FinishReason::Stop, "no reasoning", "no reasoning"),
            ("private again</think>answer", FinishReason::Stop, "answer", "answer"),
        ] {
            let expected = (expected_text.to_owned(), expected_emitted.to_owned());
            assert_eq!(filter_text(input, finish_reason, &has_implicit_tag), expected);
        }
    }
}
