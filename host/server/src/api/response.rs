//! Post-processing of every response: a uniform error format, secret masking, and no caching.

use axum::{
    Json,
    body::{Body, to_bytes},
    extract::State,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use chanbox_core::{AdminError, Dispatcher, SessionError, StagingError, StoreError};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

/// An error response, serialized as `{"error": "..."}`.
#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    message: String,
}

/// The body of every error response.
#[derive(Serialize, JsonSchema)]
pub struct ErrorBody {
    /// The cause.
    error: String,
}

impl ApiError {
    /// Creates an error with an HTTP `status` and a `message` that names the cause.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(ErrorBody { error: self.message })).into_response()
    }
}

impl From<AdminError> for ApiError {
    fn from(error: AdminError) -> Self {
        use AdminError::*;
        let status = match error {
            Store(error) => return error.into(),
            NoSuchApproval | NoSuchChannel(_) | NoSuchSender => StatusCode::NOT_FOUND,
            StaleRevision => StatusCode::CONFLICT,
            Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Forbidden(_) => StatusCode::FORBIDDEN,
            Stopped => StatusCode::SERVICE_UNAVAILABLE,
            Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        use StoreError::*;
        let status = match error {
            NoSuchItem(_) | NoSuchAsset | Session(SessionError::NotFound) | Staging(StagingError::NotFound) => {
                StatusCode::NOT_FOUND
            }
            Staging(StagingError::NotStaged) => StatusCode::UNPROCESSABLE_ENTITY,
            InboxFull | Staging(StagingError::HostFull) => StatusCode::TOO_MANY_REQUESTS,
            Session(_) | Staging(_) | IdReused | WrongState { .. } => StatusCode::CONFLICT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

/// Masks secrets in JSON bodies, and converts axum's plain-text rejections to the [`ApiError`] format. The bodies of
/// streams and files are not modified.
pub async fn finalize_response(State(dispatcher): State<Dispatcher>, response: Response) -> Response {
    let (mut head, mut body) = response.into_parts();
    let is_json = head.headers.get(header::CONTENT_TYPE).is_some_and(|media_type| media_type == "application/json")
        && !head.headers.contains_key(header::CONTENT_DISPOSITION);
    if is_json || head.status.is_client_error() {
        let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let masked = dispatcher.guard().mask(&bytes).into_owned();
        body = Body::from(match head.status {
            _ if is_json => masked,
            StatusCode::PAYLOAD_TOO_LARGE => {
                serialize_error(&format!("the body is larger than {} MiB", super::MAX_BODY_BYTES >> 20))
            }
            _ => serialize_error(&String::from_utf8_lossy(&masked)),
        });
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    head.headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    head.headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Response::from_parts(head, body)
}

fn serialize_error(message: &str) -> Vec<u8> {
    json!(ErrorBody { error: message.into() }).to_string().into()
}
