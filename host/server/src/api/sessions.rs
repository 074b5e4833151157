//! `/api/sessions`

use axum::{
    Json,
    extract::{Path, Query, State},
    http::StatusCode,
    response::NoContent,
};
use chanbox_core::{
    Chat, Conversation, Input, InputReceipt, Page, Router, Session, SessionChange, SessionFilter, SessionId,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{JsonBody, Result, check_page_size};

type SessionIdPath = Path<SessionId>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TitleRequest {
    title: String,
}

#[derive(Serialize, JsonSchema)]
pub struct StopResponse {
    /// False if the session had no run.
    stopped: bool,
}

pub async fn list_sessions(router: State<Router>, Query(filter): Query<SessionFilter>) -> Result<Json<Vec<Session>>> {
    check_page_size(filter.limit)?;
    Ok(Json(router.list_sessions(filter).await?))
}

pub async fn create_session(
    router: State<Router>,
    JsonBody(body): JsonBody<TitleRequest>,
) -> Result<(StatusCode, Json<Session>)> {
    Ok((StatusCode::CREATED, Json(router.create_session(&body.title).await?)))
}

pub async fn get_session(router: State<Router>, id: SessionIdPath) -> Result<Json<Session>> {
    Ok(Json(router.get_session(&id).await?))
}

pub async fn get_history(
    router: State<Router>,
    id: SessionIdPath,
    Query(page): Query<Page>,
) -> Result<Json<Conversation>> {
    check_page_size(page.limit)?;
    Ok(Json(router.get_conversation(&id, page).await?))
}

pub async fn submit_input(
    router: State<Router>,
    id: SessionIdPath,
    JsonBody(input): JsonBody<Input>,
) -> Result<(StatusCode, Json<InputReceipt>)> {
    Ok((StatusCode::ACCEPTED, Json(router.submit_input(&id, input).await?)))
}

pub async fn compact_session(router: State<Router>, id: SessionIdPath) -> Result<(StatusCode, Json<InputReceipt>)> {
    Ok((StatusCode::ACCEPTED, Json(router.compact_session(&id).await?)))
}

pub async fn stop_run(router: State<Router>, id: SessionIdPath) -> Result<Json<StopResponse>> {
    router.get_session(&id).await?;
    Ok(Json(StopResponse { stopped: router.stop_run(&id) }))
}

pub async fn rename_session(
    router: State<Router>,
    id: SessionIdPath,
    JsonBody(body): JsonBody<TitleRequest>,
) -> Result<Json<Session>> {
    change_session(router, id, SessionChange::Rename(body.title)).await
}

pub async fn offer_session(
    router: State<Router>,
    id: SessionIdPath,
    JsonBody(chat): JsonBody<Chat>,
) -> Result<Json<Session>> {
    change_session(router, id, SessionChange::Offer(Some(chat))).await
}

pub async fn withdraw_offer(router: State<Router>, id: SessionIdPath) -> Result<Json<Session>> {
    change_session(router, id, SessionChange::Offer(None)).await
}

pub async fn detach_session(router: State<Router>, id: SessionIdPath) -> Result<Json<Session>> {
    change_session(router, id, SessionChange::Detach).await
}

pub async fn trash_session(router: State<Router>, id: SessionIdPath) -> Result<Json<Session>> {
    change_session(router, id, SessionChange::Trash).await
}

pub async fn restore_session(router: State<Router>, id: SessionIdPath) -> Result<Json<Session>> {
    change_session(router, id, SessionChange::Restore).await
}

pub async fn delete_session(router: State<Router>, id: SessionIdPath) -> Result<NoContent> {
    router.change_session(&id, SessionChange::Delete).await?;
    Ok(NoContent)
}

async fn change_session(router: State<Router>, id: SessionIdPath, change: SessionChange) -> Result<Json<Session>> {
    router.change_session(&id, change).await?;
    get_session(router, id).await
}
