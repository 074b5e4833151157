//! `/api/channels` and `/api/reload`. Each change responds with the resulting configuration.

use axum::{
    Json,
    extract::{Path, Query, State},
};
use chanbox_core::{ChannelChange, ChannelName, Configuration, Router};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{JsonBody, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevisionQuery {
    revision: String,
}

pub async fn list_channels(router: State<Router>) -> Result<Json<Configuration>> {
    Ok(Json(router.channel_manager()?.get_configuration().await?))
}

pub async fn configure_channel(
    router: State<Router>,
    Path(name): Path<ChannelName>,
    JsonBody(change): JsonBody<ChannelChange>,
) -> Result<Json<Configuration>> {
    router.channel_manager()?.configure_channel(name, change).await?;
    list_channels(router).await
}

pub async fn remove_channel(
    router: State<Router>,
    Path(name): Path<ChannelName>,
    Query(query): Query<RevisionQuery>,
) -> Result<Json<Configuration>> {
    router.channel_manager()?.remove_channel(name, query.revision).await?;
    list_channels(router).await
}

pub async fn reload_channels(router: State<Router>) -> Result<Json<Configuration>> {
    router.channel_manager()?.reload_channels().await?;
    list_channels(router).await
}
