//! `/api/senders`, and each channel's senders and pairing codes.

use axum::{
    Json,
    extract::{Path, Query, State},
    http::StatusCode,
};
use chanbox_core::{ChannelName, PairingCode, Revocation, Router, SenderFilter, SenderManager, SenderRecord};

use super::Result;

pub async fn list_senders(
    router: State<Router>,
    Query(filter): Query<SenderFilter>,
) -> Result<Json<Vec<SenderRecord>>> {
    Ok(Json(SenderManager::new(router.listener()).list_senders(filter).await?))
}

pub async fn allow_sender(
    router: State<Router>,
    Path((channel, id)): Path<(ChannelName, String)>,
) -> Result<Json<SenderRecord>> {
    Ok(Json(SenderManager::new(router.listener()).allow_sender(channel, &id).await?))
}

pub async fn revoke_sender(
    router: State<Router>,
    Path((channel, id)): Path<(ChannelName, String)>,
) -> Result<Json<Revocation>> {
    Ok(Json(SenderManager::new(router.listener()).revoke_sender(channel, &id).await?))
}

pub async fn issue_pairing_code(
    router: State<Router>,
    Path(channel): Path<ChannelName>,
) -> Result<(StatusCode, Json<PairingCode>)> {
    Ok((StatusCode::CREATED, Json(SenderManager::new(router.listener()).issue_pairing_code(channel).await?)))
}
