//! One model response, independent of the API that delivered it.

use std::mem;

use chanbox_core::{RunEvent, TokenUsage, ToolCall};
use serde_json::Value;

/// Tags that enclose reasoning at the start of the text, on servers that do not separate it.
const REASONING_TAGS: [(&str, &str); 4] =
    [("<think>", "</think>"), ("<thinking>", "</thinking>"), ("<thought>", "</thought>"), ("[THINK]", "[/THINK]")];

/// Receives text and reasoning deltas.
pub(crate) type Emit<'a> = &'a (dyn Fn(RunEvent<'_>) + Sync);

#[derive(Debug, Default)]
pub(crate) struct Completion {
    /// Excludes reasoning.
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The data that the same provider needs in later requests. Null if there is none.
    pub replay_data: Value,
    pub usage: Option<TokenUsage>,
    pub finish_reason: FinishReason,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum FinishReason {
    #[default]
    Stop,
    /// The output token limit or the end of the context window was reached.
    Length,
    /// A content filter stopped the response. Contains the provider's reason.
    Filtered(String),
    /// The generation failed, for example with a malformed tool call. Contains the provider's reason.
    Invalid(String),
}

impl Completion {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.text.trim_start().is_empty()
    }
}

/// Separates streamed text from inline reasoning, whose tags may span deltas.
#[derive(Default)]
pub(crate) struct TextBuffer {
    state: ParserState,
    /// Input that may be the start of a tag.
    pending: String,
    text: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum ParserState {
    #[default]
    Start,
    Reasoning {
        closing_tag: &'static str,
    },
    Text,
}

impl TextBuffer {
    pub fn push_delta(&mut self, delta: &str, emit: Emit<'_>) {
        let emit_reasoning = |reasoning: &str| {
            if !reasoning.is_empty() {
                emit(RunEvent::Reasoning(reasoning));
            }
        };
        self.pending += delta;
        while !self.pending.is_empty() {
            match self.state {
                ParserState::Start => {
                    self.pending = self.pending.trim_start().into();
                    if let Some((opening_tag, closing_tag)) =
                        REASONING_TAGS.into_iter().find(|(opening_tag, _)| self.pending.starts_with(opening_tag))
                    {
                        self.pending.drain(..opening_tag.len());
                        self.state = ParserState::Reasoning { closing_tag };
                    } else if REASONING_TAGS.iter().any(|(opening_tag, _)| opening_tag.starts_with(&self.pending)) {
                        return;
                    } else {
                        self.state = ParserState::Text;
                    }
                }
                ParserState::Reasoning { closing_tag } => {
                    let Some((reasoning, remainder)) = self.pending.split_once(closing_tag) else {
                        let end =
                            self.pending.floor_char_boundary(self.pending.len().saturating_sub(closing_tag.len()));
                        emit_reasoning(self.pending.drain(..end).as_str());
                        return;
                    };
                    emit_reasoning(reasoning);
                    self.pending = remainder.into();
                    self.state = ParserState::Start;
                }
                ParserState::Text => {
                    emit(RunEvent::Text(&self.pending));
                    self.text += &mem::take(&mut self.pending);
                }
            }
        }
    }

    /// Returns the text without reasoning.
    pub fn into_text(self) -> String {
        if self.state == ParserState::Start { self.pending } else { self.text }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn inline_reasoning_is_removed_at_any_delta_boundary() {
        for (input, expected) in [
            ("\n<think>é private</think>\n\nanswer", "answer"),
            ("<thought>private</thought><think></think>answer", "answer"),
            ("<think>private and never closed", ""),
            ("<th>cell</th>", "<th>cell</th>"),
            ("Use <think>a</think>\nas a tag", "Use <think>a</think>\nas a tag"),
        ] {
            let emitted = Mutex::new(String::new());
            let mut buffer = TextBuffer::default();
            for character in input.chars() {
                buffer.push_delta(&character.to_string(), &|event| {
                    if let RunEvent::Text(text) = event {
                        emitted.lock().push_str(text);
                    }
                });
            }
            assert_eq!(buffer.into_text(), expected);
            assert_eq!(emitted.into_inner(), expected);
        }
    }
}
