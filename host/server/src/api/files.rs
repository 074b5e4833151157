//! Uploads, their previews and delivered files.

use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, NoContent, Response},
};
use chanbox_core::{File, ReceiveCapabilities, Router, SessionId, StoreError, Upload, UploadError};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ApiError, Result};
use crate::openapi::{DescribeOutput, Operation};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UploadQuery {
    filename: String,
}

pub async fn get_input_capabilities(router: State<Router>) -> Json<ReceiveCapabilities> {
    Json(router.input_capabilities().clone())
}

pub async fn create_upload(
    router: State<Router>,
    id: Path<SessionId>,
    query: Query<UploadQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Upload>)> {
    let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    Ok((
        StatusCode::CREATED,
        Json(router.stage_upload(&id, &query.filename, media_type, body.into_data_stream()).await?),
    ))
}

pub async fn discard_upload(
    router: State<Router>,
    Path((id, upload_id)): Path<(SessionId, String)>,
) -> Result<NoContent> {
    router.discard_upload(&id, &upload_id).await?;
    Ok(NoContent)
}

pub async fn get_preview(
    router: State<Router>,
    Path((id, upload_id)): Path<(SessionId, String)>,
) -> Result<FileDownload> {
    Ok(FileDownload(router.read_upload_preview(&id, &upload_id).await?))
}

pub async fn get_asset(
    router: State<Router>,
    Path((id, delivery_id, asset_id)): Path<(SessionId, String, String)>,
) -> Result<FileDownload> {
    match router.journal().read_asset(&id, &delivery_id, &asset_id).await {
        // The files of a session in the trash are hidden.
        Err(StoreError::Session(error)) => Err(ApiError::new(StatusCode::NOT_FOUND, error.to_string())),
        result => Ok(FileDownload(result?)),
    }
}

/// Serves a file with headers that stop browsers from running it as a page of the API's origin.
pub struct FileDownload(pub File);

impl IntoResponse for FileDownload {
    fn into_response(self) -> Response {
        let File { media_type, bytes, .. } = self.0;
        // A connector's media type is untrusted, and may be empty.
        let media_type = HeaderValue::try_from(media_type).ok().filter(|value| !value.is_empty());
        let media_type = media_type.unwrap_or(HeaderValue::from_static("application/octet-stream"));
        let security_headers =
            [(header::CONTENT_SECURITY_POLICY, "sandbox"), (header::CONTENT_DISPOSITION, "attachment")];
        ([(header::CONTENT_TYPE, media_type)], security_headers, bytes).into_response()
    }
}

impl DescribeOutput for FileDownload {
    fn describe(operation: &mut Operation<'_>) {
        operation.add_raw_response("*/*", "The file's content.");
    }
}

impl From<UploadError> for ApiError {
    fn from(error: UploadError) -> Self {
        use UploadError::*;
        let status = match error {
            Store(error) => return error.into(),
            WrongType(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Filename => StatusCode::UNPROCESSABLE_ENTITY,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Incomplete => StatusCode::BAD_REQUEST,
            Busy => StatusCode::TOO_MANY_REQUESTS,
        };
        Self::new(status, error.to_string())
    }
}
