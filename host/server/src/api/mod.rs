//! The HTTP API of a routed host. `docs/api.md` is the reference.

mod approvals;
mod body;
mod channels;
mod events;
mod files;
mod records;
mod response;
mod senders;
mod sessions;

use axum::{
    extract::DefaultBodyLimit,
    http::{Method, StatusCode},
    middleware::map_response_with_state,
};
pub(crate) use body::JsonBody;
use chanbox_core::{Dispatcher, Router};
pub(crate) use files::FileDownload;
pub use response::ApiError;
pub(crate) use response::ErrorBody;

use crate::{access::Access, openapi::DocumentedRoutes};

/// Fits the inbox's maximum text length, even with every character JSON-escaped.
const MAX_BODY_BYTES: usize = 4 << 20;

/// The maximum `limit` of a list request.
const MAX_PAGE_SIZE: u32 = 1000;

type Result<T> = std::result::Result<T, ApiError>;

/// Returns every route under `/api`, behind the checks of `access`.
pub fn build_routes(router: Router, access: &Access) -> axum::Router {
    let api =
        define_routes().into_router().fallback(async || ApiError::new(StatusCode::NOT_FOUND, "API route not found"));
    let api = add_common_layers(api, router.listener().dispatcher()).with_state(router);
    axum::Router::new().nest("/api", access.require_token(api))
}

pub(crate) fn define_routes() -> DocumentedRoutes<Router> {
    DocumentedRoutes::new()
        .route(Method::GET, "/sessions", sessions::list_sessions, "Lists sessions, the most recently active first")
        .route(Method::POST, "/sessions", sessions::create_session, "Creates an operator's session")
        .route(Method::GET, "/sessions/{id}", sessions::get_session, "Returns a session")
        .route(Method::PATCH, "/sessions/{id}", sessions::rename_session, "Renames a session")
        .route(Method::DELETE, "/sessions/{id}", sessions::delete_session, "Deletes a session that is in the trash")
        .route(
            Method::GET,
            "/sessions/{id}/history",
            sessions::get_history,
            "Returns a page of a session's conversation",
        )
        .route(Method::POST, "/sessions/{id}/input", sessions::submit_input, "Queues input for a session")
        .route(
            Method::POST,
            "/sessions/{id}/compact",
            sessions::compact_session,
            "Queues a compaction of a session's context",
        )
        .route(Method::POST, "/sessions/{id}/stop", sessions::stop_run, "Cancels a session's run")
        .route(Method::PUT, "/sessions/{id}/offer", sessions::offer_session, "Offers a session to a chat")
        .route(Method::DELETE, "/sessions/{id}/offer", sessions::withdraw_offer, "Withdraws a session's offer")
        .route(Method::POST, "/sessions/{id}/detach", sessions::detach_session, "Detaches a session from its chat")
        .route(Method::POST, "/sessions/{id}/trash", sessions::trash_session, "Moves a session to the trash")
        .route(Method::POST, "/sessions/{id}/restore", sessions::restore_session, "Restores a session from the trash")
        .route(Method::GET, "/approvals", approvals::list_approvals, "Lists the pending approvals")
        .route(Method::POST, "/approvals/{id}", approvals::decide_approval, "Decides an approval")
        .route(Method::GET, "/channels", channels::list_channels, "Returns the channels' configuration")
        .route(Method::PUT, "/channels/{name}", channels::configure_channel, "Adds or changes a channel")
        .route(Method::DELETE, "/channels/{name}", channels::remove_channel, "Removes a channel")
        .route(Method::PUT, "/channels/{name}/senders/{id}", senders::allow_sender, "Allows a sender")
        .route(Method::DELETE, "/channels/{name}/senders/{id}", senders::revoke_sender, "Revokes a sender")
        .route(Method::POST, "/channels/{name}/pairing-codes", senders::issue_pairing_code, "Issues a pairing code")
        .route(Method::GET, "/senders", senders::list_senders, "Lists the recorded senders")
        .route(Method::POST, "/reload", channels::reload_channels, "Applies changes to the config file")
        .route(Method::GET, "/status", records::get_status, "Returns the host's status")
        .route(Method::GET, "/inbox", records::list_items, "Lists inbox items, newest first")
        .route(Method::GET, "/inbox/{id}", records::get_item, "Returns an inbox item")
        .route(Method::POST, "/inbox/{id}/retry", records::retry_item, "Queues an item for a new run")
        .route(Method::POST, "/inbox/{id}/resend", records::resend_item, "Resends an item's undelivered messages")
        .route(Method::POST, "/inbox/{id}/discard", records::discard_item, "Discards an item")
        .route(Method::GET, "/sends", records::list_sends, "Lists recorded sends, newest first")
        .route(Method::GET, "/events", events::stream_events, "Streams the host's events")
        .route(Method::GET, "/input", files::get_input_capabilities, "Returns the content that input may have")
        .route(Method::POST, "/sessions/{id}/uploads", files::create_upload, "Stages a file for input")
        .route(Method::DELETE, "/sessions/{id}/uploads/{upload}", files::discard_upload, "Deletes a staged file")
        .route(Method::GET, "/sessions/{id}/uploads/{upload}/preview", files::get_preview, "Returns an uploaded image")
        .route(
            Method::GET,
            "/sessions/{id}/deliveries/{delivery}/assets/{asset}",
            files::get_asset,
            "Returns a delivered file",
        )
}

/// Adds the body limit, the error format and secret masking.
pub(crate) fn add_common_layers<S>(routes: axum::Router<S>, dispatcher: &Dispatcher) -> axum::Router<S>
where
    S: Clone + Send + Sync + 'static,
{
    routes
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "the method is not allowed for this path")
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response_with_state(dispatcher.clone(), response::finalize_response))
}

fn check_page_size(limit: u32) -> Result<()> {
    if limit > MAX_PAGE_SIZE {
        return Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            format!("`limit` must be at most {MAX_PAGE_SIZE}, got {limit}"),
        ));
    }
    Ok(())
}
