//! A connector's request, parsed for matching.

use std::fmt;

use axum::{
    body::{Body, Bytes},
    extract::{FromRequest, Multipart},
    http::{header::CONTENT_TYPE, request::Parts},
};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

/// The pseudo-method of a WebSocket handshake, as in a manifest's rules.
pub const WEBSOCKET_METHOD: &str = "WEBSOCKET";

pub struct Request {
    pub method: String,
    /// Percent-decoded.
    pub path: String,
    pub query: Value,
    pub headers: Value,
    pub body_text: String,
    /// The fields of a JSON, form or multipart body.
    pub body_fields: Value,
}

impl Request {
    pub async fn parse(head: Parts, body: Bytes, is_websocket: bool) -> Self {
        let headers = head.headers.iter().map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_ref())));
        Self {
            method: if is_websocket { WEBSOCKET_METHOD.into() } else { head.method.to_string() },
            path: percent_decode_str(head.uri.path()).decode_utf8_lossy().into(),
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect(),
            headers: headers.collect(),
            body_text: String::from_utf8_lossy(&body).into(),
            body_fields: parse_body_fields(head, body).await.unwrap_or_default(),
        }
    }

    pub fn route(&self) -> String {
        format!("{} {}", self.method, self.path)
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.route())?;
        for (index, (name, value)) in self.query.as_object().into_iter().flatten().enumerate() {
            write!(f, "{}{name}={}", if index == 0 { '?' } else { '&' }, value.as_str().unwrap_or_default())?;
        }
        if self.body_fields.is_null() { write!(f, " {}", self.body_text) } else { write!(f, " {}", self.body_fields) }
    }
}

async fn parse_body_fields(head: Parts, body: Bytes) -> Option<Value> {
    let media_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if media_type.starts_with("application/x-www-form-urlencoded") {
        return Some(form_urlencoded::parse(&body).collect());
    }
    if !media_type.starts_with("multipart/") {
        return serde_json::from_slice(&body).ok();
    }
    let request = axum::extract::Request::from_parts(head, Body::from(body));
    let mut parts = Multipart::from_request(request, &()).await.ok()?;
    let mut fields = json!({});
    while let Some(part) = parts.next_field().await.ok()? {
        let name = part.name()?.to_owned();
        let filename = part.file_name().map(str::to_owned);
        let media_type = part.content_type().map(str::to_owned);
        let content = part.text().await.ok()?;
        fields[name] = match filename {
            Some(filename) => json!({ "filename": filename, "media_type": media_type, "content": content }),
            None => content.into(),
        };
    }
    Some(fields)
}
