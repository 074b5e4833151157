//! Classifies a provider's errors by the recovery that applies to them.

use std::{fmt, time::Duration};

use chanbox_core::{AgentError, CredentialGuard, Escaped};
use serde::Deserialize;
use serde_json::Value;

const MAX_REASON_CHARS: usize = 400;
/// Caps the server's `Retry-After`, so that the host retries at least this often.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

// Servers agree on neither a status nor a code for these errors, so they are recognized by lower-case substrings.
const TOO_LONG_PHRASES: &[&str] = &[
    "context length",
    "context_length",
    "context size",
    "context window",
    "maximum prompt length",
    "maximum number of tokens",
    "prompt is too long",
    "input is too long",
    "too many tokens",
];
const API_KEY_PHRASES: &[&str] = &["api key", "api_key", "api-key"];
const BILLING_PHRASES: &[&str] = &["credit balance", "insufficient_quota", "insufficient balance"];
const MODEL_PHRASES: &[&str] = &["invalid model", "not a valid model", "model_not_found", "model not exist"];
const API_PHRASES: &[&str] = &["v1/responses", "responses api"];
const TOOLS_PHRASES: &[&str] = &["support tool", "tool choice", "tools param requires", "function calling is not"];
const MEDIA_PHRASES: &[&str] = &["image input", "multimodal"];
const REASONING_PHRASES: &[&str] =
    &["reasoning", "thinking", "signature", "encrypted", "extra_content", "item with id"];
const UNKNOWN_FIELD_PHRASES: &[&str] =
    &["unsupported", "not permitted", "not allowed", "unknown", "unrecognized", "extra_forbidden"];

/// A failed model request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProviderError {
    pub kind: ErrorKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ErrorKind {
    /// The same request may succeed later.
    Transient { retry_after: Option<Duration> },
    /// An internal server error, which may be transient or caused by this request.
    Server,
    /// No request succeeds until the operator changes the setting.
    Misconfigured(Setting),
    /// A shorter request may succeed.
    TooLong,
    /// The replayed reasoning is missing or invalid, or the server does not accept the field that contains it.
    Reasoning { is_unknown_field: bool },
    /// The server rejects this request's content.
    Rejected,
    /// The response cannot be decoded, or exceeds a limit.
    InvalidResponse,
}

/// The part of the configuration that an error is attributed to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Setting {
    ApiKey,
    /// The key lacks a permission, or a proxy or firewall denies the request.
    Access,
    Billing,
    Model,
    Endpoint,
    Request,
    Tools,
    ContextSize,
}

impl Setting {
    /// Returns the instruction for the operator.
    pub fn describe_fix(self) -> &'static str {
        match self {
            Self::ApiKey => "check `api_key` in [agent]",
            Self::Access => "check `api_key` and `base_url` in [agent], and any proxy before the server",
            Self::Billing => "add credit to the account of `api_key` in [agent]",
            Self::Model => "check `model` in [agent]",
            Self::Endpoint => r#"check `base_url` and `api` ("chat", "responses" or "messages") in [agent]"#,
            Self::Request => "check `request`, `model` and `api` in [agent]",
            Self::Tools => r#"set `reply = "text"` in [agent], or use a `model` and server that accept these tools"#,
            Self::ContextSize => "increase the server's context size, or shorten `system_prompt` in [agent]",
        }
    }
}

impl ProviderError {
    pub fn new(kind: ErrorKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into() }
    }

    pub fn transient(reason: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient { retry_after: None }, reason)
    }

    pub fn invalid_response(reason: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidResponse, reason)
    }

    pub fn from_response(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let message = extract_message(&json).unwrap_or_else(|| body.trim().into());
        // Other fields can quote the request, so that a chat message could select the classification.
        let searched_text = format!("{message} {} {}", json["error"]["code"], json["error"]["type"]).to_lowercase();
        Self::new(classify_error(status, &searched_text, retry_after), format!("status {status}: {message}"))
    }

    /// Classifies an error object from a stream whose HTTP status was 200.
    pub fn from_stream_error(error: &Value) -> Self {
        let code = format!("{} {}", error["code"], error["type"]);
        let has_code = |phrases: &[&str]| phrases.iter().any(|phrase| code.contains(phrase));
        let status = match u16::deserialize(&error["code"]) {
            Ok(status @ 400..600) => status,
            _ if has_code(&["authentication", "permission", "api_key"]) => 401,
            _ if has_code(&["billing", "quota"]) => 402,
            _ if has_code(&["rate_limit"]) => 429,
            _ if has_code(&["overloaded", "timeout"]) => 503,
            _ if has_code(&["invalid", "policy", "image", "context_length"]) => 400,
            _ => 500,
        };
        Self::from_response(status, &serde_json::json!({"error": error}).to_string(), None)
    }

    /// Returns true if the server rejected the request, and a request with other content may succeed.
    pub fn is_rejection(&self) -> bool {
        matches!(self.kind, ErrorKind::Rejected | ErrorKind::TooLong | ErrorKind::Reasoning { .. })
    }

    /// Masks secrets, which servers quote, and only then truncates the reason to one printable line.
    pub(super) fn sanitize_reason(self, guard: &CredentialGuard) -> Self {
        Self::new(self.kind, Escaped::truncated(&guard.mask_str(&self.reason), MAX_REASON_CHARS).to_string())
    }
}

fn extract_message(json: &Value) -> Option<String> {
    let pointers = ["/error/message", "/0/error/message", "/error", "/message"];
    let message = pointers.into_iter().find_map(|pointer| json.pointer(pointer)?.as_str());
    let Some(message) = message.map(str::trim) else {
        // Pydantic lists its validation errors, each with a copy of the rejected input.
        let details = json.pointer("/message/detail").or(json.get("detail"))?.as_array()?;
        let details: Vec<_> = details.iter().map(|detail| format!("{} {}", detail["loc"], detail["msg"])).collect();
        return Some(details.join("; "));
    };
    // OpenRouter's own message is generic, and this field has the upstream provider's response.
    Some(match &json["error"]["metadata"]["raw"] {
        Value::Null => message.into(),
        Value::String(raw) => {
            let cause = serde_json::from_str(raw).ok().and_then(|json| extract_message(&json));
            format!("{message}: {}", cause.as_deref().unwrap_or(raw))
        }
        raw => format!("{message}: {}", extract_message(raw).unwrap_or_else(|| raw.to_string())),
    })
}

fn classify_error(status: u16, text: &str, retry_after: Option<Duration>) -> ErrorKind {
    use ErrorKind::{Misconfigured, Reasoning, Rejected, Server, TooLong, Transient};
    let contains = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    match status {
        413 => TooLong,
        400 | 422 | 500 if contains(TOO_LONG_PHRASES) => TooLong,
        // The request exceeds the account's limit for a whole minute, so no delay would help.
        429 if contains(&["request too large"]) => TooLong,
        402 => Misconfigured(Setting::Billing),
        400 | 403 | 429 if contains(BILLING_PHRASES) => Misconfigured(Setting::Billing),
        400 | 404 | 422 if contains(API_PHRASES) => Misconfigured(Setting::Endpoint),
        400 | 403 | 404 | 422 if contains(MODEL_PHRASES) => Misconfigured(Setting::Model),
        400 | 403 | 422 if contains(API_KEY_PHRASES) => Misconfigured(Setting::ApiKey),
        400 | 404 | 422 | 500 if contains(TOOLS_PHRASES) => Misconfigured(Setting::Tools),
        404 | 500 if contains(MEDIA_PHRASES) => Rejected,
        403 if contains(&["flagged"]) => Rejected,
        404 if contains(&["item with id"]) => Reasoning { is_unknown_field: false },
        400 | 422 if contains(REASONING_PHRASES) => Reasoning { is_unknown_field: contains(UNKNOWN_FIELD_PHRASES) },
        500 if retry_after.is_none() => Server,
        408 | 409 | 425 | 429 | 500.. => Transient { retry_after: retry_after.map(|delay| delay.min(MAX_RETRY_AFTER)) },
        401 => Misconfigured(Setting::ApiKey),
        403 | 407 => Misconfigured(Setting::Access),
        404 | 410 if contains(&["model"]) => Misconfigured(Setting::Model),
        ..400 | 404..=406 | 410 => Misconfigured(Setting::Endpoint),
        _ => Rejected,
    }
}

impl fmt::Display for ProviderError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = &self.reason;
        match self.kind {
            ErrorKind::Transient { .. } | ErrorKind::Server => formatter.write_str(reason),
            ErrorKind::Misconfigured(setting) => write!(formatter, "{reason}; {}", setting.describe_fix()),
            ErrorKind::TooLong => write!(formatter, "the request is too long for the model: {reason}"),
            ErrorKind::Reasoning { .. } | ErrorKind::Rejected | ErrorKind::InvalidResponse => {
                write!(formatter, "the model request failed: {reason}")
            }
        }
    }
}

impl std::error::Error for ProviderError {}

impl From<ProviderError> for AgentError {
    fn from(error: ProviderError) -> Self {
        let message = error.to_string();
        match error.kind {
            ErrorKind::Transient { retry_after } => Self::Outage { message, retry_after },
            ErrorKind::Server | ErrorKind::Misconfigured(_) => Self::Outage { message, retry_after: None },
            ErrorKind::TooLong | ErrorKind::Reasoning { .. } | ErrorKind::Rejected | ErrorKind::InvalidResponse => {
                Self::Failed(message)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fails_input(status: u16, body: &str) -> bool {
        matches!(ProviderError::from_response(status, body, None).into(), AgentError::Failed(_))
    }

    #[test]
    fn only_an_error_caused_by_the_input_fails_the_input() {
        assert!(fails_input(400, "bad message") && fails_input(413, ""));
        assert!(fails_input(500, "image input is not supported"));
        assert!(!fails_input(400, "API key not valid") && !fails_input(429, "too many tokens this minute"));
        assert!(fails_input(429, "Request too large for this model: limit 30000, requested 50000"));
        assert!([301, 401, 402, 403, 404, 408, 429, 500, 503].into_iter().all(|status| !fails_input(status, "")));
    }

    #[test]
    fn input_quoted_in_an_error_does_not_select_the_classification() {
        let body = json!({"detail": [{"loc": ["messages"], "msg": "invalid", "input": "my api key"}]});
        assert!(fails_input(422, &body.to_string()));
    }

    #[test]
    fn message_is_extracted_from_each_error_shape() {
        for body in [r#"{"error":{"message":"no"}}"#, r#"[{"error":{"message":"no"}}]"#, r#"{"error":"no"}"#, "no\n"] {
            assert_eq!(ProviderError::from_response(400, body, None).reason, "status 400: no");
        }
    }

    #[test]
    fn upstream_cause_is_shown_and_classified() {
        let raw = json!({"error": {"message": "prompt is too long"}}).to_string();
        let error = json!({"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}});
        let expected =
            ProviderError::new(ErrorKind::TooLong, "status 400: Provider returned error: prompt is too long");
        assert_eq!(ProviderError::from_stream_error(&error), expected);
    }
}
