//! The loopback server behind every fake platform. It records requests and WebSocket frames, and injects faults.

mod server;

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use axum::{body::Bytes, http::HeaderMap};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinHandle,
};

use crate::wait::with_timeout;

/// A platform's state and protocol logic, without I/O.
pub trait Platform: Send + Sync + 'static {
    /// Creates the state of a platform that is served at `origin`.
    fn new(origin: &str) -> Self;

    /// Returns the name under which `call` is recorded and matched to queued responses.
    fn get_call_name(&self, call: &Call) -> String;

    /// Applies the immediate effects of a request that has no queued response, and returns its long-poll timeout.
    fn begin_request(&mut self, _call: &Call) -> Duration {
        Duration::MAX
    }

    /// Returns false while a long poll must keep waiting.
    fn is_ready(&self, _call: &Call) -> bool {
        true
    }

    /// Responds to a request that has no queued response.
    fn handle_request(&mut self, call: &Call) -> FakeResponse;

    /// Handles a new WebSocket. The handshake is recorded as `socket`.
    fn handle_connect(&mut self, _handshake: &Call, socket: SocketHandle) {
        socket.close(1008);
    }

    /// Handles a frame, which is recorded as `frame`. A disconnect is recorded as `closed`, with its `code`.
    fn handle_frame(&mut self, _frame: &Value, _socket: &SocketHandle) {}
}

/// A running fake of platform `P`. Dropping it stops the server, and prints the last calls if the test is failing.
pub struct FakeServer<P> {
    origin: String,
    state: SharedState<P>,
    task: JoinHandle<()>,
}

type SharedState<P> = Arc<watch::Sender<ServerState<P>>>;

struct ServerState<P> {
    platform: P,
    calls: Vec<Call>,
    queued_responses: HashMap<String, VecDeque<FakeResponse>>,
    paused_names: HashSet<String>,
}

/// A recorded HTTP request or WebSocket event.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// The result of [`Platform::get_call_name`].
    pub name: String,
    /// The HTTP method.
    pub method: String,
    /// The percent-encoded path, without the query.
    pub path: String,
    /// The request headers.
    pub headers: HeaderMap,
    /// The query parameters and body fields, or a frame. Query and form values are strings, except that JSON objects
    /// and arrays are parsed. A multipart file field holds the filename.
    pub fields: Value,
    /// The name of the file field in a multipart body.
    pub file_field: Option<String>,
    /// The body, or the content of the file in a multipart body.
    pub bytes: Bytes,
}

/// The server's reaction to a request, after recording it.
#[derive(Clone, Debug)]
pub enum FakeResponse {
    /// Delegates to [`Platform::handle_request`].
    Normal,
    /// Responds with this status, headers and body.
    Raw(u16, Vec<(&'static str, String)>, Bytes),
    /// Drops the connection.
    Reset,
    /// Never responds.
    Hang,
}

/// The server's end of a WebSocket. Commands are ignored once the socket has closed.
#[derive(Clone, Debug)]
pub struct SocketHandle(mpsc::UnboundedSender<SocketCommand>);

#[derive(Debug)]
enum SocketCommand {
    SendText(String),
    Close(u16),
    Abort,
    SetPaused(bool),
}

impl<P: Platform> FakeServer<P> {
    /// Starts on a free loopback port.
    pub async fn start() -> Self {
        Self::bind(None).await
    }

    /// Like [`start`](Self::start), but the URLs in responses use `public_origin`, for use behind a proxy.
    pub async fn start_with_public_origin(public_origin: &str) -> Self {
        Self::bind(Some(public_origin)).await
    }

    async fn bind(public_origin: Option<&str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let platform = P::new(public_origin.unwrap_or(&origin));
        let state =
            ServerState { platform, calls: Vec::new(), queued_responses: HashMap::new(), paused_names: HashSet::new() };
        let state = Arc::new(watch::Sender::new(state));
        let router = server::build_router(state.clone());
        let task = tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
        Self { origin, state, task }
    }

    /// The server's origin, for a channel's `origins` overrides.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Reads or modifies the platform's state.
    pub fn with_state<T>(&self, access: impl FnOnce(&mut P) -> T) -> T {
        modify_state(&self.state, |state| access(&mut state.platform))
    }

    /// Queues `responses` for the next requests named `name`.
    pub fn queue_responses(&self, name: &str, responses: impl IntoIterator<Item = FakeResponse>) {
        self.state.send_modify(|state| state.queued_responses.entry(name.into()).or_default().extend(responses));
    }

    /// Discards the remaining queued responses for `name`.
    pub fn clear_responses(&self, name: &str) {
        modify_state(&self.state, |state| state.queued_responses.remove(name));
    }

    /// Delays the responses to requests named `name` until [`resume_responses`](Self::resume_responses).
    pub fn pause_responses(&self, name: &str) {
        modify_state(&self.state, |state| state.paused_names.insert(name.into()));
    }

    /// Responds to the paused requests named `name`, and to later ones.
    pub fn resume_responses(&self, name: &str) {
        modify_state(&self.state, |state| state.paused_names.remove(name));
    }

    /// Returns the recorded calls named `name`, including rejected ones.
    pub fn get_calls(&self, name: &str) -> Vec<Call> {
        self.state.borrow().calls.iter().filter(|call| call.name == name).cloned().collect()
    }

    /// Returns the recorded calls whose name starts with `prefix`, including rejected ones.
    pub fn get_calls_with_prefix(&self, prefix: &str) -> Vec<Call> {
        self.state.borrow().calls.iter().filter(|call| call.name.starts_with(prefix)).cloned().collect()
    }

    /// Waits for at least `count` calls named `name`, and returns them all.
    pub async fn wait_for_calls(&self, name: &str, count: usize) -> Vec<Call> {
        let has_enough = |state: &ServerState<P>| state.calls.iter().filter(|call| call.name == name).count() >= count;
        self.wait_for_server_state(&format!("{count} calls of {name}"), has_enough).await;
        self.get_calls(name)
    }

    /// Waits until the platform's state satisfies `condition`.
    pub async fn wait_for_state(&self, description: &str, condition: impl Fn(&P) -> bool) {
        self.wait_for_server_state(description, |state| condition(&state.platform)).await;
    }

    async fn wait_for_server_state(&self, description: &str, condition: impl FnMut(&ServerState<P>) -> bool) {
        with_timeout(description, self.state.subscribe().wait_for(condition)).await.unwrap();
    }
}

impl<P> Drop for FakeServer<P> {
    fn drop(&mut self) {
        self.task.abort();
        if std::thread::panicking() {
            eprintln!("last calls to {}, newest first:", self.origin);
            for call in self.state.borrow().calls.iter().rev().take(8) {
                eprintln!("  {} {:.500}", call.name, call.fields.to_string());
            }
        }
    }
}

impl Call {
    /// Returns a string field, or an empty string if there is none.
    pub fn get_text(&self, field: &str) -> &str {
        self.fields[field].as_str().unwrap_or_default()
    }

    /// Returns a field that is an integer, or a string that parses as one.
    pub fn get_integer(&self, field: &str) -> Option<i64> {
        self.fields[field].as_i64().or_else(|| self.get_text(field).parse().ok())
    }

    /// Returns a header's value, or an empty string if there is none.
    pub fn get_header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Returns the name of the file in a multipart body. Panics if there is no file.
    pub fn get_filename(&self) -> &str {
        self.get_text(self.file_field.as_ref().expect("the request has no file"))
    }
}

impl FakeResponse {
    /// Creates a response with a JSON body.
    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    /// Creates a response with a body of any media type.
    pub fn new(status: u16, media_type: &str, body: impl Into<Bytes>) -> Self {
        Self::Raw(status, vec![("content-type", media_type.into())], body.into())
    }

    /// Creates a 302 response.
    pub fn redirect(location: impl Into<String>) -> Self {
        Self::Raw(302, vec![("location", location.into())], Bytes::new())
    }

    /// Adds a header.
    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        if let Self::Raw(_, headers, _) = &mut self {
            headers.push((name, value.into()));
        }
        self
    }
}

impl SocketHandle {
    /// Sends a text frame.
    pub fn send(&self, frame: impl ToString) {
        self.send_command(SocketCommand::SendText(frame.to_string()));
    }

    /// Sends a close frame with `code`.
    pub fn close(&self, code: u16) {
        self.send_command(SocketCommand::Close(code));
    }

    /// Drops the connection without a close frame.
    pub fn abort(&self) {
        self.send_command(SocketCommand::Abort);
    }

    /// Pauses or resumes reading. A paused socket does not respond to pings either.
    pub fn set_paused(&self, is_paused: bool) {
        self.send_command(SocketCommand::SetPaused(is_paused));
    }

    fn send_command(&self, command: SocketCommand) {
        let _ = self.0.send(command);
    }
}

/// Merges the top-level fields of `patch` into `base`. A null value removes the field.
pub fn merge_json(mut base: Value, patch: Value) -> Value {
    for (name, value) in patch.as_object().unwrap() {
        if value.is_null() {
            base.as_object_mut().unwrap().remove(name);
        } else {
            base[name] = value.clone();
        }
    }
    base
}

fn modify_state<P, T>(state: &SharedState<P>, modify: impl FnOnce(&mut ServerState<P>) -> T) -> T {
    let mut result = None;
    state.send_modify(|state| result = Some(modify(state)));
    result.unwrap()
}
