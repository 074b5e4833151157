//! A client for the API of a running `chanbox serve`.

use axum::{
    body::{Body, to_bytes},
    http::{Request, Response, header},
};
use futures_util::StreamExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::Value;

use crate::{
    host::{Host, HostProcess},
    wait::{wait_until, with_timeout},
};

const ADDRESS_LOG_PREFIX: &str = "the API is at ";

/// The API's base URL and bearer token.
#[derive(Clone)]
pub struct ApiClient {
    /// Such as `http://127.0.0.1:8765/api`.
    pub base_url: String,
    /// The bearer token.
    pub token: String,
}

/// An open event stream.
pub struct EventStream {
    body: axum::body::BodyDataStream,
    buffer: Vec<u8>,
}

impl ApiClient {
    /// Spawns `chanbox serve` on a free port, and waits until it logs its address.
    pub async fn start_server(host: &Host) -> (HostProcess, Self) {
        let log_offset = if host.path("log").exists() { host.read_file("log").len() } else { 0 };
        let process = host.spawn(&["serve", "--port", "0"]);
        let find_base_url = || {
            Some(host.read_file("log")[log_offset..].split_once(ADDRESS_LOG_PREFIX)?.1.split_once(',')?.0.to_owned())
        };
        wait_until("the API's address", async || find_base_url().is_some()).await;
        let token = host.read_file("chanbox.db.token").trim().to_owned();
        (process, Self { base_url: find_base_url().unwrap(), token })
    }

    /// Sends a request with only the given `headers`. `request_line` is a method and a path relative to the base URL,
    /// such as `GET /status`.
    pub async fn send_raw(
        &self,
        request_line: &str,
        headers: &[(&str, &str)],
        body: impl Into<Body>,
    ) -> Response<Body> {
        let (method, path) = request_line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base_url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = Client::builder(TokioExecutor::new()).build_http().request(request.body(body.into()).unwrap());
        with_timeout(&format!("a response to {request_line}"), response).await.unwrap().map(Body::new)
    }

    /// Sends `body` as JSON with the token, and returns the status and the response body.
    pub async fn send_json(&self, request_line: &str, body: String) -> (u16, Value) {
        let headers = [(header::AUTHORIZATION.as_str(), &*self.authorization()), ("content-type", "application/json")];
        read_json_response(self.send_raw(request_line, &headers, body).await).await
    }

    /// Sends a request, asserts a 2xx status, and returns the response body. A null `body` is omitted.
    pub async fn request_ok(&self, request_line: &str, body: Value) -> Value {
        let (status, response) = self.send_json(request_line, serialize_body(&body)).await;
        assert!((200..300).contains(&status), "{request_line}: {status} {response}");
        response
    }

    /// Sends a GET request for `path`, which must succeed.
    pub async fn get(&self, path: &str) -> Value {
        self.request_ok(&format!("GET {path}"), Value::Null).await
    }

    /// Sends a request, and asserts that it fails with `status` and an error that contains `message`.
    pub async fn assert_error(&self, request_line: &str, body: Value, status: u16, message: &str) {
        let (actual_status, response) = self.send_json(request_line, serialize_body(&body)).await;
        let has_message = response["error"].as_str().is_some_and(|error| error.contains(message));
        assert!(actual_status == status && has_message, "{request_line} {body}: {actual_status} {response}");
    }

    /// Opens the event stream. It receives every event published after this returns.
    pub async fn open_event_stream(&self, query: &str) -> EventStream {
        let response =
            self.send_raw(&format!("GET /events{query}"), &[("authorization", &self.authorization())], ()).await;
        assert_eq!(response.headers()[header::CONTENT_TYPE], "text/event-stream");
        EventStream { body: response.into_body().into_data_stream(), buffer: Vec::new() }
    }

    /// The value of the `Authorization` header.
    pub fn authorization(&self) -> String {
        format!("Bearer {}", self.token)
    }
}

/// Returns the status and the JSON body, which is null if the body is empty.
pub async fn read_json_response(response: Response<Body>) -> (u16, Value) {
    let status = response.status().as_u16();
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (status, if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() })
}

fn serialize_body(body: &Value) -> String {
    if body.is_null() { String::new() } else { body.to_string() }
}

impl EventStream {
    /// Returns the events up to and including the next one of `event_type`.
    pub async fn read_until(&mut self, event_type: &str) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        let read_events = async {
            while events.last().is_none_or(|event| event["type"] != event_type) {
                let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') else {
                    self.buffer.extend(self.body.next().await.expect("the stream ended").unwrap());
                    continue;
                };
                let line: Vec<u8> = self.buffer.drain(..=end).collect();
                events.extend(line.strip_prefix(b"data: ").map(|json| serde_json::from_slice::<Value>(json).unwrap()));
            }
        };
        with_timeout(&format!("a `{event_type}` event"), read_events).await;
        events
    }
}
