//! Handles one webhook request. Responses are constants, with no content from the connector or the request.

use std::time::Duration;

use chanbox_core::{Listener, WebhookError, WebhookRequest};
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Body, Bytes, Incoming},
    header::{ALLOW, CONNECTION, CONTENT_TYPE, RETRY_AFTER},
};

use super::{PATH_PREFIX, WebhookLimits};
use crate::limiter::ConnectionPermit;

const RETRY_AFTER_SECONDS: &str = "30";

struct Rejection(StatusCode, &'static str);

const CHANNEL_NOT_FOUND: Rejection = Rejection(StatusCode::NOT_FOUND, "no webhook channel exists at this path\n");
const BODY_TOO_LARGE: Rejection = Rejection(StatusCode::PAYLOAD_TOO_LARGE, "the body exceeds the size limit\n");

pub async fn handle_request(
    request: Request<Incoming>,
    permit: &ConnectionPermit,
    limits: &WebhookLimits,
    listener: &Listener,
) -> Response<Full<Bytes>> {
    permit.set_timeout(limits.read_timeout);
    let result = receive_webhook(request, permit, limits, listener).await;
    permit.finish_request(if result.is_ok() { limits.keep_alive_timeout } else { limits.read_timeout });
    let response = match result {
        // Duplicates and unauthorized senders also get 204, because the client must not retry them.
        Ok(()) => Response::builder().status(StatusCode::NO_CONTENT).body(Full::default()),
        Err(Rejection(status, message)) => {
            let builder =
                Response::builder().status(status).header(CONTENT_TYPE, "text/plain").header(CONNECTION, "close");
            let builder = match status {
                StatusCode::METHOD_NOT_ALLOWED => builder.header(ALLOW, "POST"),
                StatusCode::SERVICE_UNAVAILABLE => builder.header(RETRY_AFTER, RETRY_AFTER_SECONDS),
                _ => builder,
            };
            builder.body(message.into())
        }
    };
    response.expect("every header is a constant")
}

async fn receive_webhook(
    request: Request<Incoming>,
    permit: &ConnectionPermit,
    limits: &WebhookLimits,
    listener: &Listener,
) -> Result<(), Rejection> {
    let (head, body) = request.into_parts();
    let channel = head.uri.path().strip_prefix(PATH_PREFIX).ok_or(CHANNEL_NOT_FOUND)?.trim_end_matches('/');
    if head.method != Method::POST {
        return Err(Rejection(StatusCode::METHOD_NOT_ALLOWED, "the method must be POST\n"));
    }
    let body = read_body(body, permit, limits).await?;
    permit.start_processing();
    let headers = head.headers.iter();
    let headers = headers.map(|(name, value)| (name.as_str().into(), String::from_utf8_lossy(value.as_bytes()).into()));
    listener.webhook(channel, WebhookRequest { headers: headers.collect(), body }).await?;
    Ok(())
}

/// Reserves memory as bytes arrive, because a client can declare any `Content-Length` without sending the body.
async fn read_body(mut body: Incoming, permit: &ConnectionPermit, limits: &WebhookLimits) -> Result<Bytes, Rejection> {
    let max_length = match body.size_hint().exact() {
        Some(content_length) if content_length > limits.max_body_bytes as u64 => return Err(BODY_TOO_LARGE),
        Some(content_length) => content_length as usize,
        None => limits.max_body_bytes,
    };
    let mut buffer = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| Rejection(StatusCode::BAD_REQUEST, "the body is malformed or truncated\n"))?;
        let Some(chunk) = frame.data_ref() else { continue };
        let new_length = buffer.len() + chunk.len();
        if new_length > max_length {
            return Err(BODY_TOO_LARGE);
        }
        let transfer_seconds = chunk.len() as f64 / f64::from(limits.min_bytes_per_second.max(1));
        permit.extend_deadline(Duration::from_secs_f64(transfer_seconds));
        if new_length > buffer.capacity() {
            let capacity = (buffer.capacity() * 2).clamp(new_length, max_length);
            permit.reserve_memory(capacity - buffer.capacity()).await;
            buffer.reserve_exact(capacity - buffer.len());
        }
        buffer.extend_from_slice(chunk);
    }
    Ok(buffer.into())
}

impl From<WebhookError> for Rejection {
    fn from(error: WebhookError) -> Self {
        match error {
            WebhookError::NoSuchChannel => CHANNEL_NOT_FOUND,
            WebhookError::Unverified(_) => Self(StatusCode::UNAUTHORIZED, "signature verification failed\n"),
            WebhookError::Full => Self(StatusCode::SERVICE_UNAVAILABLE, "the inbox is full\n"),
            WebhookError::Connector(_) | WebhookError::NotStored(_) => {
                Self(StatusCode::INTERNAL_SERVER_ERROR, "the webhook was not stored\n")
            }
        }
    }
}
