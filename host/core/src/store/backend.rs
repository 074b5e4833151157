//! The contract between the host and a database.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;
use serde::Serialize;
use tokio::sync::broadcast;

use super::{
    admission::{Admission, AdmittedItem, NewCommand, OperatorInput, WebhookBacklogLimits},
    claim::{ClaimBatch, ClaimRequest, ClaimResult, ClaimToken, ClaimedItem, RunProgress, SessionState},
    error::Result,
};
use crate::{
    contract::{ChannelName, File, WebhookRequest},
    model::{
        AccountId, Approval, BlobId, ChannelStatus, Chat, Conversation, DeliveryHistory, HostConditions, HostId,
        HostStatus, InboxFilter, InboxItem, InputReceipt, ItemChange, ItemId, NewDelivery, NewFile, NewSend, Page,
        Receipt, RowId, SendFilter, SendId, SendRecord, SendResult, SenderFilter, SenderInfo, SenderRecord, Session,
        SessionChange, SessionFilter, SessionGeneration, SessionId, StoredHistory, TokenUsage, Upload, WebhookId,
    },
    redact::CredentialGuard,
};

/// The minimum retention of a deduplication key. Platforms stop redelivering within days.
pub const DEDUP_KEY_RETENTION: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A hint that stored state has changed, through this host or another. A subscriber that lags must assume any event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreEvent {
    /// An item may have become claimable, or the inbox may have gained capacity.
    InboxChanged,
    /// The approval with this id has a decision.
    ApprovalDecided(String),
    /// A running item may have been marked as stopped.
    StopRequested,
}

/// The numbers of rows that [`StoreBackend::prune_inbox`] deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PruneCounts {
    /// Inbox items, each with the record of its sends.
    pub items: u64,
    /// Sends that belonged to no item.
    pub sends: u64,
    /// Deduplication keys.
    pub duplicate_keys: u64,
}

/// The status that a host writes for other processes.
#[derive(Clone, Debug, Default)]
pub struct StatusUpdate {
    /// The channels whose status has changed.
    pub channels: Vec<ChannelStatus>,
    /// If true, the status of every other channel is deleted.
    pub is_complete: bool,
    /// Replaces the stored conditions.
    pub conditions: HostConditions,
}

/// A database for one or more hosts.
///
/// Each operation is one transaction, unless it says otherwise, and is durable when it returns `Ok`. An operation
/// whose future is dropped is applied whole or not at all. A backend may cache, and must pass
/// `store::backend_tests`.
#[async_trait]
pub trait StoreBackend: Send + Sync {
    /// Subscribes to the events that follow.
    fn subscribe(&self) -> broadcast::Receiver<StoreEvent>;

    // Leases

    /// Registers a host. A backend that supports only one fails with [`StoreError::Locked`] for a second.
    async fn acquire_lease(&self) -> Result<HostId>;

    /// Extends a host's lease, with its claims and channel leases. A host calls this every second.
    async fn renew_lease(&self, host: HostId) -> Result<()>;

    /// Ends a host's lease without waiting for the write, so that a destructor can call it.
    fn release_lease(&self, host: HostId);

    /// Makes `host` the only one that listens on `channel`. Returns false if another live host holds that lease.
    async fn acquire_channel_lease(&self, host: HostId, channel: &ChannelName) -> Result<bool>;

    /// Ends a channel lease, if `host` holds it.
    async fn release_channel_lease(&self, host: HostId, channel: &ChannelName) -> Result<()>;

    // Admission

    /// Finds or creates the account that a channel's `open` returned.
    async fn get_or_create_account(&self, channel: &ChannelName, account: &str) -> Result<AccountId>;

    /// Returns an account's cursor. It reflects every earlier call of `admit_batch`, even one that was dropped.
    async fn get_cursor(&self, account: AccountId) -> Result<Option<String>>;

    /// Commits a batch with its cursor. Returns an element for each of its items: `None` for a duplicate.
    ///
    /// The notice of a new reject that has an origin becomes due.
    async fn admit_batch(&self, admission: Arc<Admission>) -> Result<Vec<Option<AdmittedItem>>>;

    /// Stores a command's deduplication key and applies its stop request, regardless of the admission limits.
    ///
    /// Returns the session of each item that it stopped, or `None` for a duplicate, which has no effect.
    async fn admit_command(&self, command: NewCommand) -> Result<Option<Vec<SessionId>>>;

    /// Queues the operator's input, and binds the staged uploads that it names. An identical repeat is idempotent.
    async fn submit_input(&self, input: OperatorInput) -> Result<InputReceipt>;

    /// Appends a verified request to the backlog of a channel that is not open.
    async fn store_webhook(
        &self,
        channel: &ChannelName,
        request: WebhookRequest,
        limits: WebhookBacklogLimits,
    ) -> Result<()>;

    /// Returns the oldest request in a channel's backlog.
    async fn peek_webhook(&self, channel: &ChannelName) -> Result<Option<(WebhookId, WebhookRequest)>>;

    /// Removes a request from the backlog.
    async fn delete_webhook(&self, id: WebhookId) -> Result<()>;

    // Senders and pairing

    /// Lists senders, the most recently updated first.
    async fn list_senders(&self, filter: SenderFilter) -> Result<Vec<SenderRecord>>;

    /// Returns a counter that increases in each transaction that admits or revokes a sender, through any host.
    async fn get_sender_revision(&self) -> Result<u64>;

    /// Admits a sender. An empty name or conversation id does not overwrite a stored one.
    async fn allow_sender(&self, sender: SenderInfo) -> Result<SenderRecord>;

    /// Deletes a sender's admissions on `channel`, under any connector. Returns false if there was none.
    async fn revoke_sender(&self, channel: &ChannelName, id: &str) -> Result<bool>;

    /// Records those of `senders` that are not admitted as denied now, and keeps the most recent
    /// [`MAX_DENIED_SENDERS`](crate::MAX_DENIED_SENDERS) of each channel.
    async fn record_denied_senders(&self, senders: Vec<SenderInfo>) -> Result<()>;

    /// Stores the digest of a pairing code, and deletes the expired ones. Returns the time at which it expires.
    async fn create_pairing_code(
        &self,
        channel: &ChannelName,
        connector: &str,
        digest: &str,
        lifetime: Duration,
    ) -> Result<SystemTime>;

    /// Deletes the unexpired code with this digest for the sender's channel and connector, and admits the sender.
    ///
    /// Returns false if there is none. Anyone can cause that case, so it should write nothing.
    async fn redeem_pairing_code(&self, digest: &str, sender: SenderInfo) -> Result<bool>;

    // Scheduling

    /// Claims queued items and scheduled resends that are due, without waiting for any.
    ///
    /// A session has at most one running item, and its items from one channel are claimed in order. Channels are
    /// served round-robin, as are the chats of a channel and the sessions of a chat.
    async fn claim_next(&self, request: ClaimRequest) -> Result<ClaimBatch>;

    /// Transfers to `host` the running items of every host whose lease has ended.
    async fn claim_orphaned(&self, host: HostId) -> Result<Vec<ClaimedItem>>;

    /// Lists the claims of `host` whose items are marked as stopped.
    async fn list_stopped_claims(&self, host: HostId) -> Result<Vec<ClaimToken>>;

    /// Counts the queued items of each channel that has any.
    async fn count_queued_items(&self) -> Result<BTreeMap<ChannelName, usize>>;

    /// Moves each chat's queued and failed items from the sessions that no chat owns to that chat's attached session.
    async fn move_items_to_chat_sessions(&self) -> Result<()>;

    /// Makes every queued item due now.
    async fn clear_delays(&self) -> Result<()>;

    /// Stores a run's progress, and marks the claim as having side effects.
    async fn save_progress(&self, claim: &ClaimToken, progress: RunProgress) -> Result<()>;

    /// Stores the message id of the claim's draft, as the `stale_draft_id` of the item's next claim only.
    ///
    /// A send may have replaced the draft of a claim with side effects, so the id is then ignored or discarded.
    async fn save_draft_id(&self, claim: &ClaimToken, message_id: String) -> Result<()>;

    /// Records a send with an unknown outcome. With a claim, it also does what `save_progress` does.
    async fn begin_send(&self, send: NewSend, claim: Option<(&ClaimToken, RunProgress)>) -> Result<SendId>;

    /// Stores the outcome of a send that belongs to no claim.
    async fn settle_send(&self, result: SendResult) -> Result<()>;

    /// Ends a claim, and deletes its approvals.
    async fn finish_claim(&self, claim: &ClaimToken, result: ClaimResult) -> Result<()>;

    /// Marks a notice as due for each chat message that has been queued for `min_age` and has had none.
    async fn flag_overdue_items(&self, min_age: Duration) -> Result<()>;

    /// Lists, in order, up to `limit` items with an id above `after` whose notice is due and that are not running.
    async fn list_due_notices(&self, after: ItemId, limit: usize) -> Result<Vec<InboxItem>>;

    /// Marks as attempted, and returns, those of `ids` whose notice is still due and that are not running.
    async fn take_due_notices(&self, ids: Vec<ItemId>) -> Result<Vec<InboxItem>>;

    /// Makes an attempted notice due again, if its item has changed within `max_age` and is still queued or has failed.
    async fn restore_due_notice(&self, id: ItemId, max_age: Duration) -> Result<()>;

    // Approvals

    /// Stores an undecided approval.
    async fn create_approval(&self, claim: &ClaimToken, approval: Approval) -> Result<()>;

    /// Lists the undecided approvals, oldest first.
    async fn list_approvals(&self) -> Result<Vec<Approval>>;

    /// Stores the decision of `chat`, or of the operator. Returns false if no undecided approval accepts it.
    async fn decide_approval(&self, id: &str, chat: Option<Chat>, allow: bool) -> Result<bool>;

    /// Returns true if an approval has a decision.
    async fn is_approval_decided(&self, id: &str) -> Result<bool>;

    /// Deletes an approval, and returns its decision.
    async fn take_approval(&self, id: &str) -> Result<Option<bool>>;

    // Inbox and sends

    /// Lists items, newest first.
    async fn list_items(&self, filter: InboxFilter) -> Result<Vec<InboxItem>>;

    /// Returns one item.
    async fn get_item(&self, id: ItemId) -> Result<InboxItem>;

    /// Retries, resends or discards an item. A listener in another process notices within about a second.
    async fn change_item(&self, id: ItemId, change: ItemChange) -> Result<InboxItem>;

    /// Lists sends and actions, newest first.
    async fn list_sends(&self, filter: SendFilter) -> Result<Vec<SendRecord>>;

    // Sessions and transcripts

    /// Creates an operator's session.
    async fn create_session(&self, title: String) -> Result<Session>;

    /// Returns one session, even if it is in the trash.
    async fn get_session(&self, id: &SessionId) -> Result<Session>;

    /// Returns the state of a session. One that does not exist is reported as shared and empty.
    async fn get_session_state(&self, id: &SessionId) -> Result<SessionState>;

    /// Lists sessions, the most recently active first.
    async fn list_sessions(&self, filter: SessionFilter) -> Result<Vec<Session>>;

    /// Lists the sessions outside the trash that `chat` owns or has been offered, the most recently active first.
    async fn list_chat_sessions(&self, chat: Chat, limit: u32) -> Result<Vec<Session>>;

    /// Applies an operator's change. After a deletion, the session's text is in none of the database's files.
    async fn change_session(&self, id: &SessionId, change: SessionChange) -> Result<()>;

    /// Overwrites the secrets of `guard` in everything that is stored for a session.
    async fn mask_session(&self, id: &SessionId, guard: CredentialGuard) -> Result<()>;

    /// Returns the stored part of a page. Its `seq`, `run` and `approvals` are empty.
    async fn get_conversation(&self, id: &SessionId, page: Page) -> Result<Conversation>;

    /// Returns a session's current context. A corrupt row is omitted.
    async fn load_history(&self, id: &SessionId) -> Result<StoredHistory>;

    /// Returns the content of those of `ids` that exist.
    async fn load_blobs(&self, ids: Vec<BlobId>) -> Result<HashMap<BlobId, Bytes>>;

    /// Replaces a session's summary, and moves the start of its context forward to `keep_from`.
    async fn compact_history(&self, id: &SessionId, summary: String, keep_from: RowId) -> Result<()>;

    /// Stores the usage of a compaction that has no inbox item.
    async fn record_usage(&self, id: &SessionId, usage: TokenUsage) -> Result<()>;

    // Deliveries

    /// Stores a delivery with its files, if its session is not in the trash and contains the call that made it.
    async fn create_delivery(&self, delivery: NewDelivery) -> Result<Receipt>;

    /// Looks up a delivery, to determine whether a commit that reported an error was applied.
    async fn find_delivery(&self, id: &str) -> Result<Option<Receipt>>;

    /// Lists the deliveries of a session that is not in the trash.
    async fn list_deliveries(&self, session: &SessionId) -> Result<DeliveryHistory>;

    /// Returns a delivered file of a session that is not in the trash.
    async fn read_asset(&self, session: &SessionId, delivery_id: &str, asset_id: &str) -> Result<File>;

    // Uploads

    /// Returns the generation of a session that is not in the trash.
    async fn get_session_generation(&self, session: &SessionId) -> Result<SessionGeneration>;

    /// Stages a file, if the session is still at `generation` and the staging limits allow it.
    async fn stage_upload(&self, session: &SessionId, generation: SessionGeneration, file: NewFile) -> Result<Upload>;

    /// Returns the metadata of a staged or admitted file.
    async fn find_upload(&self, session: &SessionId, id: &str) -> Result<Option<Upload>>;

    /// Deletes a staged file.
    async fn discard_upload(&self, session: &SessionId, id: &str) -> Result<()>;

    /// Returns an admitted file whose session is not in the trash and, if given, is `session`.
    async fn read_upload(&self, session: Option<&SessionId>, id: &str) -> Result<File>;

    /// Deletes the files that have been staged for [`STAGED_UPLOAD_LIFETIME`](crate::STAGED_UPLOAD_LIFETIME).
    async fn expire_uploads(&self) -> Result<()>;

    // Status and maintenance

    /// Returns the host's status. The cost does not grow with the number of finished items.
    async fn get_status(&self) -> Result<HostStatus>;

    /// Stores the part of the status that only a running host knows.
    async fn publish_status(&self, update: StatusUpdate) -> Result<()>;

    /// Deletes the items that have been done or discarded for `min_age`, with their sends, in several transactions.
    ///
    /// Deduplication keys are kept for at least [`DEDUP_KEY_RETENTION`].
    async fn prune_inbox(&self, min_age: Duration) -> Result<PruneCounts>;

    /// Deletes the items that failed or were quarantined `min_age` ago, the runs of that age from each transcript with
    /// their files and deliveries, and the sessions that have been inactive for that long and have no items. It uses
    /// several transactions.
    async fn prune_sessions(&self, min_age: Duration) -> Result<()>;

    /// Writes a consistent copy of the database to a new file that only its owner can read.
    async fn write_backup(&self, path: &Path) -> Result<()>;
}
