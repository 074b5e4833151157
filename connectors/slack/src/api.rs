//! Web API requests and error responses. Slack reports errors with status 200 and `"ok": false`.

use std::time::Duration;

use chanbox_guest::{
    Error, Result,
    http::{self, Request, Response},
    log,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// The delay for a rate limit error without `Retry-After`. Slack allows one message per second in a conversation.
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    ok: Option<bool>,
    error: String,
    /// The missing OAuth scope.
    needed: String,
}

pub fn build_request(method: &str) -> Request {
    http::post(format!("https://slack.com/api/{method}"))
}

/// Sends a request that has no user-visible effect.
pub fn send_read_request<T: DeserializeOwned>(request: Request) -> Result<T> {
    let response = request.send()?;
    ResponseStatus::check_response(&response, false)?;
    response.json()
}

/// Like [`send_read_request`], but returns `None` if the app lacks a scope or has no access to the conversation.
pub fn read_if_accessible<T: DeserializeOwned>(request: Request) -> Result<Option<T>> {
    let response = request.send()?;
    let ResponseStatus { error, needed, .. } = response.json().unwrap_or_default();
    match &*error {
        "missing_scope" => log::info(&format!("a catch-up request was skipped: the app lacks the scope {needed}")),
        "not_in_channel" | "channel_not_found" | "thread_not_found" => {}
        _ => return ResponseStatus::check_response(&response, false).and_then(|()| response.json()).map(Some),
    }
    Ok(None)
}

/// Sends a request that has a user-visible effect.
pub fn send_effect_request<T: DeserializeOwned>(method: &str, arguments: &Value) -> Result<T> {
    let response = build_request(method).body("application/json; charset=utf-8", arguments.to_string()).send()?;
    ResponseStatus::check_response(&response, true)?;
    response.receipt()
}

impl ResponseStatus {
    fn check_response(response: &Response, is_effect: bool) -> Result<()> {
        let Self { ok, error, needed } = response.json().unwrap_or_default();
        if ok == Some(true) {
            return Ok(());
        }
        let summary =
            format!("Slack returned {}", if error.is_empty() { response.status.to_string() } else { error.clone() });
        Err(match &*error {
            "invalid_auth"
            | "not_authed"
            | "account_inactive"
            | "token_expired"
            | "token_revoked"
            | "not_allowed_token_type" => {
                Error::fatal(format!("{summary}; check `bot_token` (xoxb-...) and `app_token` (xapp-...)"))
            }
            // A fatal error would park the channel, although its other calls work.
            "missing_scope" => Error::failed(format!("{summary}; add the scope {needed} to the app and reinstall it")),
            "not_in_channel" | "channel_not_found" => {
                Error::failed(format!("{summary}; check the conversation's id, and that the bot was invited"))
            }
            "ratelimited" | "rate_limited" => {
                Error::failed(summary).with_retry_after(response.retry_after().unwrap_or(DEFAULT_RETRY_DELAY))
            }
            "fatal_error" | "internal_error" if is_effect => {
                Error::outcome_unknown(format!("{summary}; the request may have been applied"))
            }
            _ => Error::failed(summary).with_retry_after(response.retry_after()),
        })
    }
}
