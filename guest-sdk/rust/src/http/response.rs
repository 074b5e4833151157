use std::{borrow::Cow, time::Duration};

use serde::Deserialize;

use super::find_header;
use crate::{Context, Error, ErrorKind, Header, Result};

/// A complete response. The body of a download is a [`File`](crate::File).
#[derive(Clone, Debug)]
pub struct Response<Body = Vec<u8>> {
    /// The status code.
    pub status: u16,
    /// The headers, with lowercase names.
    pub headers: Vec<Header>,
    /// The body.
    pub body: Body,
}

impl<Body> Response<Body> {
    /// Returns true if the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Returns the value of the first header called `name`, ignoring case.
    pub fn header(&self, name: &str) -> Option<&str> {
        find_header(&self.headers, name)
    }

    /// Returns the `Location` header of a 3xx response.
    pub fn redirect(&self) -> Option<&str> {
        if (300..400).contains(&self.status) { self.header("location") } else { None }
    }

    /// Returns the `Retry-After` header, if it is a number of seconds.
    pub fn retry_after(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.header("retry-after")?.trim().parse().ok()?).ok()
    }

    /// Creates an error for this response: fatal for status 401, and with the delay from `Retry-After`.
    pub fn error(&self, message: impl Into<String>) -> Error {
        let kind = if self.status == 401 { ErrorKind::Fatal } else { ErrorKind::Failed };
        Error::new(kind, message).with_retry_after(self.retry_after())
    }

    /// Converts a non-2xx response to an [`error`](Self::error).
    pub fn error_for_status(self) -> Result<Self> {
        if self.is_success() { Ok(self) } else { Err(self.error(format!("the service returned HTTP {}", self.status))) }
    }
}

impl Response {
    /// Decodes the body as UTF-8, replacing invalid sequences.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// Deserializes the body as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let parse_body = || Ok::<T, Error>(serde_json::from_str(str::from_utf8(&self.body)?)?);
        parse_body().context("cannot parse the response body")
    }

    /// Like [`json`](Self::json), for the response to an effect request: a parse failure makes the outcome unknown.
    pub fn receipt<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        self.json().map_err(|error| Error::outcome_unknown(error.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_response(status: u16, retry_after: &str) -> Response {
        let headers = vec![Header { name: "retry-after".into(), value: retry_after.into() }];
        Response { status, headers, body: b"<html>".to_vec() }
    }

    #[test]
    fn retry_after_accepts_integer_and_fractional_seconds() {
        let parse_delay = |value| build_response(429, value).error_for_status().unwrap_err().retry_after;
        assert_eq!(parse_delay("3"), Some(Duration::from_secs(3)));
        assert_eq!(parse_delay("0.25"), Some(Duration::from_millis(250)));
        assert_eq!(["-1", "NaN", "1e99", "soon"].map(parse_delay), [None; 4]);
    }

    #[test]
    fn only_status_401_is_fatal() {
        let kinds = [401, 403, 503].map(|status| build_response(status, "").error("no").kind);
        assert_eq!(kinds, [ErrorKind::Fatal, ErrorKind::Failed, ErrorKind::Failed]);
    }

    #[test]
    fn unparsable_receipt_is_outcome_unknown() {
        assert_eq!(build_response(200, "").receipt::<u32>().unwrap_err().kind, ErrorKind::OutcomeUnknown);
    }
}
