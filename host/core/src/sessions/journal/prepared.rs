//! A delivery between its checks and its one write.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Journal;
use crate::{
    contract::{ChannelError, ChannelName, File, Outbound, Outcome, SendCapabilities, check_content},
    dispatch::Invocation,
    model::{CallOrigin, NewDelivery, NewFile, Receipt, SEND_TOOL, generate_random_id},
    store::{Store, StoreError},
    util::{Escaped, is_plain_filename},
};

/// A checked message with its id, which can be committed once.
#[must_use = "nothing is delivered before `commit`"]
pub struct PreparedDelivery {
    journal: Journal,
    invocation: Invocation,
    delivery: NewDelivery,
    progress: DeliveryProgress,
}

/// The state of a prepared delivery.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum DeliveryOutcome {
    /// Not committed yet.
    #[default]
    Prepared,
    /// The write is in progress.
    Pending,
    /// Stored.
    Committed(Arc<Receipt>),
    /// Known not to be stored.
    Failed,
    /// The write was not confirmed, and the database could not be read to check.
    Unknown,
}

/// Tracks a prepared delivery, even after the future of its commit is dropped.
#[derive(Clone, Debug, Default)]
pub struct DeliveryProgress(Arc<Mutex<DeliveryOutcome>>);

impl DeliveryProgress {
    /// The current state.
    pub fn outcome(&self) -> DeliveryOutcome {
        self.0.lock().clone()
    }

    fn set_result(&self, result: &Result<Arc<Receipt>, ChannelError>) {
        *self.0.lock() = match result {
            Ok(receipt) => DeliveryOutcome::Committed(receipt.clone()),
            Err(error) if error.outcome == Outcome::Unknown => DeliveryOutcome::Unknown,
            Err(_) => DeliveryOutcome::Failed,
        };
    }
}

impl PreparedDelivery {
    pub(super) fn new(
        journal: Journal,
        invocation: &Invocation,
        channel: &ChannelName,
        message: &Outbound,
        capabilities: &SendCapabilities,
    ) -> Result<Self, ChannelError> {
        let origin = require_send_call(invocation)?;
        if message.destination != *origin.session_id {
            let session = Escaped::new(&origin.session_id);
            return Err(ChannelError::invalid(format!("`{channel}` delivers only to this session, `{session}`")));
        }
        if !message.thread_id.is_empty() || !message.reply_to.is_empty() || !message.metadata.is_empty() {
            return Err(ChannelError::unsupported("threads, replies or metadata"));
        }
        check_content(message, Some(capabilities))?;
        let mut files = message.files.clone();
        for File { filename, media_type, .. } in &mut files {
            if !is_plain_filename(filename) {
                let filename = Escaped::truncated(filename, 80);
                return Err(ChannelError::invalid(format!("`{filename}` is not a plain filename")));
            }
            media_type.make_ascii_lowercase();
        }
        let delivery = NewDelivery {
            id: generate_random_id(),
            origin,
            channel: channel.clone(),
            format: message.format,
            text: message.text.clone(),
            files: files.into_iter().map(NewFile::from).collect(),
        };
        Ok(Self { journal, invocation: invocation.clone(), delivery, progress: DeliveryProgress::default() })
    }

    /// The id that the delivery will have.
    pub fn id(&self) -> &str {
        &self.delivery.id
    }

    /// A handle that tracks its state.
    pub fn progress(&self) -> DeliveryProgress {
        self.progress.clone()
    }

    /// Checks the authority again, writes the text and every file in one transaction, and notifies the subscribers.
    ///
    /// Once polled, it completes even if the future is dropped. An unconfirmed write is looked up, never repeated.
    pub async fn commit(self) -> Result<Arc<Receipt>, ChannelError> {
        let Self { journal, invocation, delivery, progress } = self;
        require_send_call(&invocation).inspect_err(|error| progress.set_result(&Err(error.clone())))?;
        *progress.0.lock() = DeliveryOutcome::Pending;
        let task = tokio::spawn(async move {
            let result = write_delivery(&journal.store, delivery).await.map(Arc::new);
            progress.set_result(&result);
            if let Ok(receipt) = &result {
                let _ = journal.notices.send(receipt.to_notice());
            }
            result
        });
        task.await.unwrap_or_else(|_| Err(build_unconfirmed_error(&StoreError::Closed)))
    }
}

async fn write_delivery(store: &Store, delivery: NewDelivery) -> Result<Receipt, ChannelError> {
    let id = delivery.id.clone();
    match store.create_delivery(delivery).await {
        Ok(receipt) => Ok(receipt),
        Err(error) => resolve_failed_write(&error, store.find_delivery(&id).await),
    }
}

/// A commit that reports an error may still have happened, so the result of a lookup decides.
pub(super) fn resolve_failed_write(
    error: &StoreError,
    lookup: Result<Option<Receipt>, StoreError>,
) -> Result<Receipt, ChannelError> {
    match lookup {
        Ok(Some(receipt)) => Ok(receipt),
        Ok(None) => Err(ChannelError::failed(format!("nothing was delivered: {error}"))),
        Err(_) => Err(build_unconfirmed_error(error)),
    }
}

fn require_send_call(invocation: &Invocation) -> Result<CallOrigin, ChannelError> {
    invocation.origin().filter(|origin| origin.tool_name == SEND_TOOL).ok_or_else(build_unauthorized_error)
}

pub(super) fn build_unauthorized_error() -> ChannelError {
    ChannelError::invalid(format!("only a run's own {SEND_TOOL} call can deliver to a built-in channel"))
}

fn build_unconfirmed_error(error: &StoreError) -> ChannelError {
    ChannelError::failed(format!("the delivery may have been saved: {error}")).with_outcome(Outcome::Unknown)
}
