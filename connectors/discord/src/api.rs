//! REST API requests and error responses.

use std::time::Duration;

use chanbox_guest::{
    Error, Result,
    http::{Request, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::event::Application;

/// Discord rejects requests whose `User-Agent` has any other format.
const USER_AGENT: &str = concat!("DiscordBot (chanbox, ", env!("CARGO_PKG_VERSION"), ")");
pub const INVALID_TOKEN_HINT: &str = "check the bot's token, or reset it in the Developer Portal";
/// A longer delay could exceed the send timeout, whereas a 429 error still reports the delivered parts.
const MAX_RATE_LIMIT_DELAY: Duration = Duration::from_secs(5);
/// The gateway is not read during a request, and an interaction must be acknowledged within 3 s.
pub const LISTENER_REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiErrorBody {
    message: String,
    /// Validation errors, by field.
    errors: Option<Value>,
    /// The retry delay in seconds, with more precision than the `Retry-After` header.
    retry_after: Option<f64>,
}

pub fn build_request(method: &str, path: &str) -> Request {
    Request::new(method, format!("https://discord.com/api/v10{path}")).header("user-agent", USER_AGENT)
}

pub fn build_channel_request(method: &str, channel: &str, path: &str) -> Result<Request> {
    Ok(build_request(method, &format!("/channels/{}{path}", validate_id("the destination", channel)?)))
}

pub fn validate_id<'a>(parameter_name: &str, text: &'a str) -> Result<&'a str> {
    let invalid_id = |_| Error::failed(format!("{parameter_name} must be a numeric Discord id, not {text:?}"));
    text.parse::<u64>().map(|_| text).map_err(invalid_id)
}

/// Sends `request`, and converts a non-2xx response to an error.
pub fn send_request(request: Request) -> Result<Response> {
    check_response(request.send()?)
}

/// Reads `path` for the listener. Returns the default value if the resource is deleted or the bot may not read it.
pub fn read_if_accessible<T: DeserializeOwned + Default>(path: &str) -> Result<T> {
    let response = build_request("GET", path).timeout(LISTENER_REQUEST_TIMEOUT).send()?;
    if matches!(response.status, 403 | 404) { Ok(T::default()) } else { check_response(response)?.json() }
}

pub fn fetch_application() -> Result<Application> {
    send_request(build_request("GET", "/applications/@me").timeout(LISTENER_REQUEST_TIMEOUT))?.json()
}

fn check_response(response: Response) -> Result<Response> {
    if response.is_success() {
        return Ok(response);
    }
    let ApiErrorBody { message, errors, retry_after } = response.json().unwrap_or_default();
    let detail = errors.map(|errors| errors.to_string()).unwrap_or_default();
    let summary = format!("Discord returned HTTP {} {message} {detail}", response.status);
    let summary = summary.trim_end();
    let error = response.error(match response.status {
        401 => format!("{summary}; {INVALID_TOKEN_HINT}"),
        403 => format!("{summary}; check the bot's permissions in that channel"),
        _ => summary.to_owned(),
    });
    let delay = retry_after.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or(error.retry_after);
    Err(error.with_retry_after(delay))
}

/// Returns the delay after which the next request in the same rate limit bucket is accepted.
pub fn get_rate_limit_delay(response: &Response) -> Duration {
    let seconds = response.header("x-ratelimit-reset-after").and_then(|seconds| seconds.parse().ok());
    let is_exhausted = response.header("x-ratelimit-remaining") == Some("0");
    let delay = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match delay {
        Some(delay) if is_exhausted && delay <= MAX_RATE_LIMIT_DELAY => delay,
        _ => Duration::ZERO,
    }
}
