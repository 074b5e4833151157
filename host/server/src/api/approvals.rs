//! `/api/approvals`

use axum::{
    Json,
    extract::{Path, State},
    response::NoContent,
};
use chanbox_core::{Approval, Router};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{JsonBody, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DecisionRequest {
    allow: bool,
}

pub async fn list_approvals(router: State<Router>) -> Result<Json<Vec<Approval>>> {
    Ok(Json(router.list_approvals().await?))
}

pub async fn decide_approval(
    router: State<Router>,
    id: Path<String>,
    JsonBody(body): JsonBody<DecisionRequest>,
) -> Result<NoContent> {
    router.decide_approval(&id, body.allow).await?;
    Ok(NoContent)
}
