//! A blocking HTTP client. The host's egress gate allows only requests that match a rule in the manifest. Redirects are
//! not followed.

mod request;
mod response;

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use request::{Multipart, Request};
pub use response::Response;

use crate::{Entry, Error, Header, WebhookRequest, bindings::chanbox::connector::http::NetworkError};

/// Creates a `GET` request.
pub fn get(url: impl Into<String>) -> Request {
    Request::new("GET", url)
}

/// Creates a `POST` request.
pub fn post(url: impl Into<String>) -> Request {
    Request::new("POST", url)
}

/// Creates a `PUT` request.
pub fn put(url: impl Into<String>) -> Request {
    Request::new("PUT", url)
}

/// Creates a `PATCH` request.
pub fn patch(url: impl Into<String>) -> Request {
    Request::new("PATCH", url)
}

/// Creates a `DELETE` request.
pub fn delete(url: impl Into<String>) -> Request {
    Request::new("DELETE", url)
}

/// Percent-encodes a string for use as one path segment.
pub fn segment(text: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

impl WebhookRequest {
    /// Returns the value of the first header called `name`, ignoring case.
    pub fn header(&self, name: &str) -> Option<&str> {
        find_header(&self.headers, name)
    }

    /// Creates a reject entry for this request. The body is truncated to the length that the host retains.
    pub fn reject(&self, id: &str, reason: impl Display) -> Entry {
        const MAX_RAW_BYTES: usize = 16 << 10;
        Entry::reject(id, reason, String::from_utf8_lossy(&self.body[..self.body.len().min(MAX_RAW_BYTES)]))
    }
}

fn find_header<'a>(headers: &'a [Header], name: &str) -> Option<&'a str> {
    headers.iter().find(|header| header.name.eq_ignore_ascii_case(name)).map(|header| &*header.value)
}

pub(crate) fn convert_network_error(error: NetworkError) -> Error {
    Error::failed(error.message)
}
