//! Admission for sources that call the host and cannot hold a backlog. Some, such as GitHub, never redeliver.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::{
    admission::{Admitter, InboxSink},
    handle::ChannelHandle,
    instance::{ChannelInstance, catch_panic},
};
use crate::{
    contract::{Batch, ChannelError, Entry, ErrorKind, ReceiveError, Reject, Verdict, WebhookRequest},
    model::{AccountId, ChannelState},
    store::{StoreError, WebhookBacklogLimits},
};

const BACKLOG_LIMITS: WebhookBacklogLimits = WebhookBacklogLimits { request_count: 10_000, total_bytes: 256 << 20 };

/// The time for which a request waits for a channel that is opening, before it goes to the backlog.
const OPEN_TIMEOUT: Duration = Duration::from_secs(2);

/// A webhook request was not stored, so it must not be acknowledged.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WebhookError {
    /// No channel with that name receives webhooks.
    #[error("no channel of that name takes webhooks")]
    NoSuchChannel,
    /// The request failed authentication. The reason is for the log, not for the sender.
    #[error("{0}")]
    Unverified(String),
    /// The inbox and the channel's overflow, or its backlog, are full. A later retry may succeed.
    #[error("the inbox and its overflow are full")]
    Full,
    /// The connector could not parse the request. The message is safe to print.
    #[error("the connector failed: {0}")]
    Connector(ChannelError),
    /// The write failed, or the entries exceed a limit.
    #[error("{0}")]
    NotStored(String),
}

/// Admits a request's entries if its channel is open, and otherwise stores the verified request in the backlog.
pub(crate) async fn receive_webhook(
    admitter: &Arc<Admitter>,
    channel: &str,
    request: WebhookRequest,
) -> Result<Vec<Verdict>, WebhookError> {
    let handle = admitter.registry.get(channel).filter(|handle| handle.instance().binding.descriptor.receives_webhooks);
    let handle = handle.ok_or(WebhookError::NoSuchChannel)?;
    let result = admit_or_store(admitter, &handle, request).await;
    if let Err(error) = &result
        && handle.try_acquire_log_permit()
    {
        tracing::warn!(channel = %handle.name, %error, "rejected a webhook request");
    }
    result
}

async fn admit_or_store(
    admitter: &Arc<Admitter>,
    handle: &Arc<ChannelHandle>,
    request: WebhookRequest,
) -> Result<Vec<Verdict>, WebhookError> {
    let is_verified = get_ready_account(&handle.instance()).is_none();
    if is_verified {
        verify_request(admitter, handle, &request).await?;
        let mut instances = handle.instance.subscribe();
        let _ = tokio::time::timeout(OPEN_TIMEOUT, instances.wait_for(|instance| !is_about_to_open(instance))).await;
    }

    let _lock = handle.webhook_lock.read().await;
    let instance = handle.instance();
    let in_flight = instance.binding.calls.token();
    if let Some(account) = get_ready_account(&instance) {
        let parsing = catch_panic(instance.binding.channel.webhook(request.clone()));
        if let Some(entries) = instance.retired.run_until_cancelled(parsing).await {
            let entries = entries.map_err(|error| convert_channel_error(admitter, handle, error))?;
            let sink = InboxSink { admitter: admitter.clone(), handle: handle.clone(), instance, account };
            return sink.admit_batch(Batch { entries, cursor: None }, Some(Duration::ZERO)).await.map_err(|error| {
                match error {
                    ReceiveError::Full => WebhookError::Full,
                    ReceiveError::Failed(reason) => WebhookError::NotStored(reason),
                }
            });
        }
    }
    drop(in_flight);

    if !is_verified {
        verify_request(admitter, handle, &request).await?;
    }
    match admitter.store.store_webhook(&handle.name, request, BACKLOG_LIMITS).await {
        Ok(()) => Ok(Vec::new()),
        Err(StoreError::InboxFull) => Err(WebhookError::Full),
        Err(error) => Err(WebhookError::NotStored(error.to_string())),
    }
}

fn get_ready_account(instance: &ChannelInstance) -> Option<AccountId> {
    let is_ready =
        instance.is_backlog_drained.load(Ordering::Acquire) && instance.is_open() && !instance.retired.is_cancelled();
    if is_ready { instance.account() } else { None }
}

fn is_about_to_open(instance: &ChannelInstance) -> bool {
    matches!(instance.state(), ChannelState::Opening | ChannelState::Listening)
        && !instance.is_backlog_drained.load(Ordering::Acquire)
        && !instance.retired.is_cancelled()
}

async fn verify_request(
    admitter: &Admitter,
    handle: &ChannelHandle,
    request: &WebhookRequest,
) -> Result<(), WebhookError> {
    let verified = catch_panic(async { handle.instance().binding.channel.verify_webhook(request) }).await;
    verified.map_err(|error| convert_channel_error(admitter, handle, error))
}

fn convert_channel_error(admitter: &Admitter, handle: &ChannelHandle, mut error: ChannelError) -> WebhookError {
    error.message = admitter.secrets.sanitize_for_log(&error.message);
    // Anyone can send an unauthenticated request, so one does not affect the channel's status.
    if error.kind == ErrorKind::Unverified {
        return WebhookError::Unverified(error.message);
    }
    handle.instance().record_error(error.clone());
    WebhookError::Connector(error)
}

/// Admits the stored requests in order, then lets new ones bypass the backlog.
///
/// A crash between admitting a request and deleting it is harmless, since admission deduplicates.
pub(super) async fn drain_backlog(sink: &InboxSink) -> Result<(), ChannelError> {
    let store = &sink.admitter.store;
    loop {
        let lock = sink.handle.webhook_lock.write().await;
        let Some((id, request)) = store.peek_webhook(&sink.handle.name).await? else {
            sink.instance.is_backlog_drained.store(true, Ordering::Release);
            sink.admitter.registry.publish_state(&sink.handle);
            return Ok(());
        };
        drop(lock);
        let body = request.body.clone();
        let entries = match catch_panic(sink.instance.binding.channel.parse_webhook(request)).await {
            Ok(entries) => entries,
            Err(error) if error.kind == ErrorKind::Unverified => {
                tracing::warn!(channel = %sink.handle.name, "dropped a stored webhook request that failed verification");
                Vec::new()
            }
            Err(error) => {
                vec![Entry::Reject(Reject {
                    origin: None,
                    id: String::new(),
                    reason: error.message,
                    raw: String::from_utf8_lossy(&body).into(),
                })]
            }
        };
        let admitted = sink.admit_batch(Batch { entries, cursor: None }, None).await;
        admitted.map_err(|error| ChannelError::failed(error.to_string()))?;
        store.delete_webhook(id).await?;
    }
}
