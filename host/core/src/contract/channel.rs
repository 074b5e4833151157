use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Activity, Attachment, Batch, ChannelError, ChannelName, Delivery, Descriptor, Draft, Entry, ExecutionEvent, File,
    Outbound, ReceiveError, Verdict, WebhookRequest,
};
use tokio_util::sync::CancellationToken;

use crate::util::{JsonObject, Secret};

/// One connection to a chat platform: a sandboxed connector, or an embedder's own code.
///
/// Calls may be concurrent, and the host cancels one by dropping its future. It makes only the calls that the
/// [`Descriptor`] declares.
#[async_trait]
pub trait Channel: Send + Sync {
    /// The configured name. Queued input is stored under it.
    fn name(&self) -> &ChannelName;

    /// The channel's capabilities. The host reads them once, when the channel is added.
    fn descriptor(&self) -> Descriptor;

    /// The channel's credentials, which the host masks in everything that it passes to a connector, a model or a log.
    fn secrets(&self) -> Vec<Secret> {
        Vec::new()
    }

    /// Diagnostics for `chanbox status`.
    fn health(&self) -> Health {
        Health::default()
    }

    /// Connects, and returns the account's stable id. Cursors and deduplication keys are scoped to that id.
    async fn open(&self) -> Result<String, ChannelError> {
        Ok(String::new())
    }

    /// The name of the implementation. A stored admission applies only under the same name, since another platform's
    /// ids name other people.
    fn connector_name(&self) -> &str {
        ""
    }

    /// After `open`, a link that makes its visitor send `/pair`, with `{code}` in place of the code.
    fn pairing_url(&self) -> Option<String> {
        None
    }

    /// Passes events to `sink`, starting after `cursor`. `Ok` means that a finite source has ended.
    async fn listen(&self, _sink: Arc<dyn Sink>, _cursor: Option<String>) -> Result<(), ChannelError> {
        Err(ChannelError::unsupported("listening"))
    }

    /// Authenticates a webhook request while the channel is not open. The host stores a request that passes for
    /// [`parse_webhook`](Self::parse_webhook), so accepting every request lets anyone fill that backlog.
    fn verify_webhook(&self, _request: &WebhookRequest) -> Result<(), ChannelError> {
        Ok(())
    }

    /// Authenticates a webhook request and parses its entries. An inauthentic request fails as
    /// [`Unverified`](super::ErrorKind::Unverified).
    async fn webhook(&self, _request: WebhookRequest) -> Result<Vec<Entry>, ChannelError> {
        Err(ChannelError::unsupported("webhooks"))
    }

    /// Parses a stored request that passed [`verify_webhook`](Self::verify_webhook) on arrival.
    ///
    /// Override this if verification checks a timestamp, which may have expired since.
    async fn parse_webhook(&self, request: WebhookRequest) -> Result<Vec<Entry>, ChannelError> {
        self.webhook(request).await
    }

    /// Makes one attempt to send.
    ///
    /// When `cancel` fires, the future is polled once more and may return the true outcome.
    /// If it does not, it is dropped and the outcome is unknown.
    async fn send(&self, _message: &Outbound, _cancel: &CancellationToken) -> Result<Delivery, ChannelError> {
        Err(ChannelError::unsupported("sending"))
    }

    /// Begins `draft`, or replaces its text with that of `message`, which is the whole reply so far.
    ///
    /// Set `draft.message_id` as soon as a message exists, even if the call then fails. An error without `retry_after`
    /// ends the updates of this draft.
    async fn update_draft(&self, _draft: &mut Draft, _message: &Outbound) -> Result<(), ChannelError> {
        Err(ChannelError::unsupported("drafts"))
    }

    /// Like [`send`](Self::send), but edits the draft's message instead of posting the first one.
    ///
    /// Clear `draft.message_id` if that message is, or may be, part of the reply. Otherwise the host deletes it.
    async fn replace_draft(
        &self,
        _draft: &mut Draft,
        message: &Outbound,
        cancel: &CancellationToken,
    ) -> Result<Delivery, ChannelError> {
        self.send(message, cancel).await
    }

    /// Deletes the draft's message. `message` has only the destination and the thread.
    async fn delete_draft(&self, _draft: &Draft, _message: &Outbound) -> Result<(), ChannelError> {
        Err(ChannelError::unsupported("drafts"))
    }

    /// Makes one attempt at a declared action, whose arguments the host has validated. `cancel` is as for `send`.
    async fn action(
        &self,
        _name: &str,
        _arguments: &JsonObject,
        _cancel: &CancellationToken,
    ) -> Result<JsonObject, ChannelError> {
        Err(ChannelError::unsupported("actions"))
    }

    /// Shows a run's progress.
    async fn on_event(&self, _event: &ExecutionEvent) -> Result<(), ChannelError> {
        Ok(())
    }

    /// Starts or stops the typing indicator.
    async fn activity(&self, _activity: &Activity) -> Result<(), ChannelError> {
        Ok(())
    }

    /// Downloads an attachment, and fails if it exceeds `max_bytes`.
    async fn fetch_attachment(&self, _attachment: &Attachment, _max_bytes: u64) -> Result<File, ChannelError> {
        Err(ChannelError::unsupported("downloads"))
    }

    /// Disconnects. Called after the last other call, even if `open` failed.
    async fn close(&self) {}
}

/// The destination of a listening channel's events: the host's inbox, or an embedder's own.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Stores the batch and its cursor atomically, and returns one verdict for each entry.
    ///
    /// `Ok` lets the channel acknowledge its source, so it must mean that the batch is durable.
    /// Under backpressure the call waits, for at most `timeout`.
    async fn receive(&self, batch: Batch, timeout: Option<Duration>) -> Result<Vec<Verdict>, ReceiveError>;

    /// Returns true if this sender is admitted in every conversation, or if this is the id of a conversation whose
    /// members are all admitted there.
    fn allows(&self, sender_id: &str) -> bool;
}

/// The diagnostics that a channel reports about itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    /// The time of the last data from its source, including an empty poll.
    pub last_progress: Option<SystemTime>,
    /// Persistent problems that the connector reports, by its own keys. Safe to print.
    pub conditions: BTreeMap<String, String>,
    /// Fuel consumed by all its calls.
    pub fuel_used: u64,
    /// Bytes of guest memory in use.
    pub memory_used: u64,
    /// The peak memory of any one instance, in bytes.
    pub memory_peak: u64,
}
