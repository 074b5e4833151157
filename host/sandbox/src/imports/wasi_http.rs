//! `wasi:http`, which JavaScript's `fetch` uses. Requests go through the same gate as the contract's HTTP interface.

use std::{future::Future, sync::Arc};

use bytes::Bytes;
use chanbox_core::Limit;
use http::header::HOST;
use http_body_util::{BodyExt, Full};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wasmtime::{
    StoreContextMut,
    component::{Linker, Resource, ResourceTable},
};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
    p2::bindings::http::types::{HostOutgoingRequest, Method, OutgoingRequest},
};

use super::{bindings::imported::host::Level, log::GuestLog};
use crate::{
    gate::{self, Body, CallGate, NetworkError, NetworkErrorKind, Request, Response},
    manifest::origin::RequestUrl,
    runtime::LimitExceeded,
};

/// The version that wasmtime links. Guests built for earlier 0.2 versions resolve to it.
const TYPES_INTERFACE: &str = "wasi:http/types@0.2.12";

// The host buffers these per handle, outside the guest's memory limit.
const MAX_HEADER_BYTES: usize = 16 << 10;
const BODY_CHUNK_BYTES: usize = 16 << 10;

const MAX_IN_FLIGHT_REQUESTS: usize = 2;

/// The unread response bodies of a guest may total this many times `limits.message_size`.
const MAX_UNREAD_RESPONSES: usize = 2;

type HookFuture<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

pub(super) struct WasiHttpState {
    context: WasiHttpCtx,
    sender: RequestSender,
}

#[derive(Clone)]
struct RequestSender {
    call_gate: Arc<CallGate>,
    log: Arc<GuestLog>,
    in_flight_permits: Arc<Semaphore>,
    unread_byte_permits: Arc<Semaphore>,
}

/// A response body, which counts against the unread limit until it is read or dropped.
struct UnreadBody {
    bytes: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for UnreadBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl WasiHttpState {
    pub fn new(call_gate: Arc<CallGate>, log: Arc<GuestLog>) -> Self {
        let mut context = WasiHttpCtx::new();
        context.set_field_size_limit(MAX_HEADER_BYTES);
        let unread_byte_permits =
            Semaphore::new(MAX_UNREAD_RESPONSES * call_gate.gate.limits.max_message_bytes()).into();
        Self {
            context,
            sender: RequestSender {
                call_gate,
                log,
                in_flight_permits: Semaphore::new(MAX_IN_FLIGHT_REQUESTS).into(),
                unread_byte_permits,
            },
        }
    }

    pub fn as_view<'a>(&'a mut self, table: &'a mut ResourceTable) -> WasiHttpCtxView<'a> {
        WasiHttpCtxView { hooks: &mut self.sender, ctx: &mut self.context, table }
    }
}

pub(super) fn add_to_linker<T: WasiHttpView + Send + 'static>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    type RequestHandle = Resource<OutgoingRequest>;

    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    // wasmtime stores a method or URL of any length, so a guest could otherwise pin gigabytes of host memory.
    let check_length =
        |text: &str| if text.len() > RequestUrl::MAX_LENGTH { Err(LimitExceeded(Limit::Size)) } else { Ok(()) };
    let mut types = linker.allow_shadowing(true).instance(TYPES_INTERFACE)?;
    types.func_wrap(
        "[method]outgoing-request.set-method",
        move |mut store: StoreContextMut<'_, T>, (request, method): (RequestHandle, Method)| {
            if let Method::Other(name) = &method {
                check_length(name)?;
            }
            Ok((store.data_mut().http().set_method(request, method)?,))
        },
    )?;
    types.func_wrap(
        "[method]outgoing-request.set-authority",
        move |mut store: StoreContextMut<'_, T>, (request, authority): (RequestHandle, Option<String>)| {
            check_length(authority.as_deref().unwrap_or_default())?;
            Ok((store.data_mut().http().set_authority(request, authority)?,))
        },
    )?;
    types.func_wrap(
        "[method]outgoing-request.set-path-with-query",
        move |mut store: StoreContextMut<'_, T>, (request, path): (RequestHandle, Option<String>)| {
            check_length(path.as_deref().unwrap_or_default())?;
            Ok((store.data_mut().http().set_path_with_query(request, path)?,))
        },
    )
}

impl WasiHttpHooks for RequestSender {
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        BODY_CHUNK_BYTES
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: HookFuture<()>,
    ) -> HookFuture<(http::Response<WasiBody>, HookFuture<()>)> {
        let sender = self.clone();
        Box::new(
            async move { Ok((sender.forward_request(request).await?, Box::new(async { Ok(()) }) as HookFuture<()>)) },
        )
    }
}

impl RequestSender {
    async fn forward_request(self, request: http::Request<WasiBody>) -> Result<http::Response<WasiBody>, Error> {
        let _permit = self.in_flight_permits.acquire().await;
        let max_bytes = self.call_gate.gate.limits.max_message_bytes();
        let (head, mut stream) = request.into_parts();
        let mut body = Vec::new();
        while let Some(frame) = stream.frame().await {
            body.extend_from_slice(frame?.data_ref().map_or(&[][..], |chunk| chunk));
            if body.len() > max_bytes {
                return Err(Error::HttpRequestBodySize(Some(max_bytes as u64)));
            }
        }
        let headers = head.headers.iter().filter(|(name, _)| *name != HOST);
        let request = Request {
            method: head.method.to_string(),
            url: head.uri.to_string(),
            headers: headers
                .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
                .collect(),
            body: Body::Bytes(body.into()),
            timeout: None,
        };
        let response =
            gate::send_request(&self.call_gate, request, max_bytes).await.map_err(|error| self.convert_error(error))?;
        self.convert_response(response)
    }

    fn convert_response(&self, response: Response) -> Result<http::Response<WasiBody>, Error> {
        let header_bytes: usize = response.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if header_bytes > 2 * MAX_HEADER_BYTES {
            return Err(Error::HttpResponseHeaderSectionSize(None));
        }
        let permit = self.unread_byte_permits.clone().try_acquire_many_owned(response.body.len() as u32);
        let body = UnreadBody { bytes: response.body, _permit: permit.map_err(|_| Error::HttpResponseBodySize(None))? };
        let head = http::Response::builder().status(response.status);
        let head = response.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        let body = Full::new(Bytes::from_owner(body)).map_err(Error::from).boxed_unsync();
        head.body(body).map_err(|_| Error::HttpProtocolError)
    }

    /// A `wasi:http` error code carries no message, so the message is logged.
    fn convert_error(&self, error: NetworkError) -> Error {
        self.log.write_line(Level::Warn, &error.message);
        match error.kind {
            NetworkErrorKind::Denied => Error::HttpRequestDenied,
            NetworkErrorKind::Unreachable => Error::DestinationUnavailable,
            NetworkErrorKind::TimedOut => Error::HttpResponseTimeout,
            NetworkErrorKind::Broken => Error::ConnectionTerminated,
            NetworkErrorKind::TooLarge => Error::HttpResponseBodySize(None),
        }
    }
}
