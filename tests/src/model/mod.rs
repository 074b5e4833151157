//! A scripted model server on loopback. It implements Chat Completions, Responses and Messages under one base URL, and
//! rejects the requests that a strict provider would.

mod request;
mod stream;

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::pending,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
pub use chanbox::agent::Api;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use self::stream::Generation;
pub use self::{
    request::Request,
    stream::{CACHED_TOKENS, REASONING_TEXT, StopReason},
};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(50);

/// The response to one request.
#[derive(Clone, Debug)]
pub enum Step {
    /// Streams this text, and calls no tool.
    Text(String),
    /// Calls these tools, each with the text of its arguments.
    Calls(Vec<(String, String)>),
    /// Streams a `Text` or `Calls` step, and ends it with this reason.
    Stopped(StopReason, Box<Step>),
    /// Streams a `Text` or `Calls` step that reports this many input tokens.
    WithInputTokens(u64, Box<Step>),
    /// Streams only SSE comments for this long, and then the step.
    Delayed(Duration, Box<Step>),
    /// Fails with this status and message, and `Retry-After: 0`.
    Error(u16, String),
    /// Responds with this status, these headers and this body.
    Http(u16, Vec<(&'static str, String)>, String),
    /// Streams exactly these events, and then `[DONE]`.
    Chunks(Vec<Value>),
    /// Never responds.
    Hang,
}

impl Step {
    /// Calls one tool.
    pub fn call(name: &str, arguments: Value) -> Self {
        Self::Calls(vec![(name.into(), arguments.to_string())])
    }

    /// Answers an input with one `channel_send` of `re: TEXT` to its chat, a reminder to send with
    /// `NO_REPLY`, and anything else with `done`.
    pub fn build_default_reply(request: &Request) -> Self {
        if request.input().is_some_and(|input| input.starts_with("[Your text was not delivered")) {
            return Self::Text("NO_REPLY".into());
        }
        let build_reply = || {
            let input = request.input()?;
            let (header, text) = input.split_once("\n\n").unwrap_or((&input, ""));
            let channel = header.split(" · ").next()?.rsplit(' ').next()?;
            let get_field = |name: &str| header.split(" · ").find_map(|field| field.strip_prefix(name));
            let arguments = json!({
                "channel": channel,
                "destination": get_field("chat ")?,
                "thread_id": get_field("thread "),
                "text": format!("re: {text}"),
            });
            Some(Self::call("channel_send", arguments))
        };
        build_reply().unwrap_or_else(|| Self::Text("done".into()))
    }
}

/// The running server. It reports one input token for every four bytes of the request.
pub struct FakeModel {
    base_url: String,
    state: Arc<ServerState>,
    server: JoinHandle<()>,
}

struct ServerState {
    script: Mutex<VecDeque<Step>>,
    fallback: Box<dyn Fn(&Request) -> Step + Send + Sync>,
    requests: watch::Sender<Vec<Request>>,
    has_reasoning: AtomicBool,
}

impl FakeModel {
    /// Starts a server that responds with [`Step::build_default_reply`] whenever its script is empty.
    pub async fn start() -> Self {
        Self::start_with_fallback(Step::build_default_reply).await
    }

    /// Starts a server that calls `fallback` whenever its script is empty.
    pub async fn start_with_fallback(fallback: impl Fn(&Request) -> Step + Send + Sync + 'static) -> Self {
        let state = Arc::new(ServerState {
            script: Mutex::default(),
            fallback: Box::new(fallback),
            requests: watch::Sender::default(),
            has_reasoning: AtomicBool::new(false),
        });
        let build_route = |api: Api| {
            post(move |State(state): State<Arc<ServerState>>, headers: HeaderMap, Json(body): Json<Value>| {
                handle_request(state, Request::new(api, headers, body))
            })
        };
        let app = Router::new()
            .route("/v1/chat/completions", build_route(Api::Chat))
            .route("/v1/responses", build_route(Api::Responses))
            .route("/v1/messages", build_route(Api::Messages))
            .layer(DefaultBodyLimit::disable())
            .with_state(state.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("http://{}/v1", listener.local_addr().unwrap());
        Self { base_url, state, server: tokio::spawn(async { axum::serve(listener, app).await.unwrap() }) }
    }

    /// Returns the agent's `base_url`, which ends with `/v1`.
    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// Starts each later response with [`REASONING_TEXT`], and enforces the API's rules for replaying it.
    ///
    /// Chat Completions requires `reasoning_content` in every assistant message. Responses requires the reasoning
    /// item before each call that has an item id. Messages requires a signature that matches the preceding messages.
    pub fn enable_reasoning(&self) {
        self.state.has_reasoning.store(true, Ordering::Relaxed);
    }

    /// Queues the responses to the next requests.
    pub fn enqueue_steps(&self, steps: impl IntoIterator<Item = Step>) {
        self.state.script.lock().unwrap().extend(steps);
    }

    /// Returns every request so far.
    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.borrow().clone()
    }

    /// Waits until the requests so far satisfy `condition`, and returns them.
    pub async fn wait_until(&self, condition: impl Fn(&[Request]) -> bool) -> Vec<Request> {
        let mut requests = self.state.requests.subscribe();
        let result = tokio::time::timeout(WAIT_TIMEOUT, requests.wait_for(|requests| condition(requests))).await;
        result.expect("timed out waiting for model requests").unwrap().clone()
    }
}

impl Drop for FakeModel {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn handle_request(state: Arc<ServerState>, mut request: Request) -> Response {
    let has_reasoning = state.has_reasoning.load(Ordering::Relaxed);
    request.validation_error = request.validate(has_reasoning).err();
    let mut step = match request.validation_error {
        Some(message) => Step::Error(400, message.into()),
        None => state.script.lock().unwrap().pop_front().unwrap_or_else(|| (state.fallback)(&request)),
    };
    let mut generation = Generation::new(&request, state.requests.borrow().len(), has_reasoning);
    state.requests.send_modify(|requests| requests.push(request));

    let mut delay = Duration::ZERO;
    let events = loop {
        match step {
            Step::Text(text) => break generation.encode_stream(&text, &[]),
            Step::Calls(calls) => break generation.encode_stream("", &calls),
            Step::Chunks(chunks) => break stream::encode_data_events(&chunks),
            Step::Stopped(reason, inner) => {
                generation.stop_reason = Some(reason);
                step = *inner;
            }
            Step::WithInputTokens(count, inner) => {
                generation.input_tokens = count;
                step = *inner;
            }
            Step::Delayed(duration, inner) => {
                delay = duration;
                step = *inner;
            }
            Step::Error(status, message) => {
                let body = json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}});
                return (StatusCode::from_u16(status).unwrap(), [(header::RETRY_AFTER, "0")], Json(body))
                    .into_response();
            }
            Step::Http(status, headers, body) => {
                let response = Response::builder().status(status);
                let response =
                    headers.into_iter().fold(response, |response, (name, value)| response.header(name, value));
                return response.body(body.into()).unwrap();
            }
            Step::Hang => pending().await,
        }
    };
    let comment_count = delay.as_millis() / KEEP_ALIVE_INTERVAL.as_millis();
    let comments = futures_util::stream::iter(0..comment_count).then(async |_| {
        tokio::time::sleep(KEEP_ALIVE_INTERVAL).await;
        ": keep-alive\n\n".to_owned()
    });
    let body = Body::from_stream(comments.chain(futures_util::stream::iter([events])).map(Ok::<_, Infallible>));
    ([(header::CONTENT_TYPE, "text/event-stream")], body).into_response()
}
