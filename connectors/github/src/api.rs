//! REST API requests and error responses.

use std::time::{Duration, UNIX_EPOCH};

use chanbox_guest::{
    Connection, Error, Result, host,
    http::{Request, Response},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::payload::User;

const API_VERSION: &str = "2026-03-10";
/// The version for an Enterprise Server that predates `API_VERSION`, and rejects it with status 400.
const ENTERPRISE_API_VERSION: &str = "2022-11-28";

/// The `chanbox status` condition for an invalid token. Webhooks still arrive after the token expires.
const TOKEN_CONDITION: &str = "token";

/// The delay that GitHub's documentation specifies for a rate limit response without one.
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiErrorBody {
    message: String,
    /// Each element is an object or a string.
    errors: Vec<Value>,
}

/// Identifies the token's account, and selects the API version.
pub fn open_connection() -> Result<Connection> {
    let fetch_user = |version| build_versioned_request("GET", "/user", version).send();
    let mut response = fetch_user(API_VERSION)?;
    let mut metadata = String::new();
    if response.status == 400 {
        response = fetch_user(ENTERPRISE_API_VERSION)?;
        metadata = json!({ "api_version": ENTERPRISE_API_VERSION }).to_string();
    }
    let bot: User = check_response(response)?.json()?;
    Ok(Connection { metadata, ..Connection::new(bot.id.to_string()).with_state(bot.login) })
}

pub fn build_request(method: &str, path: &str) -> Request {
    let metadata = host::connection().map(|connection| connection.metadata).unwrap_or_default();
    let metadata: Value = serde_json::from_str(&metadata).unwrap_or_default();
    build_versioned_request(method, path, metadata["api_version"].as_str().unwrap_or(API_VERSION))
}

fn build_versioned_request(method: &str, path: &str, version: &str) -> Request {
    Request::new(method, format!("https://api.github.com{path}"))
        .header("accept", "application/vnd.github+json")
        .header("x-github-api-version", version)
}

/// Sends `request`, and converts a non-2xx response to an error.
pub fn send_request(request: Request) -> Result<Response> {
    check_response(request.send()?)
}

pub fn check_response(response: Response) -> Result<Response> {
    if response.is_success() {
        host::clear_condition(TOKEN_CONDITION);
        return Ok(response);
    }
    let error = convert_error_response(&response);
    if response.status == 401 {
        host::set_condition(TOKEN_CONDITION, &error.message);
    }
    Err(error)
}

fn convert_error_response(response: &Response) -> Error {
    let ApiErrorBody { message, errors } = response.json().unwrap_or_default();
    let details = errors.iter().filter_map(|error| error.get("message").unwrap_or(error).as_str());
    let summary = format!("GitHub returned HTTP {} {message}", response.status);
    let summary = details.fold(summary.trim_end().to_owned(), |summary, detail| format!("{summary}: {detail}"));
    if let Some(delay) = get_rate_limit_delay(response, &message) {
        return Error::failed(summary).with_retry_after(delay);
    }
    let hint = match response.status {
        300..=399 => "; the repository or issue has moved, so use its new name",
        401 => "; the token is invalid, revoked or expired, so create a new one",
        // GitHub returns 404 for a resource that the token cannot access.
        403 | 404 => {
            "; check that the resource exists, and that the token has write access to issues and pull requests"
        }
        _ => "",
    };
    response.error(summary + hint)
}

/// Returns the retry delay if `response` is a rate limit. A 403 can also mean a missing permission.
fn get_rate_limit_delay(response: &Response, message: &str) -> Option<Duration> {
    if !matches!(response.status, 403 | 429) {
        return None;
    }
    let get_reset_delay = || {
        if response.header("x-ratelimit-remaining") != Some("0") {
            return None;
        }
        let reset_at: u64 = response.header("x-ratelimit-reset")?.parse().ok()?;
        let now = UNIX_EPOCH.elapsed().ok()?.as_secs();
        Some(Duration::from_secs(reset_at.saturating_sub(now).max(1)))
    };
    let is_rate_limited = response.status == 429 || message.contains("rate limit");
    response.retry_after().or_else(get_reset_delay).or(is_rate_limited.then_some(DEFAULT_RETRY_DELAY))
}
