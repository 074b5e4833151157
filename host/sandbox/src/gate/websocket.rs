//! WebSocket connections that the gate has authorized.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self, Message,
        client::IntoClientRequest,
        protocol::{CloseFrame, WebSocketConfig},
    },
};

use super::{
    call::CallGate,
    dial::Stream,
    error::{NetworkError, NetworkErrorKind},
    request::{Body, Request},
};
use crate::manifest::{Method, origin::RequestUrl};

/// Frames only acknowledge and keep a session alive, so they are small.
const MAX_OUTGOING_FRAME_BYTES: usize = 64 << 10;

const READ_BUFFER_BYTES: usize = 16 << 10;
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// The RFC 6455 code for a close frame without a status.
const NO_STATUS_CODE: u16 = 1005;

/// An open socket, and the index of the rule that authorized it.
pub struct Socket {
    stream: WebSocketStream<Stream>,
    rule_index: usize,
    url: RequestUrl,
}

/// An event from the peer, with the channel's secrets masked.
pub(crate) enum SocketEvent {
    Text(String),
    Binary(Vec<u8>),
    Heartbeat,
    Idle,
    Closed { code: u16, reason: String },
}

impl Socket {
    pub(crate) async fn connect(call_gate: &CallGate, url: String) -> Result<Self, NetworkError> {
        let gate = &call_gate.gate;
        let body = Body::Bytes(Bytes::new());
        let request = Request { method: String::new(), url, headers: Vec::new(), body, timeout: None };
        let authorized =
            call_gate.authorize_request(Method::Websocket, request).map_err(|error| call_gate.deny_request(error))?;
        let url = authorized.url;
        let to_unreachable =
            |error: &(dyn Error + 'static)| call_gate.convert_error(NetworkErrorKind::Unreachable, &url, error);

        let handshake_uri = call_gate.build_uri(&url, if url.origin.is_secure { "wss" } else { "ws" })?;
        let mut handshake = handshake_uri.into_client_request().map_err(|error| to_unreachable(&error))?;
        handshake.headers_mut().extend(authorized.headers);
        let max_bytes = Some(gate.limits.max_message_bytes());
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER_BYTES)
            .max_message_size(max_bytes)
            .max_frame_size(max_bytes);
        let dial_uri = call_gate.build_uri(&url, url.origin.scheme())?;
        let stream =
            gate.network.connect(dial_uri, authorized.address_policy).await.map_err(|error| to_unreachable(&*error))?;
        let upgrade = tokio_tungstenite::client_async_with_config(handshake, stream, Some(config));
        let result = timeout(gate.limits.request_timeout, upgrade).await.map_err(|elapsed| to_unreachable(&elapsed))?;
        let (stream, _) = result.map_err(|error| to_unreachable(&error))?;
        Ok(Self { stream, rule_index: authorized.rule_index, url })
    }

    pub(crate) async fn send_text(&mut self, call_gate: &CallGate, frame: &str) -> Result<(), NetworkError> {
        if frame.len() > MAX_OUTGOING_FRAME_BYTES {
            return Err(
                call_gate.deny_request(format!("a frame was refused: it exceeds {MAX_OUTGOING_FRAME_BYTES} bytes"))
            );
        }
        let rule = &call_gate.gate.manifest.rules[self.rule_index];
        let rendered = call_gate.policy().match_frame(rule, frame).map_err(|error| call_gate.deny_request(error))?;
        self.write_message(call_gate, Message::text(rendered)).await
    }

    pub(crate) async fn send_ping(&mut self, call_gate: &CallGate) -> Result<(), NetworkError> {
        self.write_message(call_gate, Message::Ping(Bytes::new())).await
    }

    pub(crate) async fn send_close(&mut self, call_gate: &CallGate, code: u16) {
        let frame = CloseFrame { code: code.into(), reason: "".into() };
        // The peer may have disconnected already, which is often why the connector is closing.
        let _ = self.write_message(call_gate, Message::Close(Some(frame))).await;
    }

    pub(crate) async fn receive_event(
        &mut self,
        call_gate: &CallGate,
        idle_timeout: Duration,
    ) -> Result<SocketEvent, NetworkError> {
        let gate = &call_gate.gate;
        let Ok(next) = timeout(idle_timeout, self.stream.next()).await else { return Ok(SocketEvent::Idle) };
        let message = next.unwrap_or(Ok(Message::Close(None))).map_err(|error| {
            let kind = match error {
                tungstenite::Error::Capacity(_) => NetworkErrorKind::TooLarge,
                _ => NetworkErrorKind::Broken,
            };
            call_gate.convert_error(kind, &self.url, &error)
        })?;
        call_gate.record_received(message.len(), !message.is_close(), Instant::now());
        Ok(match message {
            Message::Text(text) => {
                let text = String::from_utf8_lossy_owned(gate.mask_secrets(Bytes::from(text).into()).await?);
                gate.record_issued_urls(&gate.manifest.rules[self.rule_index], None, text.as_bytes());
                SocketEvent::Text(text)
            }
            Message::Binary(bytes) => SocketEvent::Binary(gate.mask_secrets(bytes.into()).await?),
            Message::Ping(_) | Message::Pong(_) | Message::Frame(_) => SocketEvent::Heartbeat,
            Message::Close(None) => SocketEvent::Closed { code: NO_STATUS_CODE, reason: String::new() },
            Message::Close(Some(frame)) => {
                SocketEvent::Closed { code: frame.code.into(), reason: gate.guard.mask_str(&frame.reason).into_owned() }
            }
        })
    }

    async fn write_message(&mut self, call_gate: &CallGate, message: Message) -> Result<(), NetworkError> {
        call_gate
            .tracker
            .lock()
            .check_egress_allowed()
            .map_err(|error| NetworkError::new(NetworkErrorKind::Denied, error))?;
        timeout(WRITE_TIMEOUT, self.stream.send(message))
            .await
            .map_err(|elapsed| call_gate.convert_error(NetworkErrorKind::TimedOut, &self.url, &elapsed))?
            .map_err(|error| call_gate.convert_error(NetworkErrorKind::Broken, &self.url, &error))
    }
}
