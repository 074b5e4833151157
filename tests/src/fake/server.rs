//! The I/O of a fake server: parsing requests, writing responses and running WebSockets.

use axum::{
    Router,
    body::Bytes,
    extract::{
        DefaultBodyLimit, FromRequest, FromRequestParts, Multipart, Request, State,
        ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade},
    },
    response::Response,
};
use serde_json::{Map, Value, json};
use tokio::{sync::mpsc, time::timeout};

use super::{Call, FakeResponse, Platform, SharedState, SocketCommand, SocketHandle, modify_state};

pub(super) fn build_router<P: Platform>(state: SharedState<P>) -> Router {
    Router::new().fallback(handle_request::<P>).layer(DefaultBodyLimit::max(64 << 20)).with_state(state)
}

async fn handle_request<P: Platform>(State(state): State<SharedState<P>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let upgrade = WebSocketUpgrade::from_request_parts(&mut head, &()).await;
    let mut call = parse_request(Request::from_parts(head, body)).await;
    if let Ok(upgrade) = upgrade {
        return upgrade.on_upgrade(|socket| run_socket(state, Call { name: "socket".into(), ..call }, socket));
    }
    let queued_response = modify_state(&state, |state| {
        call.name = state.platform.get_call_name(&call);
        state.calls.push(call.clone());
        state.queued_responses.get_mut(&call.name).and_then(|responses| responses.pop_front())
    });
    let _ = state.subscribe().wait_for(|state| !state.paused_names.contains(&call.name)).await;
    let response = match queued_response {
        None | Some(FakeResponse::Normal) => {
            let poll_timeout = modify_state(&state, |state| state.platform.begin_request(&call));
            let _ = timeout(poll_timeout, state.subscribe().wait_for(|state| state.platform.is_ready(&call))).await;
            modify_state(&state, |state| state.platform.handle_request(&call))
        }
        Some(response) => response,
    };
    match response {
        FakeResponse::Raw(status, headers, body) => {
            let head = headers.into_iter().fold(Response::builder(), |head, (name, value)| head.header(name, value));
            head.status(status).body(body.into()).unwrap()
        }
        // Unwinding ends the connection's task with nothing written, and unlike a panic it prints nothing.
        FakeResponse::Reset => std::panic::resume_unwind(Box::new(())),
        FakeResponse::Normal | FakeResponse::Hang => std::future::pending().await,
    }
}

async fn parse_request(request: Request) -> Call {
    let mut fields = parse_form(request.uri().query().unwrap_or_default().as_bytes());
    let mut call = Call {
        method: request.method().to_string(),
        path: request.uri().path().to_owned(),
        headers: request.headers().clone(),
        ..Call::default()
    };
    let media_type = call.get_header("content-type").split(';').next().unwrap_or_default().to_owned();
    if media_type == "multipart/form-data" {
        let mut parts = Multipart::from_request(request, &()).await.unwrap();
        while let Ok(Some(part)) = parts.next_field().await {
            let name = part.name().unwrap().to_owned();
            let filename = part.file_name().map(str::to_owned);
            let bytes = part.bytes().await.unwrap_or_default();
            if let Some(filename) = filename {
                fields.insert(name.clone(), filename.into());
                call.file_field = Some(name);
                call.bytes = bytes;
            } else {
                fields.insert(name, parse_form_value(&String::from_utf8_lossy(&bytes)));
            }
        }
    } else {
        // A client that is killed mid-request leaves a truncated body.
        call.bytes = Bytes::from_request(request, &()).await.unwrap_or_default();
        fields.extend(match &*media_type {
            "application/json" => serde_json::from_slice(&call.bytes).unwrap_or_default(),
            "application/x-www-form-urlencoded" => parse_form(&call.bytes),
            _ => Map::new(),
        });
    }
    Call { fields: fields.into(), ..call }
}

fn parse_form(bytes: &[u8]) -> Map<String, Value> {
    form_urlencoded::parse(bytes).map(|(name, value)| (name.into(), parse_form_value(&value))).collect()
}

fn parse_form_value(text: &str) -> Value {
    match serde_json::from_str(text) {
        Ok(value @ (Value::Object(_) | Value::Array(_))) => value,
        _ => text.into(),
    }
}

async fn run_socket<P: Platform>(state: SharedState<P>, handshake: Call, mut socket: WebSocket) {
    let (sender, mut commands) = mpsc::unbounded_channel();
    let handle = SocketHandle(sender);
    let mut is_paused = false;
    state.send_modify(|state| {
        state.platform.handle_connect(&handshake, handle.clone());
        state.calls.push(handshake);
    });
    let build_event = |name: &str, fields: Value| Call { name: name.into(), fields, ..Call::default() };
    let close_code = loop {
        tokio::select! {
            biased;
            Some(command) = commands.recv() => match command {
                SocketCommand::SendText(text) => {
                    let _ = socket.send(Message::text(text)).await;
                }
                SocketCommand::Close(code) => {
                    let _ = socket.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await;
                }
                SocketCommand::Abort => break None,
                SocketCommand::SetPaused(value) => is_paused = value,
            },
            message = socket.recv(), if !is_paused => match message {
                Some(Ok(Message::Text(text))) => state.send_modify(|state| {
                    let frame = serde_json::from_str(&text).unwrap();
                    state.platform.handle_frame(&frame, &handle);
                    state.calls.push(build_event("frame", frame));
                }),
                Some(Ok(Message::Close(frame))) => break frame.map(|frame| frame.code),
                Some(Ok(_)) => {}
                Some(Err(_)) | None => break None,
            },
        }
    };
    state.send_modify(|state| state.calls.push(build_event("closed", json!({ "code": close_code }))));
}
