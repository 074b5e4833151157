//! Bot API requests and error responses.

use std::time::Duration;

use chanbox_guest::{
    Error, Result,
    http::{self, Request, Response},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::Telegram;

pub const ORIGIN: &str = "https://api.telegram.org";

impl Telegram {
    pub fn build_url(&self, method: &str) -> String {
        [ORIGIN, "/bot", &self.token, "/", method].concat()
    }

    pub fn build_request(&self, method: &str) -> Request {
        http::post(self.build_url(method))
    }
}

#[derive(Deserialize)]
struct SuccessBody<T> {
    result: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiErrorBody {
    ok: Option<bool>,
    description: String,
    parameters: ResponseParameters,
}

#[derive(Default, Deserialize)]
struct ResponseParameters {
    retry_after: Option<u64>,
    migrate_to_chat_id: Option<i64>,
}

/// Parses the result of a read-only request.
pub fn parse_result<'a, T: Deserialize<'a>>(response: &'a Response) -> Result<T> {
    parse_response(response, Response::json)
}

/// Sends a request that has a user-visible effect, and returns its result.
pub fn send_effect_request<T: DeserializeOwned>(request: Request) -> Result<T> {
    parse_response(&request.send()?, Response::receipt)
}

fn parse_response<'a, T>(response: &'a Response, parse_body: fn(&'a Response) -> Result<SuccessBody<T>>) -> Result<T> {
    let parse_error = match response.is_success().then(|| parse_body(response)) {
        Some(Ok(success)) => return Ok(success.result),
        Some(Err(error)) => Some(error),
        None => None,
    };
    let error_body: ApiErrorBody = response.json().unwrap_or_default();
    match parse_error {
        Some(error) if error_body.ok != Some(false) => Err(error),
        _ => Err(error_body.to_error(response)),
    }
}

impl ApiErrorBody {
    fn to_error(&self, response: &Response) -> Error {
        let summary = format!("Telegram returned HTTP {} {}", response.status, self.description);
        let summary = summary.trim_end();
        match (response.status, self.parameters.migrate_to_chat_id) {
            (_, Some(id)) => Error::failed(format!("{summary}; the chat was migrated, so use the destination {id}")),
            // Telegram returns 404 for a malformed token. Checking `ok` excludes a proxy's error page.
            (401 | 404, _) if self.ok == Some(false) => {
                Error::fatal(format!("{summary}; check the bot's token, or get a new one from @BotFather"))
            }
            (409, _) if self.description.contains("webhook is active") => {
                Error::fatal(format!("{summary}; remove the bot's webhook, or use another bot"))
            }
            (409, _) => Error::failed(format!("{summary}; stop the other program that uses this bot's token")),
            _ => {
                let delay = self.parameters.retry_after.map(Duration::from_secs);
                Error::failed(summary).with_retry_after(delay.or_else(|| response.retry_after()))
            }
        }
    }
}
