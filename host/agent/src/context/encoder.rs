//! Converts transcript rows to messages that the current provider accepts.

use std::{fmt::Write, sync::Arc};

use chanbox_core::{Part, Row, RowId, ToolCall, ToolResult, Turn};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};

use super::{FileFilter, ProviderState, get_text_or_note, join_as_text};
use crate::{
    provider::Provider,
    wire::{AssistantMessage, PLACEHOLDER_TEXT, encode_user_text, is_json_object},
};

/// The adaptations that a session's requests need. They are learned from rejections.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct EncodingOptions {
    pub files: FileFilter,
    /// The last row whose replay data is omitted.
    pub last_unreplayed_row: Option<RowId>,
    /// The provider rejects the fields that contain reasoning.
    pub omits_reasoning: bool,
    /// The provider requires reasoning in every assistant message.
    pub pads_reasoning: bool,
    /// The request has no tools, so earlier calls and results are encoded as text.
    pub flattens_calls: bool,
}

pub(super) struct RowEncoder<'a> {
    pub provider: &'a Provider,
    pub timezone: Option<&'a TimeZone>,
    pub options: EncodingOptions,
}

impl RowEncoder<'_> {
    /// Encodes an input. `fallback_time` is shown if its header has no timestamp.
    pub fn encode_input(&self, row: RowId, parts: &[Part], fallback_time: Option<Timestamp>) -> Value {
        let filter_part = |part: &Part| {
            if self.options.files.omits_part(row, part) {
                Part::Text(get_text_or_note(part).into())
            } else {
                part.clone()
            }
        };
        let mut parts: Vec<Part> = parts.iter().map(filter_part).collect();
        if let Some(timezone) = self.timezone
            && let Some(Part::Text(text)) = parts.first_mut()
        {
            *text = localize_header(text, timezone, fallback_time);
        }
        if parts.iter().all(|part| matches!(part, Part::Text(_))) {
            return encode_user_text(&join_as_text(&parts));
        }
        let content: Value = parts.iter().map(|part| self.provider.format().encode_part(part)).collect();
        json!({"role": "user", "content": content})
    }

    /// Encodes an assistant row, followed by the results of its calls.
    pub fn encode_exchange(&self, row: &Row, text: &str, calls: &[ToolCall], result_rows: &[Arc<Row>]) -> Vec<Value> {
        let mut results: Vec<ToolResult> = result_rows
            .iter()
            .filter_map(|row| if let Turn::Tool(result) = &row.turn { Some(result.clone()) } else { None })
            .collect();
        if self.options.flattens_calls && !calls.is_empty() {
            return self.flatten_exchange(text, calls, &results);
        }
        let mut calls: Vec<ToolCall> = calls.iter().map(repair_call).collect();
        let mut replay_data = &Value::Null;
        match ProviderState::decode_row(row, self.provider.id()) {
            ProviderState::Current(_) if self.options.omits_reasoning => {}
            ProviderState::Current(_) if Some(row.id) <= self.options.last_unreplayed_row => {}
            ProviderState::Current(data) => replay_data = data,
            ProviderState::Foreign | ProviderState::FinalTextSend => replace_call_ids(row.id, &mut calls, &mut results),
        }
        let mut messages = self.encode_assistant(text, &calls, replay_data);
        if !results.is_empty() {
            messages.extend(self.provider.format().encode_results(&results));
        }
        messages
    }

    pub fn encode_placeholder(&self) -> Vec<Value> {
        self.encode_assistant("", &[], &Value::Null)
    }

    fn encode_assistant(&self, text: &str, calls: &[ToolCall], replay_data: &Value) -> Vec<Value> {
        let text = if calls.is_empty() && text.trim_start().is_empty() { PLACEHOLDER_TEXT } else { text };
        let message = AssistantMessage { text, calls, replay_data, pads_reasoning: self.options.pads_reasoning };
        self.provider.format().encode_assistant(&message)
    }

    fn flatten_exchange(&self, text: &str, calls: &[ToolCall], results: &[ToolResult]) -> Vec<Value> {
        let mut call_text = text.to_owned();
        for call in calls {
            let _ = write!(call_text, "\n[tool call: {} {}]", call.name, call.arguments);
        }
        // Quoting keeps a result from posing as an input with a header.
        let result_lines: Vec<_> =
            results.iter().map(|result| format!("[tool result: {:?}]", result.content)).collect();
        let mut messages = self.encode_assistant(call_text.trim_start(), &[], &Value::Null);
        messages.push(encode_user_text(&result_lines.join("\n")));
        messages
    }
}

/// Replaces an invalid name or arguments, which a provider rejects even if its own model wrote them.
/// The call's result describes the error.
fn repair_call(call: &ToolCall) -> ToolCall {
    let has_valid_name = (1..=64).contains(&call.name.len())
        && call.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    ToolCall {
        id: call.id.clone(),
        name: if has_valid_name { &call.name } else { "malformed_name" }.into(),
        arguments: if is_json_object(&call.arguments) { &call.arguments } else { "{}" }.into(),
    }
}

/// Assigns ids that every provider accepts: nine alphanumeric characters, unique in the request and stable across requests.
fn replace_call_ids(row: RowId, calls: &mut [ToolCall], results: &mut [ToolResult]) {
    for (index, call) in calls.iter_mut().enumerate() {
        let id = format!("c{:06x}{index:02x}", row.0 & 0xff_ffff);
        if let Some(result) = results.iter_mut().find(|result| result.call_id == call.id) {
            result.call_id.clone_from(&id);
        }
        call.id = id;
    }
}

/// Converts the timestamp that starts an input's header to `timezone`.
///
/// The time is not in the system prompt, where each change would invalidate the prompt cache and signed reasoning.
fn localize_header(text: &str, timezone: &TimeZone, fallback_time: Option<Timestamp>) -> String {
    let header = text.strip_prefix('[').and_then(|text| text.split_once("] "));
    let parsed = header.and_then(|(time, remainder)| Some((time.parse::<Timestamp>().ok()?, remainder)));
    match parsed.or(fallback_time.map(|time| (time, text))) {
        Some((time, remainder)) => {
            format!("[{}] {remainder}", time.to_zoned_datetime(timezone.clone()).strftime("%A %Y-%m-%dT%H:%M:%S%:z"))
        }
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_time_follows_daylight_saving_time() {
        let timezone = TimeZone::get("Europe/Berlin").unwrap();
        let winter = "2026-12-31T23:30:00Z".parse().ok();
        for (header, fallback_time, expected) in [
            ("[2026-09-21T14:13:20Z] chat", winter, "[Monday 2026-09-21T16:13:20+02:00] chat"),
            ("chat", winter, "[Friday 2027-01-01T00:30:00+01:00] chat"),
            ("chat", None, "chat"),
        ] {
            assert_eq!(localize_header(header, &timezone, fallback_time), expected);
        }
    }
}
