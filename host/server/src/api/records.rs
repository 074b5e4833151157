//! `/api/status`, `/api/inbox` and `/api/sends`

use axum::{
    Json,
    extract::{Path, Query, State},
};
use chanbox_core::{HostStatus, InboxFilter, InboxItem, ItemChange, ItemId, Router, SendFilter, SendRecord};

use super::{Result, check_page_size};

pub async fn get_status(router: State<Router>) -> Result<Json<HostStatus>> {
    let listener = router.listener();
    let stored_status = listener.store().get_status().await?;
    Ok(Json(HostStatus { channels: listener.list_channels(), conditions: listener.get_conditions(), ..stored_status }))
}

pub async fn list_items(router: State<Router>, Query(filter): Query<InboxFilter>) -> Result<Json<Vec<InboxItem>>> {
    check_page_size(filter.limit)?;
    Ok(Json(router.listener().store().list_items(filter).await?))
}

pub async fn get_item(router: State<Router>, Path(id): Path<ItemId>) -> Result<Json<InboxItem>> {
    Ok(Json(router.listener().store().get_item(id).await?))
}

pub async fn retry_item(router: State<Router>, Path(id): Path<ItemId>) -> Result<Json<InboxItem>> {
    Ok(Json(router.change_item(id, ItemChange::Retry).await?))
}

pub async fn resend_item(router: State<Router>, Path(id): Path<ItemId>) -> Result<Json<InboxItem>> {
    Ok(Json(router.change_item(id, ItemChange::Resend).await?))
}

pub async fn discard_item(router: State<Router>, Path(id): Path<ItemId>) -> Result<Json<InboxItem>> {
    Ok(Json(router.change_item(id, ItemChange::Discard).await?))
}

pub async fn list_sends(router: State<Router>, Query(filter): Query<SendFilter>) -> Result<Json<Vec<SendRecord>>> {
    check_page_size(filter.limit)?;
    Ok(Json(router.listener().store().list_sends(filter).await?))
}
