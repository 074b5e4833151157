//! Client-server API requests and error responses.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, SystemTime},
};

use chanbox_guest::{
    Error, Result,
    http::{self, Request, Response},
};
use serde::Deserialize;
use serde_json::Value;

use crate::Matrix;

impl Matrix {
    pub fn build_url(&self, api: &str, segments: &[&str]) -> String {
        let path: String = segments.iter().map(|segment| format!("/{}", http::segment(segment))).collect();
        format!("{}/_matrix/{api}{path}", self.homeserver.trim_end_matches('/'))
    }

    pub fn build_request(&self, method: &str, segments: &[&str]) -> Request {
        Request::new(method, self.build_url("client/v3", segments))
    }

    /// Sends an event to `room`, and returns its id.
    pub fn put_event(&self, room: &str, endpoint: [&str; 2], transaction_id: &str, content: &Value) -> Result<String> {
        #[derive(Deserialize)]
        struct SendResponse {
            event_id: String,
        }
        let request =
            self.build_request("PUT", &["rooms", validate_room_id(room)?, endpoint[0], endpoint[1], transaction_id]);
        Ok(check_response(request.json(content).send()?)?.receipt::<SendResponse>()?.event_id)
    }
}

pub fn validate_room_id(destination: &str) -> Result<&str> {
    let invalid_id =
        || Error::failed(format!("the destination must be a room's id, which starts with `!`, not {destination:?}"));
    destination.starts_with('!').then_some(destination).ok_or_else(invalid_id)
}

/// Returns true if `id`, which another user supplied, starts with `sigil` and is a path segment that the egress gate
/// allows.
pub fn is_safe_id(id: &str, sigil: char) -> bool {
    const MAX_ID_BYTES: usize = 255;
    let is_safe_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"+-_.:=".contains(&byte);
    id.len() <= MAX_ID_BYTES && id.strip_prefix(sigil).is_some_and(|rest| rest.bytes().all(is_safe_byte))
}

/// Generates an id that is unique across calls and restarts. The server deduplicates requests by transaction id.
pub fn generate_transaction_id() -> Result<String> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros();
    Ok(format!("{now:x}-{:x}", RandomState::new().hash_one(now)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiErrorBody {
    errcode: String,
    error: String,
    /// The retry delay from servers that predate `Retry-After`.
    retry_after_ms: Option<u64>,
}

/// Converts a non-2xx `response` to an error.
pub fn check_response(response: Response) -> Result<Response> {
    if response.is_success() {
        return Ok(response);
    }
    let ApiErrorBody { errcode, error, retry_after_ms } = response.json().unwrap_or_default();
    let summary = format!("the homeserver returned HTTP {} {errcode} {error}", response.status);
    let summary = summary.trim_end();
    Err(match (response.status, &*errcode) {
        // A 401 from a proxy or for a locked account can be transient, so only these codes are fatal.
        (401, "M_UNKNOWN_TOKEN" | "M_MISSING_TOKEN") => {
            Error::fatal(format!("{summary}; log the bot in again, and set `token` to the new access token"))
        }
        (300..=399 | 404, "") => {
            Error::failed(format!("{summary}; check that `homeserver` is the base URL of the client API"))
        }
        _ => Error::failed(summary)
            .with_retry_after(response.retry_after().or(retry_after_ms.map(Duration::from_millis))),
    })
}

/// Returns true if `response` is a Matrix error with one of `statuses`, so that a retry would fail too.
pub fn is_permanent_error(response: &Response, statuses: &[u16]) -> bool {
    statuses.contains(&response.status) && response.json().is_ok_and(|body: ApiErrorBody| !body.errcode.is_empty())
}

/// The statuses for a resource that does not exist or that the bot cannot access.
pub const UNAVAILABLE_STATUSES: &[u16] = &[400, 403, 404];
