//! Platform-independent formatting and throttling of run notices.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use serde_json::{Map, Value};

use crate::{Decision, ExecutionEvent, Phase, Result, connector::parse_json_object, scratch};

/// The minimum interval between progress notices in a conversation, which reserves most of its rate limit for replies.
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// The maximum length of the arguments in a progress notice.
const MAX_PROGRESS_ARGUMENT_CHARS: usize = 200;
/// The maximum length of the arguments in an approval prompt. The whole notice then fits in 2,000 characters, the
/// smallest message limit among the platforms.
const MAX_APPROVAL_ARGUMENT_CHARS: usize = 900;
const MAX_TOOL_NAME_CHARS: usize = 64;

/// A short message about a run. `Display` formats it as plain text.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// Constant text, which needs no escaping.
    pub headline: &'static str,
    /// The tool call on one line, or empty. Untrusted: escape it, or format it as code.
    pub detail: String,
    /// The buttons of an approval prompt that the chat may respond to; otherwise empty.
    pub buttons: Vec<Button>,
}

/// A button of an approval prompt.
#[derive(Clone, Debug, PartialEq)]
pub struct Button {
    /// The button's text.
    pub label: &'static str,
    /// True if the button approves the tool call.
    pub allow: bool,
    /// At most 40 ASCII characters, for [`Decision::from_button`].
    pub value: String,
}

impl Notice {
    /// Returns the notice to send for `event`, if any. Progress notices are throttled per conversation. Approval
    /// prompts, failures and cancellations are never throttled.
    pub fn for_event(event: &ExecutionEvent) -> Result<Option<Self>> {
        let Some(notice) = Self::describe(event) else { return Ok(None) };
        if !matches!(event.phase, Phase::ToolRequested | Phase::ToolCompleted) {
            return Ok(Some(notice));
        }
        let key = format!("notice:{}", event.conversation_id);
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        let last_sent_at = scratch::get(&key).and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
        if last_sent_at.is_some_and(|last_sent_at| now.abs_diff(last_sent_at) < MIN_PROGRESS_INTERVAL) {
            return Ok(None);
        }
        scratch::set(&key, &now.as_millis().to_string())?;
        Ok(Some(notice))
    }

    /// Formats `event` without throttling. Returns `None` for successful steps and for those that are already visible
    /// in the chat, such as a reply.
    pub fn describe(event: &ExecutionEvent) -> Option<Self> {
        let is_reply = matches!(&*event.tool_name, "channel_send" | "channel_list");
        let (headline, detail) = match event.phase {
            Phase::ToolRequested if !is_reply => {
                ("Tool requested:", format_tool_call(event, MAX_PROGRESS_ARGUMENT_CHARS))
            }
            Phase::ToolCompleted if event.tool_failed && !is_reply => {
                ("Tool failed:", format_tool_call(event, MAX_PROGRESS_ARGUMENT_CHARS))
            }
            Phase::WaitingForApproval if event.tool_name.is_empty() && event.approval_id.is_empty() => {
                ("I am waiting for the operator's approval before I continue.", String::new())
            }
            Phase::WaitingForApproval => ("Approval needed:", format_tool_call(event, MAX_APPROVAL_ARGUMENT_CHARS)),
            Phase::Failed => (describe_failure(event), String::new()),
            Phase::Cancelled => {
                ("I was stopped before I finished. Some actions may already have been taken.", String::new())
            }
            Phase::RunStarted | Phase::ToolRequested | Phase::ToolCompleted | Phase::Completed => return None,
        };
        let has_buttons = event.phase == Phase::WaitingForApproval && !event.approval_id.is_empty();
        let build_button =
            |label, allow, prefix| Button { label, allow, value: format!("{prefix}:{}", event.approval_id) };
        let buttons = if has_buttons {
            vec![build_button("Approve", true, ALLOW_PREFIX), build_button("Deny", false, DENY_PREFIX)]
        } else {
            Vec::new()
        };
        Some(Self { headline, detail, buttons })
    }

    /// Returns the text with `detail` styled as code, so that it cannot become a link, a mention or a command.
    #[cfg(feature = "markdown")]
    pub fn styled(&self) -> crate::markdown::Styled {
        use crate::markdown::{Span, Style, Styled};
        let text = self.to_string();
        let code = Span { range: text.len() - self.detail.len()..text.len(), style: Style::Code };
        Styled { text, spans: Vec::from_iter((!self.detail.is_empty()).then_some(code)) }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.detail.is_empty() { "" } else { " " };
        write!(f, "{}{separator}{}", self.headline, self.detail)
    }
}

/// Returns the text for a `failed` event, according to the `notice` key of its metadata.
fn describe_failure(event: &ExecutionEvent) -> &'static str {
    let metadata: Map<String, Value> = parse_json_object(&event.metadata).unwrap_or_default();
    match metadata.get("notice").and_then(Value::as_str) {
        Some("delayed") => "I can't answer right now. Your message is saved, and I will answer it as soon as I can.",
        Some("incomplete") => "Sorry, something went wrong, so my reply may be incomplete.",
        Some("unreadable") => {
            "Sorry, I could not read your message. It may be encrypted, too large, or in an unsupported format."
        }
        _ => "Sorry, something went wrong and I could not finish answering.",
    }
}

const ALLOW_PREFIX: &str = "allow";
const DENY_PREFIX: &str = "deny";

impl Decision {
    /// Parses the [`Button::value`] of a pressed button. Returns `None` if it is not an approval button.
    pub fn from_button(value: &str, conversation_id: &str, sender_id: &str) -> Option<Self> {
        let (prefix @ (ALLOW_PREFIX | DENY_PREFIX), approval_id) = value.split_once(':')? else { return None };
        Some(Self {
            approval_id: approval_id.to_owned(),
            conversation_id: conversation_id.to_owned(),
            sender_id: sender_id.to_owned(),
            allow: prefix == ALLOW_PREFIX,
            ..Self::default()
        })
    }
}

/// Formats `name(key="value", …)`. An argument that exceeds `max_chars` is omitted and counted, because a truncated one
/// could mislead the approver.
fn format_tool_call(event: &ExecutionEvent, mut max_chars: usize) -> String {
    let arguments: Map<String, Value> = parse_json_object(&event.tool_arguments).unwrap_or_default();
    let mut formatted = Vec::new();
    for (key, value) in &arguments {
        let argument = format!("{}={value}", key.escape_debug());
        if let Some(remaining_chars) = max_chars.checked_sub(argument.chars().count() + ", ".len()) {
            max_chars = remaining_chars;
            formatted.push(argument);
        }
    }
    if formatted.len() < arguments.len() {
        formatted.push(format!("and {} more", arguments.len() - formatted.len()));
    }
    let name: String = event.tool_name.escape_debug().take(MAX_TOOL_NAME_CHARS).collect();
    if formatted.is_empty() { name } else { format!("{name}({})", formatted.join(", ")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_event(phase: Phase, tool: &str, arguments: Value) -> ExecutionEvent {
        ExecutionEvent {
            phase,
            conversation_id: "chat".into(),
            thread_id: String::new(),
            session_id: String::new(),
            run_id: String::new(),
            activation_id: String::new(),
            message_id: String::new(),
            call_id: String::new(),
            tool_name: tool.into(),
            tool_arguments: arguments.to_string(),
            tool_failed: false,
            approval_id: String::new(),
            metadata: String::new(),
        }
    }

    fn format_notice(phase: Phase, tool: &str, arguments: Value) -> Option<String> {
        Notice::describe(&build_event(phase, tool, arguments)).map(|notice| notice.to_string())
    }

    #[test]
    fn tool_call_is_formatted_on_one_line() {
        let formatted = format_notice(Phase::ToolRequested, "read\nfile", json!({"path": "README.md", "start": 20}));
        assert_eq!(formatted.unwrap(), r#"Tool requested: read\nfile(path="README.md", start=20)"#);
    }

    #[test]
    fn oversized_arguments_are_omitted_not_truncated() {
        let formatted =
            format_notice(Phase::ToolRequested, "write", json!({"lines": vec!["x".repeat(80); 3], "path": "a"}));
        assert_eq!(formatted.unwrap(), r#"Tool requested: write(path="a", and 1 more)"#);
    }

    #[test]
    fn reply_only_run_has_no_notices() {
        for phase in [Phase::RunStarted, Phase::ToolRequested, Phase::ToolCompleted, Phase::Completed] {
            assert_eq!(format_notice(phase, "channel_send", json!({})), None);
        }
    }

    #[test]
    fn failure_text_depends_on_notice_metadata() {
        for (metadata, expected) in [
            (r#"{"notice":"delayed"}"#, "I will answer it"),
            (r#"{"notice":"incomplete"}"#, "may be incomplete"),
            (r#"{"notice":"unreadable"}"#, "could not read"),
            (r#"{"notice":"future"}"#, "something went wrong"),
            ("", "something went wrong"),
        ] {
            let event = ExecutionEvent { metadata: metadata.into(), ..build_event(Phase::Failed, "", json!({})) };
            assert!(Notice::describe(&event).unwrap().headline.contains(expected), "{metadata}");
        }
    }

    #[test]
    fn buttons_require_approval_id_and_parse_as_decisions() {
        let mut event = build_event(Phase::WaitingForApproval, "channel_send", json!({}));
        assert_eq!(Notice::describe(&event).unwrap().buttons, []);
        event.approval_id = "a1".into();
        let buttons = Notice::describe(&event).unwrap().buttons;
        let decisions = buttons.iter().map(|button| Decision::from_button(&button.value, "chat", "sender-1").unwrap());
        let results: Vec<_> = decisions.map(|decision| (decision.approval_id, decision.allow)).collect();
        assert_eq!(results, [("a1".into(), true), ("a1".into(), false)]);
        assert_eq!(Decision::from_button("page:2", "chat", "sender-1"), None);
    }
}
