//! The routes of HTTP workers. `docs/workers.md` is the reference.
//!
//! `POST /api/claims` takes the worker token. Every route under `/api/claim` takes the token of one claim instead.

use std::time::Duration;

use axum::{
    Json,
    extract::{FromRequestParts, Path, State},
    http::{Method, StatusCode, request::Parts},
    response::NoContent,
};
use chanbox_core::{
    ApprovalOutcome, ErrorKind, ItemId, ItemState, JsonObject, Limit, Listener, ReplyMode, Run, RunEvent, ToolCall,
    ToolSpec, deliver_final_text,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    broker::{ClaimBroker, MAX_WAIT_SECONDS, compute_deadline},
    input::{ClaimInput, list_input_files, parse_tool_result, to_run_result},
    lease::{Lease, LeaseError},
};
use crate::{
    access::{Access, parse_bearer_token},
    api::{ApiError, FileDownload, JsonBody, add_common_layers},
    openapi::{DescribeInput, DocumentedRoutes},
};

const DEFAULT_LEASE_SECONDS: u32 = 60;
const MAX_LEASE_SECONDS: u32 = 3600;
const MAX_ATTACHMENT_BYTES: u64 = 20 << 20;

type Result<T> = std::result::Result<T, ApiError>;

/// Returns the workers' routes, and starts the listener's [host tasks](Listener::spawn_host_tasks).
///
/// `access` holds the worker token. `reply_mode` and `requests_resend` are as for an [`Agent`](chanbox_core::Agent).
pub fn build_routes(listener: Listener, access: &Access, reply_mode: ReplyMode, requests_resend: bool) -> axum::Router {
    let dispatcher = listener.dispatcher().clone();
    let broker = ClaimBroker::new(listener, reply_mode, requests_resend);
    let finalize = |routes: DocumentedRoutes<ClaimBroker>| {
        add_common_layers(routes.into_router(), &dispatcher).with_state(broker.clone())
    };
    axum::Router::new()
        .nest("/api", access.require_token(finalize(define_worker_routes())))
        .nest("/api", access.require_same_origin(finalize(define_claim_routes())))
}

pub fn define_worker_routes() -> DocumentedRoutes<ClaimBroker> {
    DocumentedRoutes::new().route(Method::POST, "/claims", create_claim, "Waits for input, and claims it")
}

pub fn define_claim_routes() -> DocumentedRoutes<ClaimBroker> {
    DocumentedRoutes::new()
        .route(Method::POST, "/claim/renew", renew_lease, "Renews the lease")
        .route(Method::GET, "/claim/prompt", get_prompt, "Returns the instructions and tools for a model")
        .route(Method::GET, "/claim/files/{index}", get_input_file, "Returns one of the claim's `files`")
        .route(
            Method::GET,
            "/claim/attachments/{index}",
            fetch_attachment,
            "Downloads one of the message's attachments",
        )
        .route(Method::POST, "/claim/text", stream_text, "Appends text to the draft")
        .route(Method::POST, "/claim/tools/{name}", call_tool, "Calls a tool once")
        .route(Method::POST, "/claim/approvals", request_approval, "Waits for a decision on the worker's own tool")
        .route(Method::POST, "/claim/finish", finish_claim, "Sends the reply, and ends the claim")
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClaimRequest {
    /// The time to wait for input; 25 by default.
    #[schemars(range(min = 0, max = MAX_WAIT_SECONDS))]
    wait_seconds: Option<f64>,
    /// The time without a request after which the item is marked as interrupted; 60 by default.
    #[schemars(range(min = 1, max = MAX_LEASE_SECONDS))]
    lease_seconds: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct ClaimResponse {
    /// Null if no input arrived within `wait_seconds`.
    claim: Option<NewClaim>,
}

#[derive(Serialize, JsonSchema)]
struct NewClaim {
    /// The bearer token for the routes under `/api/claim`. It reaches only this item's chat.
    token: String,
    /// The time without a request after which the token expires.
    lease_seconds: u64,
    #[serde(flatten)]
    input: ClaimInput,
    /// The images and PDFs that the host has downloaded for a model.
    files: Vec<InputFile>,
}

#[derive(Serialize, JsonSchema)]
struct InputFile {
    filename: String,
    media_type: String,
    size: usize,
}

#[derive(Serialize, JsonSchema)]
struct Prompt {
    /// The system instructions to include in every model request.
    instructions: String,
    /// The tools that `/api/claim/tools/{name}` accepts.
    tools: Vec<ToolSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TextRequest {
    /// The next chunk of the reply.
    text: String,
    /// Discards the earlier chunks first, as after a retried model request.
    #[serde(default)]
    replace: bool,
}

#[derive(Serialize, JsonSchema)]
struct ToolResponse {
    /// True if `result` describes an error. Pass it to the model in either case.
    failed: bool,
    result: Value,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ApprovalRequest {
    /// The name of a tool that the worker runs itself.
    tool_name: String,
    /// The call's arguments, which the approver sees.
    #[serde(default)]
    arguments: JsonObject,
}

#[derive(Serialize, JsonSchema)]
struct ApprovalResponse {
    /// Run the tool only if this is `allowed`.
    outcome: ApprovalOutcome,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FinishRequest {
    /// The whole reply, as Markdown. It is not sent if it is `NO_REPLY`, or if the run has already sent to its chat.
    text: Option<String>,
    /// The reason that the run failed. The chat is told of the failure, but not of this text.
    error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct FinishResponse {
    item: ItemId,
    state: ItemState,
}

async fn create_claim(
    broker: State<ClaimBroker>,
    JsonBody(request): JsonBody<ClaimRequest>,
) -> Result<Json<ClaimResponse>> {
    let to_invalid = |message| ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message);
    let deadline = compute_deadline(request.wait_seconds).map_err(to_invalid)?;
    let lease_seconds = request.lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS);
    if !(1..=MAX_LEASE_SECONDS).contains(&lease_seconds) {
        return Err(to_invalid(format!("`lease_seconds` must be from 1 to {MAX_LEASE_SECONDS}")));
    }
    let lease = broker.claim(deadline, Duration::from_secs(lease_seconds.into())).await;
    let lease = lease.map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    Ok(Json(ClaimResponse { claim: lease.as_ref().and_then(describe_claim) }))
}

/// Returns `None` if the run was stopped as soon as it had started.
fn describe_claim(lease: &Lease) -> Option<NewClaim> {
    let run = lease.acquire_run().ok()?;
    let files = list_input_files(&run).map(|file| InputFile {
        filename: file.filename.clone(),
        media_type: file.media_type.clone(),
        size: file.bytes.len(),
    });
    Some(NewClaim {
        token: lease.token().into(),
        lease_seconds: lease.timeout().as_secs(),
        input: ClaimInput::from_run(&run),
        files: files.collect(),
    })
}

async fn renew_lease(lease: Lease) -> Result<NoContent> {
    lease.acquire_run()?;
    Ok(NoContent)
}

async fn get_prompt(lease: Lease) -> Result<Json<Prompt>> {
    let run = lease.acquire_run()?;
    Ok(Json(Prompt { instructions: run.instructions().into(), tools: run.tools().to_vec() }))
}

async fn get_input_file(lease: Lease, Path(index): Path<usize>) -> Result<FileDownload> {
    let run = lease.acquire_run()?;
    let file = list_input_files(&run).nth(index).cloned();
    file.map(FileDownload).ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("`files` has no index {index}")))
}

async fn fetch_attachment(lease: Lease, Path(index): Path<usize>) -> Result<FileDownload> {
    let run = lease.acquire_run()?;
    if index >= run.message().1.attachments.len() {
        return Err(ApiError::new(StatusCode::NOT_FOUND, format!("`message.attachments` has no index {index}")));
    }
    run.fetch_attachment(index, MAX_ATTACHMENT_BYTES).await.map(FileDownload).map_err(|error| match error.kind {
        ErrorKind::Limit(Limit::Size) => {
            let message = format!("the attachment is larger than {} MiB", MAX_ATTACHMENT_BYTES >> 20);
            ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message)
        }
        _ => ApiError::new(StatusCode::BAD_GATEWAY, format!("the download failed: {}", error.message)),
    })
}

async fn stream_text(lease: Lease, JsonBody(request): JsonBody<TextRequest>) -> Result<NoContent> {
    let run = lease.acquire_run()?;
    if request.replace {
        run.emit(RunEvent::TextDiscarded);
    }
    run.emit(RunEvent::Text(&request.text));
    Ok(NoContent)
}

async fn call_tool(
    lease: Lease,
    Path(name): Path<String>,
    JsonBody(arguments): JsonBody<JsonObject>,
) -> Result<Json<ToolResponse>> {
    let output = parse_tool_result(lease.call_tool(ToolCall::new(name, arguments)).await?);
    Ok(Json(ToolResponse { failed: output.failed, result: output.value }))
}

/// A worker that disconnects withdraws its request, so that nobody approves a call that will not be made.
async fn request_approval(
    lease: Lease,
    JsonBody(request): JsonBody<ApprovalRequest>,
) -> Result<Json<ApprovalResponse>> {
    let call = ToolCall::new(request.tool_name, request.arguments);
    let outcome = lease.acquire_run()?.request_approval(&call).await.map_err(LeaseError::RunFailed)?;
    Ok(Json(ApprovalResponse { outcome }))
}

async fn finish_claim(lease: Lease, JsonBody(request): JsonBody<FinishRequest>) -> Result<Json<FinishResponse>> {
    let item = lease.item_id();
    let run = lease.take_run().await?;
    // A task, so that a worker's disconnection cannot abandon a send in progress.
    let finishing = tokio::spawn(async move {
        let delivery = deliver_final_text(&run, request.text.as_deref().unwrap_or_default()).await;
        run.finish(to_run_result(request.error).and(delivery.map(drop))).await
    });
    let state = finishing.await.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(Json(FinishResponse { item, state }))
}

impl FromRequestParts<ClaimBroker> for Lease {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, broker: &ClaimBroker) -> Result<Self> {
        let message = "the claim token is missing or invalid, or its claim was finished, stopped or expired";
        let lease = parse_bearer_token(&request.headers).and_then(|token| broker.find_lease(token));
        lease.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, message))
    }
}

impl DescribeInput for Lease {}

impl From<LeaseError> for ApiError {
    fn from(error: LeaseError) -> Self {
        let status = match error {
            LeaseError::Ended(_) => StatusCode::UNAUTHORIZED,
            LeaseError::RunFailed(_) => StatusCode::CONFLICT,
        };
        Self::new(status, error.to_string())
    }
}
