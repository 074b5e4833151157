//! One entry of a step's `service` list.

use std::{collections::HashMap, fmt};

use axum::http::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    pattern::{Json, encode_body, find_body_mismatch, find_mismatch},
    request::{Request, WEBSOCKET_METHOD},
};

#[derive(Clone, Deserialize)]
#[serde(try_from = "RawEntry")]
pub struct ScriptEntry {
    pub event: WireEvent,
    /// The `anytime` key: the event may occur at any point of the step, any number of times.
    pub is_unordered: bool,
    /// The `ack` key: the event acknowledges messages, so the service will not redeliver them.
    pub is_ack: bool,
}

#[derive(Clone)]
pub enum WireEvent {
    /// An HTTP request or a WebSocket handshake.
    Request(Box<ExpectedRequest>, Box<MockResponse>),
    ClientFrame(Value),
    ServerFrame(Value),
    Close(u16),
}

#[derive(Clone)]
pub struct ExpectedRequest {
    method: String,
    target: String,
    path: Regex,
    query: Value,
    headers: Value,
    body: Option<Value>,
}

#[derive(Clone, Default)]
pub struct MockResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawEntry {
    request: Option<String>,
    socket: Option<String>,
    push: Option<Json>,
    frame: Option<Json>,
    close: Option<u16>,
    with: Option<Json>,
    with_headers: Option<HashMap<String, String>>,
    status: Option<u16>,
    reply: Option<Json>,
    reply_headers: Option<HashMap<String, String>>,
    #[serde(default)]
    anytime: bool,
    #[serde(default)]
    ack: bool,
}

impl TryFrom<RawEntry> for ScriptEntry {
    type Error = String;

    fn try_from(raw: RawEntry) -> Result<Self, String> {
        let has_response = raw.status.is_some() || raw.reply.is_some() || raw.reply_headers.is_some();
        if raw.request.is_none() && (has_response || raw.with.is_some() || raw.with_headers.is_some()) {
            return Err("`with`, `with_headers`, `status`, `reply` and `reply_headers` require `request`".into());
        }
        if (raw.anytime || raw.ack) && raw.request.is_none() && raw.frame.is_none() {
            return Err("`anytime` and `ack` require `request` or `frame`".into());
        }
        let event = match (raw.request, raw.socket, raw.push, raw.frame, raw.close) {
            (Some(request), None, None, None, None) => {
                let (method, target) = (request.trim().split_once(char::is_whitespace))
                    .filter(|(method, _)| method.parse::<Method>().is_ok())
                    .ok_or("`request` must be a method and a path, such as \"GET /events\"")?;
                let headers = raw.with_headers.into_iter().flatten().map(|(name, value)| (name.to_lowercase(), value));
                let expected = ExpectedRequest {
                    headers: headers.collect(),
                    body: raw.with.map(|body| body.0),
                    ..ExpectedRequest::new(&method.to_uppercase(), target.trim())?
                };
                let response = MockResponse {
                    status: (StatusCode::from_u16(raw.status.unwrap_or(200)).ok())
                        .filter(|status| (200..600).contains(&status.as_u16()))
                        .ok_or("`status` must be from 200 to 599")?,
                    headers: HeaderMap::try_from(&raw.reply_headers.unwrap_or_default())
                        .map_err(|error| format!("invalid `reply_headers`: {error}"))?,
                    body: raw.reply.map(|body| body.0),
                };
                WireEvent::Request(expected.into(), response.into())
            }
            (None, Some(target), None, None, None) => {
                WireEvent::Request(ExpectedRequest::new(WEBSOCKET_METHOD, &target)?.into(), Box::default())
            }
            (None, None, Some(frame), None, None) => WireEvent::ServerFrame(frame.0),
            (None, None, None, Some(frame), None) => WireEvent::ClientFrame(frame.0),
            (None, None, None, None, Some(code)) => WireEvent::Close(code),
            _ => {
                let keys = "`request`, `socket`, `push`, `frame` and `close`";
                return Err(format!("a `service` entry must have exactly one of {keys}"));
            }
        };
        Ok(Self { event, is_unordered: raw.anytime, is_ack: raw.ack })
    }
}

impl ScriptEntry {
    /// Returns true for a WebSocket handshake, frame or close.
    pub fn is_websocket(&self) -> bool {
        !matches!(&self.event, WireEvent::Request(expected, _) if expected.method != WEBSOCKET_METHOD)
    }
}

impl fmt::Display for ScriptEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.event {
            WireEvent::Request(expected, _) => write!(f, "{} {}", expected.method, expected.target),
            WireEvent::ClientFrame(frame) => write!(f, "frame {}", encode_body(frame)),
            WireEvent::ServerFrame(frame) => write!(f, "push {}", encode_body(frame)),
            WireEvent::Close(code) => write!(f, "close {code}"),
        }
    }
}

impl ExpectedRequest {
    fn new(method: &str, target: &str) -> Result<Self, String> {
        if !target.starts_with('/') {
            return Err(format!("`{target}` must be a path that starts with a slash, without the origin"));
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let literals: Vec<_> =
            path.split('*').map(|literal| regex::escape(&percent_decode_str(literal).decode_utf8_lossy())).collect();
        Ok(Self {
            method: method.to_owned(),
            target: target.to_owned(),
            path: Regex::new(&format!("^{}$", literals.join(".*"))).map_err(|error| error.to_string())?,
            query: form_urlencoded::parse(query.as_bytes()).collect(),
            headers: Value::Object(Default::default()),
            body: None,
        })
    }

    /// Describes the first mismatch in the route, query, headers or body of `request`.
    pub fn find_mismatch(&self, request: &Request) -> Option<String> {
        if self.method != request.method || !self.path.is_match(&request.path) {
            return Some(format!("received {}", request.route()));
        }
        if let Some(mismatch) = find_mismatch("", &self.query, &request.query) {
            return Some(format!("in its query, {mismatch}"));
        }
        if let Some(mismatch) = find_mismatch("", &self.headers, &request.headers) {
            return Some(format!("in its headers, {mismatch}"));
        }
        let mismatch = find_body_mismatch(self.body.as_ref()?, &request.body_text, &request.body_fields)?;
        Some(format!("in its body, {mismatch}"))
    }
}
