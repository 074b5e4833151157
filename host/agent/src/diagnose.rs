//! The model checks of `chanbox doctor`.

use chanbox_core::{JsonObject, ReplyMode, ToolResult, ToolSpec};
use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::{
    ModelConfig,
    completion::Completion,
    context::detect_truncation,
    provider::{ErrorKind, Prompt, Provider, ProviderError, RequestObserver, Setting},
    tools::encode_tools,
    wire::{AssistantMessage, encode_user_text, serialize_json},
};

const SYSTEM_PROMPT: &str = "You are being tested. Follow the user's instruction exactly.";
/// Exceeds 4,096 tokens, the default context size of Ollama, by more than the margin of the truncation check.
const CONTEXT_TEST_WORDS: usize = 5000;
const CONTEXT_FIX: &str = "increase the server's context size (OLLAMA_CONTEXT_LENGTH for Ollama, --ctx-size for \
    llama.cpp), and keep `compact_at_tokens` in [agent] below it";

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    /// One of `server`, `api_key`, `model`, `tool_calls` and `context_size`.
    pub name: &'static str,
    /// The verdict.
    pub status: DiagnosticStatus,
    /// The observed behavior, with secrets masked.
    pub detail: String,
    /// The operator's next action, unless the check passed.
    pub fix: Option<String>,
}

/// The verdict of a [`Diagnostic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DiagnosticStatus {
    /// No problem was found.
    Passed,
    /// The agent answers, with a limitation.
    Warning,
    /// The agent cannot answer reliably.
    Failed,
}

impl Diagnostic {
    fn new_passed(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: DiagnosticStatus::Passed, detail: detail.into(), fix: None }
    }

    fn with_fix(name: &'static str, status: DiagnosticStatus, detail: impl Into<String>, fix: &str) -> Self {
        Self { name, status, detail: detail.into(), fix: Some(fix.into()) }
    }

    fn from_error(name: &'static str, error: ProviderError) -> Self {
        let fix = match error.kind {
            ErrorKind::Misconfigured(setting) => setting.describe_fix(),
            ErrorKind::Transient { .. } | ErrorKind::Server => {
                "check that the server at `base_url` in [agent] is running, then try again"
            }
            _ => Setting::Request.describe_fix(),
        };
        Self::with_fix(name, DiagnosticStatus::Failed, error.reason, fix)
    }
}

pub(crate) async fn run_diagnostics(provider: &Provider, config: &ModelConfig) -> Vec<Diagnostic> {
    if let Err(error) = provider.send_probe(&Prompt { system: SYSTEM_PROMPT, ..Prompt::default() }, None).await {
        let name = match error.kind {
            ErrorKind::Misconfigured(Setting::ApiKey | Setting::Billing) => "api_key",
            ErrorKind::Misconfigured(Setting::Model) => "model",
            _ => "server",
        };
        return vec![Diagnostic::from_error(name, error)];
    }
    let key_detail = if config.api_key.is_some() { "the server accepts the key" } else { "no `api_key` is needed" };
    vec![
        Diagnostic::new_passed("server", format!("the server answers with api = \"{}\"", provider.api())),
        Diagnostic::new_passed("api_key", key_detail),
        Diagnostic::new_passed("model", format!("the server accepts the model name `{}`", config.model)),
        check_tool_calls(provider, config.reply).await,
        check_context_size(provider).await,
    ]
}

async fn check_tool_calls(provider: &Provider, reply: ReplyMode) -> Diagnostic {
    const NAME: &str = "tool_calls";
    let detail = match run_tool_round_trip(provider).await {
        Ok(true) => return Diagnostic::new_passed(NAME, "the model called a tool, and the server accepted its result"),
        Ok(false) => "the model did not call the tool that it was asked to call".into(),
        Err(error) if error.is_rejection() || error.kind == ErrorKind::Misconfigured(Setting::Tools) => error.reason,
        Err(error) => return Diagnostic::from_error(NAME, error),
    };
    match reply {
        ReplyMode::Tool => Diagnostic::with_fix(NAME, DiagnosticStatus::Failed, detail, Setting::Tools.describe_fix()),
        ReplyMode::Text => {
            let fix = "text replies work; for attachments, actions and MCP tools, use a `model` that calls tools";
            Diagnostic::with_fix(NAME, DiagnosticStatus::Warning, detail, fix)
        }
    }
}

/// Returns false if the model calls no tool.
async fn run_tool_round_trip(provider: &Provider) -> Result<bool, ProviderError> {
    let format = provider.format();
    let tool = ToolSpec {
        name: "get_test_code".into(),
        description: "Returns the test code.".into(),
        parameters: JsonObject::new(),
    };
    let tools = encode_tools(&[tool], format);
    let mut messages = vec![encode_user_text("Call the get_test_code tool, then reply with the code.")];
    let Completion { text, calls, replay_data, .. } = send_test_request(provider, &messages, &tools, 1024).await?;
    if calls.is_empty() {
        return Ok(false);
    }
    let message = AssistantMessage { text: &text, calls: &calls, replay_data: &replay_data, pads_reasoning: false };
    messages.extend(format.encode_assistant(&message));
    let results: Vec<_> =
        calls.into_iter().map(|call| ToolResult { call_id: call.id, content: "4821".into(), failed: false }).collect();
    messages.extend(format.encode_results(&results));
    send_test_request(provider, &messages, &tools, 64).await?;
    Ok(true)
}

async fn check_context_size(provider: &Provider) -> Diagnostic {
    const NAME: &str = "context_size";
    let message = encode_user_text(&format!("{}\nReply with one word.", "test ".repeat(CONTEXT_TEST_WORDS)));
    let usage = match send_test_request(provider, &[message], &[], 64).await {
        Ok(completion) => completion.usage,
        // The agent compacts a context that is rejected as too long, so no message is dropped unnoticed.
        Err(error) if error.kind == ErrorKind::TooLong => {
            let detail = format!("the server rejects a prompt of {CONTEXT_TEST_WORDS} words: {}", error.reason);
            return Diagnostic::with_fix(NAME, DiagnosticStatus::Warning, detail, CONTEXT_FIX);
        }
        Err(error) => return Diagnostic::from_error(NAME, error),
    };
    if let Some(input_tokens) = detect_truncation(usage, CONTEXT_TEST_WORDS as u64) {
        let detail = format!("the server truncated a prompt of {CONTEXT_TEST_WORDS} words to {input_tokens} tokens");
        return Diagnostic::with_fix(NAME, DiagnosticStatus::Failed, detail, CONTEXT_FIX);
    }
    match usage.map(|usage| usage.input_tokens) {
        Some(input_tokens) if input_tokens >= CONTEXT_TEST_WORDS as u64 / 2 => {
            Diagnostic::new_passed(NAME, format!("the server read a prompt of {input_tokens} tokens"))
        }
        _ => {
            let detail = "the server reports no token usage, so a truncated context cannot be detected";
            let fix = "keep `compact_at_tokens` in [agent] below the server's context size";
            Diagnostic::with_fix(NAME, DiagnosticStatus::Warning, detail, fix)
        }
    }
}

async fn send_test_request(
    provider: &Provider,
    messages: &[Value],
    tools: &[Box<RawValue>],
    max_tokens: u32,
) -> Result<Completion, ProviderError> {
    let serialized: Vec<_> = messages.iter().map(serialize_json).collect();
    let messages: Vec<&RawValue> = serialized.iter().map(Box::as_ref).collect();
    let prompt =
        Prompt { system: SYSTEM_PROMPT, messages: &messages, tools, cache_key: None, max_tokens: Some(max_tokens) };
    provider.request_completion(&prompt, RequestObserver::for_usage(None)).await
}
