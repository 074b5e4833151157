//! `chanbox:connector/http` and `chanbox:connector/websocket`.

use std::time::Duration;

use bytes::Bytes;
use chanbox_core::File;
use wasmtime::component::Resource;

use super::{
    bindings::imported::{http, types::Header, websocket},
    files::FileError,
    state::InstanceState,
};
use crate::gate::{self, Body, NetworkError, NetworkErrorKind, Part, Request, Response, Socket, SocketEvent};

const MAX_SOCKETS: usize = 4;
const MAX_MULTIPART_FIELDS: usize = 64;

/// The outer error is a trap, and the inner error is returned to the guest.
type HostResult<T> = wasmtime::Result<Result<T, http::NetworkError>>;

#[derive(Debug, thiserror::Error)]
enum InvalidBody {
    #[error("the multipart body has more than {MAX_MULTIPART_FIELDS} fields")]
    TooManyFields,
    #[error(transparent)]
    File(#[from] FileError),
}

// Takes `&mut` because `InstanceState` is not `Sync`, and the future must be `Send`.
async fn send_request(
    state: &mut InstanceState,
    request: http::Request,
    max_bytes: usize,
) -> Result<Response, NetworkError> {
    let body = resolve_body(state, request.body)
        .map_err(|error| state.call_gate.deny_request(format_args!("a request was refused: {error}")))?;
    let request = Request {
        method: request.method,
        url: request.url,
        headers: request.headers.into_iter().map(|header| (header.name, header.value)).collect(),
        body,
        timeout: request.timeout_ms.map(|millis| Duration::from_millis(millis.into())),
    };
    gate::send_request(&state.call_gate, request, max_bytes).await
}

/// Replaces the file handles in `body` with the files that they refer to.
fn resolve_body(state: &InstanceState, body: http::Body) -> Result<Body, InvalidBody> {
    let resolve_field = |field: http::Field| match field.value {
        http::FieldValue::Text(text) => Ok((field.name, Part::Text(text))),
        http::FieldValue::File(handle) => state.files.get(handle).map(|file| (field.name, Part::File(file.clone()))),
    };
    Ok(match body {
        http::Body::Empty => Body::Bytes(Bytes::new()),
        http::Body::Bytes(bytes) => Body::Bytes(bytes.into()),
        http::Body::File(handle) => Body::File(state.files.get(handle)?.clone()),
        http::Body::Multipart(fields) if fields.len() > MAX_MULTIPART_FIELDS => return Err(InvalidBody::TooManyFields),
        http::Body::Multipart(fields) => {
            Body::Multipart(fields.into_iter().map(resolve_field).collect::<Result<_, _>>()?)
        }
    })
}

impl http::Host for InstanceState {
    async fn fetch(&mut self, request: http::Request) -> HostResult<http::Response> {
        let max_bytes = self.call_gate.gate.limits.max_message_bytes();
        let result = send_request(self, request, max_bytes).await.map(|Response { status, headers, body }| {
            http::Response { status, headers: convert_headers(headers), body }
        });
        Ok(result.map_err(Into::into))
    }

    async fn download(&mut self, request: http::Request) -> HostResult<http::DownloadResponse> {
        let max_bytes = self.files.max_next_file_bytes();
        let result = send_request(self, request, max_bytes).await.and_then(|response| {
            let content_type = response.get_header("content-type").unwrap_or_default();
            let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
            let file = self.files.insert(File { filename: String::new(), media_type, bytes: response.body.into() });
            let file = file.map_err(|error| NetworkError::new(NetworkErrorKind::TooLarge, error))?;
            Ok(http::DownloadResponse { status: response.status, headers: convert_headers(response.headers), file })
        });
        Ok(result.map_err(Into::into))
    }
}

impl websocket::Host for InstanceState {
    async fn connect(&mut self, url: String) -> HostResult<Resource<Socket>> {
        if self.open_socket_count >= MAX_SOCKETS {
            let reason = format!("a socket was refused: an instance may have {MAX_SOCKETS} open sockets");
            return Ok(Err(self.call_gate.deny_request(reason).into()));
        }
        Ok(match Socket::connect(&self.call_gate, url).await {
            Ok(socket) => {
                self.open_socket_count += 1;
                Ok(self.table.push(socket)?)
            }
            Err(error) => Err(error.into()),
        })
    }
}

impl websocket::HostSocket for InstanceState {
    async fn send(&mut self, socket: Resource<Socket>, text: String) -> HostResult<()> {
        Ok(self.table.get_mut(&socket)?.send_text(&self.call_gate, &text).await.map_err(Into::into))
    }

    async fn ping(&mut self, socket: Resource<Socket>) -> HostResult<()> {
        Ok(self.table.get_mut(&socket)?.send_ping(&self.call_gate).await.map_err(Into::into))
    }

    async fn receive(&mut self, socket: Resource<Socket>, timeout_ms: u32) -> HostResult<websocket::SocketEvent> {
        let event =
            self.table.get_mut(&socket)?.receive_event(&self.call_gate, Duration::from_millis(timeout_ms.into())).await;
        Ok(event.map(Into::into).map_err(Into::into))
    }

    async fn close(&mut self, socket: Resource<Socket>, code: u16) -> wasmtime::Result<()> {
        self.table.get_mut(&socket)?.send_close(&self.call_gate, code).await;
        Ok(())
    }

    async fn drop(&mut self, socket: Resource<Socket>) -> wasmtime::Result<()> {
        self.table.delete(socket)?;
        self.open_socket_count -= 1;
        Ok(())
    }
}

fn convert_headers(pairs: Vec<(String, String)>) -> Vec<Header> {
    pairs.into_iter().map(|(name, value)| Header { name, value }).collect()
}

impl From<NetworkError> for http::NetworkError {
    fn from(error: NetworkError) -> Self {
        let kind = match error.kind {
            NetworkErrorKind::Denied => http::NetworkErrorKind::Denied,
            NetworkErrorKind::Unreachable => http::NetworkErrorKind::Unreachable,
            NetworkErrorKind::TimedOut => http::NetworkErrorKind::TimedOut,
            NetworkErrorKind::Broken => http::NetworkErrorKind::Broken,
            NetworkErrorKind::TooLarge => http::NetworkErrorKind::TooLarge,
        };
        Self { kind, message: error.message }
    }
}

impl From<SocketEvent> for websocket::SocketEvent {
    fn from(event: SocketEvent) -> Self {
        match event {
            SocketEvent::Text(text) => Self::Text(text),
            SocketEvent::Binary(bytes) => Self::Binary(bytes),
            SocketEvent::Heartbeat => Self::Heartbeat,
            SocketEvent::Idle => Self::Idle,
            SocketEvent::Closed { code, reason } => Self::Closed(websocket::CloseFrame { code, reason }),
        }
    }
}
