//! A fake of the service in the guests' manifest, and a server that no request may reach.

use std::{
    future::pending,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{State, WebSocketUpgrade},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
    routing::any,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, stream};
use tokio::{net::TcpListener, sync::watch};

/// The service's response to a post.
#[derive(Clone, Copy, Debug)]
pub enum ResponseMode {
    Success,
    /// Status 200 with a false success field.
    FalseSuccessField,
    Status(u16),
    Hang,
    ConnectionReset,
}

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub target: String,
    pub authorization: String,
    pub body: String,
}

#[derive(Clone)]
pub struct FakeService {
    pub address: SocketAddr,
    response_mode: Arc<Mutex<ResponseMode>>,
    requests: watch::Sender<Vec<RecordedRequest>>,
    forbidden_address: SocketAddr,
}

impl FakeService {
    pub async fn start(forbidden_server: &ForbiddenServer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let forbidden_address = forbidden_server.address();
        let service = Self {
            address,
            response_mode: Arc::new(ResponseMode::Success.into()),
            requests: watch::Sender::default(),
            forbidden_address,
        };
        let routes =
            Router::new().route("/socket", any(echo_frames)).fallback(handle_request).with_state(service.clone());
        tokio::spawn(async { axum::serve(listener, routes).await });
        service
    }

    /// Clears the recorded requests, and sets the response to later posts.
    pub fn reset_with_response(&self, response_mode: ResponseMode) {
        self.requests.send_replace(Vec::new());
        *self.response_mode.lock().unwrap() = response_mode;
    }

    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.requests.borrow().clone()
    }

    pub async fn wait_for_requests(&self, count: usize) {
        self.requests.subscribe().wait_for(|requests| requests.len() >= count).await.unwrap();
    }

    fn record_request(&self, target: &str, authorization: &str, body: &str) {
        let request = RecordedRequest { target: target.into(), authorization: authorization.into(), body: body.into() };
        self.requests.send_modify(|requests| requests.push(request));
    }
}

async fn handle_request(State(service): State<FakeService>, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let authorization = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    service.record_request(&uri.to_string(), authorization, &body);
    let secret = authorization.trim_start_matches("Bearer ").to_owned();
    let percent_encoded: String = secret.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let response_mode = *service.response_mode.lock().unwrap();
    match (uri.path(), response_mode) {
        ("/events/reflect", _) => ([("x-echo", secret.clone())], format!("bad token {secret}")).into_response(),
        ("/events/reflect-in-large-body", _) => format!("{}{secret}", " ".repeat(500_000)).into_response(),
        ("/events/reflect-in-chunks", _) => {
            create_chunked_response(secret.into_bytes().into_iter().map(|byte| vec![byte]))
        }
        ("/events/reflect-percent-encoded", _) => percent_encoded.into_response(),
        ("/events/reflect-in-base64", _) => BASE64_STANDARD.encode(format!("user:{secret}")).into_response(),
        ("/events/compressed", _) => ([("content-encoding", "gzip")], secret).into_response(),
        ("/events/oversized", _) => create_chunked_response(std::iter::repeat_n(vec![b'x'; 1 << 16], 1 << 14)),
        ("/events/to-forbidden-server", _) => {
            Redirect::temporary(&format!("http://{}/?a=1", service.forbidden_address)).into_response()
        }
        ("/events/to-cdn", _) => Redirect::temporary("https://a.cdn.test/file?signed=1").into_response(),
        ("/events/poll", _) => "x".repeat(1000).into_response(),
        ("/events/after-a-post", _) => {
            service.wait_for_requests(2).await;
            StatusCode::OK.into_response()
        }
        (_, ResponseMode::Success) => r#"{"ok":true}"#.into_response(),
        (_, ResponseMode::FalseSuccessField) => r#"{"ok":false}"#.into_response(),
        (_, ResponseMode::Status(status)) => StatusCode::from_u16(status).unwrap().into_response(),
        (_, ResponseMode::Hang) => pending().await,
        (_, ResponseMode::ConnectionReset) => {
            Body::from_stream(stream::iter([Err::<Bytes, _>(io::Error::other("reset"))])).into_response()
        }
    }
}

fn create_chunked_response(chunks: impl Iterator<Item = Vec<u8>> + Send + 'static) -> Response {
    let separate_chunks = stream::iter(chunks).then(|chunk| async {
        tokio::task::yield_now().await;
        Ok::<_, !>(chunk)
    });
    Body::from_stream(separate_chunks).into_response()
}

async fn echo_frames(State(service): State<FakeService>, upgrade: WebSocketUpgrade) -> Response {
    service.record_request("/socket", "", "");
    upgrade.on_upgrade(|mut socket| async move {
        while let Some(Ok(frame)) = socket.recv().await {
            service.record_request("frame", "", frame.to_text().unwrap_or_default());
            let _ = socket.send(frame).await;
        }
    })
}

/// A second loopback server. It accepts nothing during a test, so its backlog is an exact connection count.
pub struct ForbiddenServer(std::net::TcpListener);

impl ForbiddenServer {
    pub fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn count_connections(&self) -> usize {
        self.0.incoming().take_while(Result::is_ok).count()
    }
}
