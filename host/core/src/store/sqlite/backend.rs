//! Runs each operation of the contract on the writer thread or on a read connection.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::broadcast;

use super::{
    admission, approvals, blobs, claims,
    columns::Timestamp,
    commands, file, inbox, journal, leases,
    maintenance::{self, PRUNE_DEDUP_KEYS, PRUNE_FAILED_ITEMS, PRUNE_ITEMS, PRUNE_SENDS, PruneRule},
    readers::{ReaderPool, run_blocking},
    ready_queue::{Flow, QueueEntry, ReadyQueue},
    schema, senders, sends, sessions, status, transcript, uploads, usage, webhooks,
    writer::Writer,
};
use crate::{
    contract::{ChannelName, File, WebhookRequest},
    model::{
        AccountId, Approval, BlobId, Chat, Conversation, DeliveryHistory, HostId, HostStatus, InboxFilter, InboxItem,
        InputReceipt, ItemChange, ItemId, ItemState, NewDelivery, NewFile, NewSend, Page, Receipt, RowId, RunId,
        SendFilter, SendId, SendRecord, SendResult, SenderFilter, SenderInfo, SenderRecord, SenderState, Session,
        SessionChange, SessionFilter, SessionGeneration, SessionId, StoredHistory, TokenUsage, Upload, WebhookId,
    },
    redact::CredentialGuard,
    store::{
        Admission, AdmittedItem, ClaimBatch, ClaimRequest, ClaimResult, ClaimToken, ClaimedItem, DEDUP_KEY_RETENTION,
        NewCommand, OperatorInput, PruneCounts, Result, RunProgress, SessionState, StatusUpdate, StoreBackend,
        StoreError, StoreEvent, WebhookBacklogLimits,
    },
    util::MAX_RETRY_AFTER,
};

/// The number of events that a subscriber may lag by.
const EVENT_BUFFER_SIZE: usize = 256;

pub(crate) struct SqliteBackend {
    path: PathBuf,
    readers: Arc<ReaderPool>,
    cache: Arc<InboxCache>,
    is_leased: Arc<AtomicBool>,
    writer: Writer,
    /// Declared after the writer, so that the next host finds the file closed.
    lock: Option<std::fs::File>,
}

/// The in-memory view of the inbox. The writer thread updates it in commit order.
struct InboxCache {
    queue: Mutex<ReadyQueue>,
    /// The count of the operator's changes that `queue` reflects.
    change_count: AtomicI64,
    events: broadcast::Sender<StoreEvent>,
}

impl InboxCache {
    fn update_queue(&self, update: impl FnOnce(&mut ReadyQueue)) {
        update(&mut self.queue.lock());
        let _ = self.events.send(StoreEvent::InboxChanged);
    }
}

impl SqliteBackend {
    pub fn open(path: &Path) -> Result<Self> {
        let path = file::create_if_missing(path)?;
        let mut connection = schema::connect(&path)?;
        let lock = file::acquire_lock(&path)?;
        file::make_private(&path)?;
        schema::migrate(&mut connection, &path)?;
        Self::new(path, connection, Some(lock))
    }

    pub fn attach(path: &Path) -> Result<Self> {
        let path = file::resolve_existing(path)?;
        let connection = schema::connect(&path)?;
        schema::require_current_version(&connection, &path)?;
        Self::new(path, connection, None)
    }

    fn new(path: PathBuf, connection: Connection, lock: Option<std::fs::File>) -> Result<Self> {
        let cache = InboxCache {
            queue: Mutex::default(),
            change_count: AtomicI64::default(),
            events: broadcast::Sender::new(EVENT_BUFFER_SIZE),
        };
        Ok(Self {
            writer: Writer::start(connection).map_err(StoreError::wrap_io(&path))?,
            readers: ReaderPool::new(path.clone()),
            cache: Arc::new(cache),
            is_leased: Arc::default(),
            path,
            lock,
        })
    }

    /// Queues `change` immediately, and resolves once it is on disk.
    pub(super) fn write<T, F>(&self, change: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T> + Send + 'static,
    {
        self.writer.submit(change, |result| result)
    }

    /// Like [`write`](Self::write), and passes the result to `update`, even if the future is dropped.
    async fn write_and_update_queue<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
        update: impl FnOnce(&mut ReadyQueue, Option<&T>) + Send + 'static,
    ) -> Result<T> {
        let cache = self.cache.clone();
        let on_complete = move |result: Result<T>| {
            cache.update_queue(|queue| update(queue, result.as_ref().ok()));
            result
        };
        self.writer.submit(change, on_complete).await
    }

    /// Applies `change`, and then rebuilds the queue from the database.
    async fn write_and_reload_queue<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cache = self.cache.clone();
        let change = |connection: &Connection| {
            Ok((change(connection)?, claims::list_claimable(connection)?, inbox::count_changes(connection)?))
        };
        let on_complete = move |result: Result<_>| {
            let (value, entries, change_count) = result?;
            cache.change_count.store(change_count, Ordering::Relaxed);
            cache.update_queue(|queue| queue.reload(entries));
            Ok(value)
        };
        self.writer.submit(change, on_complete).await
    }

    /// Runs `query` on one snapshot of the database.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.readers.clone().read(query).await
    }

    /// Sleeps for as long as the write took: SQLite's write lock has no queue, so another process needs gaps.
    async fn write_in_background<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let start_time = Instant::now();
        let value = self.write(change).await?;
        tokio::time::sleep(start_time.elapsed()).await;
        Ok(value)
    }

    async fn prune_table(&self, rule: &'static PruneRule, min_age: Duration) -> Result<u64> {
        let cutoff = Timestamp::before_now(min_age);
        let mut last_key = None;
        let mut deleted_count = 0;
        loop {
            let keys = self.read(move |connection| rule.select_chunk(connection, last_key, cutoff)).await?;
            last_key = keys.last().cloned();
            if keys.is_empty() {
                return Ok(deleted_count);
            }
            deleted_count += self.write_in_background(move |connection| rule.delete_chunk(connection, &keys)).await?;
        }
    }

    /// Shrinks the files, and removes the remaining copies of deleted text.
    async fn reclaim_space(&self) -> Result<()> {
        while self.write_in_background(maintenance::release_free_pages).await? {}
        let path = self.path.clone();
        run_blocking(move || maintenance::truncate_wal(&path)).await
    }
}

/// Evaluates to a `move` closure over a connection that owns a copy of each listed reference.
macro_rules! with_owned {
    ($($name:ident),+ => |$connection:ident| $body:expr) => {{
        $(let $name = $name.to_owned();)+
        move |$connection: &Connection| $body
    }};
}

#[async_trait]
impl StoreBackend for SqliteBackend {
    fn subscribe(&self) -> broadcast::Receiver<StoreEvent> {
        self.cache.events.subscribe()
    }

    async fn acquire_lease(&self) -> Result<HostId> {
        if self.lock.is_none() {
            return Err(StoreError::Attached(self.path.clone()));
        }
        if self.is_leased.swap(true, Ordering::AcqRel) {
            return Err(StoreError::Locked(self.path.clone()));
        }
        self.cache.update_queue(|queue| *queue = ReadyQueue::default());
        let acquired = self.write_and_reload_queue(leases::acquire_lease).await;
        acquired.inspect_err(|_| self.is_leased.store(false, Ordering::Release))
    }

    /// Writes nothing, since the file lock keeps the lease alive. It picks up the changes of other processes.
    async fn renew_lease(&self, host: HostId) -> Result<()> {
        let query = move |connection: &Connection| {
            leases::require_lease(connection, host)?;
            inbox::count_changes(connection)
        };
        if self.read(query).await? != self.cache.change_count.load(Ordering::Relaxed) {
            self.write_and_reload_queue(|_| Ok(())).await?;
        }
        Ok(())
    }

    fn release_lease(&self, host: HostId) {
        // The write is queued without polling its future.
        drop(self.write(move |connection| leases::release_lease(connection, host)));
        self.is_leased.store(false, Ordering::Release);
    }

    async fn acquire_channel_lease(&self, host: HostId, channel: &ChannelName) -> Result<bool> {
        self.write(with_owned!(channel => |connection| leases::acquire_channel_lease(connection, host, &channel))).await
    }

    async fn release_channel_lease(&self, host: HostId, channel: &ChannelName) -> Result<()> {
        self.write(with_owned!(channel => |connection| leases::release_channel_lease(connection, host, &channel))).await
    }

    async fn get_or_create_account(&self, channel: &ChannelName, account: &str) -> Result<AccountId> {
        let change = with_owned!(channel, account => |connection| admission::get_or_create_account(connection, &channel, &account));
        self.write(change).await
    }

    /// Reads on the writer thread, behind any batch that is still in flight.
    async fn get_cursor(&self, account: AccountId) -> Result<Option<String>> {
        self.write(move |connection| admission::get_cursor(connection, account)).await
    }

    async fn admit_batch(&self, admission: Arc<Admission>) -> Result<Vec<Option<AdmittedItem>>> {
        let channel = admission.channel.clone();
        let item_count = admission.items.len();
        if !self.cache.queue.lock().try_reserve(&channel, item_count, admission.limits) {
            return Err(StoreError::InboxFull);
        }
        let change = move |connection: &Connection| admission::admit_batch(connection, &admission);
        let update = move |queue: &mut ReadyQueue, entries: Option<&Vec<Option<QueueEntry>>>| {
            queue.release_reservation(&channel, item_count);
            entries.into_iter().flatten().flatten().for_each(|entry| queue.push(entry.clone()));
        };
        let entries = self.write_and_update_queue(change, update).await?;
        let to_admitted = |QueueEntry { id, session, .. }| AdmittedItem { id, session };
        Ok(entries.into_iter().map(|entry| entry.map(to_admitted)).collect())
    }

    async fn admit_command(&self, command: NewCommand) -> Result<Option<Vec<SessionId>>> {
        let events = self.cache.events.clone();
        let has_stopped_item = |sessions: &Option<Vec<SessionId>>| sessions.iter().flatten().next().is_some();
        let on_complete = move |result: Result<_>| {
            if result.as_ref().is_ok_and(has_stopped_item) {
                let _ = events.send(StoreEvent::StopRequested);
            }
            result
        };
        let change = move |connection: &Connection| commands::admit_command(connection, &command);
        let sessions = self.writer.submit(change, on_complete).await?;
        if has_stopped_item(&sessions) {
            // The queue may hold a discarded item. After a failure, the next `renew_lease` reloads it.
            let _ = self.write_and_reload_queue(|_| Ok(())).await;
        }
        Ok(sessions)
    }

    async fn submit_input(&self, input: OperatorInput) -> Result<InputReceipt> {
        let channel = input.channel.clone();
        let session = SessionId::from(input.message.conversation_id.as_str());
        let is_host_task = input.task.is_host_task();
        let is_reserved = self.cache.queue.lock().try_reserve(&channel, 1, input.limits);
        let change = move |connection: &Connection| admission::submit_input(connection, &input, is_reserved);
        let update = move |queue: &mut ReadyQueue, submitted: Option<&InputReceipt>| {
            queue.release_reservation(&channel, is_reserved.into());
            if let Some(&InputReceipt { item, duplicate: false }) = submitted {
                let flow = Flow::new(&channel, &session, None);
                queue.push(QueueEntry { id: item, flow, session, due: None, is_host_task });
            }
        };
        self.write_and_update_queue(change, update).await
    }

    async fn store_webhook(
        &self,
        channel: &ChannelName,
        request: WebhookRequest,
        limits: WebhookBacklogLimits,
    ) -> Result<()> {
        self.write(with_owned!(channel => |connection| webhooks::store_webhook(connection, &channel, &request, limits)))
            .await
    }

    async fn peek_webhook(&self, channel: &ChannelName) -> Result<Option<(WebhookId, WebhookRequest)>> {
        self.read(with_owned!(channel => |connection| webhooks::peek_webhook(connection, &channel))).await
    }

    async fn delete_webhook(&self, id: WebhookId) -> Result<()> {
        self.write(move |connection| webhooks::delete_webhook(connection, id)).await
    }

    async fn list_senders(&self, filter: SenderFilter) -> Result<Vec<SenderRecord>> {
        self.read(move |connection| senders::list_senders(connection, &filter)).await
    }

    async fn get_sender_revision(&self) -> Result<u64> {
        self.read(senders::get_sender_revision).await
    }

    async fn allow_sender(&self, sender: SenderInfo) -> Result<SenderRecord> {
        self.write(move |connection| senders::admit_sender(connection, &sender, SenderState::Allowed)).await
    }

    async fn revoke_sender(&self, channel: &ChannelName, id: &str) -> Result<bool> {
        self.write(with_owned!(channel, id => |connection| senders::revoke_sender(connection, &channel, &id))).await
    }

    async fn record_denied_senders(&self, denied: Vec<SenderInfo>) -> Result<()> {
        self.write(move |connection| senders::record_denied_senders(connection, &denied)).await
    }

    async fn create_pairing_code(
        &self,
        channel: &ChannelName,
        connector: &str,
        digest: &str,
        lifetime: Duration,
    ) -> Result<SystemTime> {
        let change = with_owned!(channel, connector, digest => |connection| {
            senders::create_pairing_code(connection, &channel, &connector, &digest, lifetime)
        });
        self.write(change).await
    }

    /// Reads first, so that a wrong guess does not occupy the writer thread.
    async fn redeem_pairing_code(&self, digest: &str, sender: SenderInfo) -> Result<bool> {
        let query =
            with_owned!(digest, sender => |connection| senders::is_code_redeemable(connection, &digest, &sender));
        if !self.read(query).await? {
            return Ok(false);
        }
        self.write(with_owned!(digest => |connection| senders::redeem_pairing_code(connection, &digest, &sender))).await
    }

    async fn claim_next(&self, request: ClaimRequest) -> Result<ClaimBatch> {
        // The queue may name an item that another process has discarded, so an empty claim is repeated.
        loop {
            let now = Instant::now();
            let mut ids = Vec::new();
            while ids.len() < request.limit {
                match self.cache.queue.lock().pop(&request, now) {
                    Ok(id) => ids.push(id),
                    Err(due) if ids.is_empty() => {
                        return Ok(ClaimBatch { items: Vec::new(), next_due: due.map(|due| due - now) });
                    }
                    Err(_) => break,
                }
            }
            let change = with_owned!(request, ids => |connection| claims::claim_items(connection, &request, &ids));
            let update = move |queue: &mut ReadyQueue, claimed: Option<&Vec<ClaimedItem>>| {
                for claimed in claimed.into_iter().flatten() {
                    queue.set_host_task(claimed.item.id, claimed.task.is_host_task());
                }
                let is_claimed = |id: &ItemId| claimed.into_iter().flatten().any(|claimed| claimed.item.id == *id);
                for id in ids.into_iter().filter(|id| !is_claimed(id)) {
                    if let (Some(entry), None) = (queue.remove_running(id), claimed) {
                        queue.push(entry);
                    }
                }
            };
            let items = self.write_and_update_queue(change, update).await?;
            if !items.is_empty() || request.limit == 0 {
                return Ok(ClaimBatch { items, next_due: None });
            }
        }
    }

    async fn claim_orphaned(&self, host: HostId) -> Result<Vec<ClaimedItem>> {
        let update = |queue: &mut ReadyQueue, claimed: Option<&Vec<ClaimedItem>>| {
            for ClaimedItem { item, session, task, .. } in claimed.into_iter().flatten() {
                let flow = Flow::new(&item.channel, &item.session, session.owner.as_ref());
                let session = item.session.clone();
                let is_host_task = task.is_host_task();
                queue.insert_running(QueueEntry { id: item.id, flow, session, due: None, is_host_task });
            }
        };
        self.write_and_update_queue(move |connection| claims::claim_orphaned(connection, host), update).await
    }

    async fn list_stopped_claims(&self, host: HostId) -> Result<Vec<ClaimToken>> {
        self.read(move |connection| commands::list_stopped_claims(connection, host)).await
    }

    async fn count_queued_items(&self) -> Result<BTreeMap<ChannelName, usize>> {
        self.read(claims::count_queued_items).await
    }

    async fn move_items_to_chat_sessions(&self) -> Result<()> {
        self.write_and_reload_queue(admission::move_items_to_chat_sessions).await
    }

    async fn clear_delays(&self) -> Result<()> {
        self.write_and_reload_queue(claims::clear_delays).await
    }

    async fn save_progress(&self, claim: &ClaimToken, progress: RunProgress) -> Result<()> {
        self.write(with_owned!(claim => |connection| claims::save_progress(connection, &claim, &progress))).await
    }

    async fn save_draft_id(&self, claim: &ClaimToken, message_id: String) -> Result<()> {
        self.write(with_owned!(claim => |connection| claims::save_draft_id(connection, &claim, &message_id))).await
    }

    async fn begin_send(&self, send: NewSend, claim: Option<(&ClaimToken, RunProgress)>) -> Result<SendId> {
        let claim = claim.map(|(token, progress)| (token.clone(), progress));
        let change = move |connection: &Connection| {
            if let Some((token, progress)) = &claim {
                claims::save_progress(connection, token, progress)?;
            }
            sends::insert_send(connection, claim.map(|(token, _)| token.item), &send)
        };
        self.write(change).await
    }

    async fn settle_send(&self, result: SendResult) -> Result<()> {
        self.write(move |connection| sends::settle_send(connection, &result)).await
    }

    async fn finish_claim(&self, claim: &ClaimToken, result: ClaimResult) -> Result<()> {
        let id = claim.item;
        let delay = result.delay;
        let is_resend = !result.undelivered.is_empty();
        let is_claimable =
            result.state == ItemState::Queued || (result.state == ItemState::Unanswered && delay.is_some());
        let change = with_owned!(claim => |connection| claims::finish_claim(connection, &claim, &result));
        let update = move |queue: &mut ReadyQueue, finished: Option<&()>| {
            if finished.is_some()
                && let Some(entry) = queue.remove_running(id)
                && is_claimable
            {
                let due = delay.map(|delay| Instant::now() + delay.min(MAX_RETRY_AFTER));
                queue.push(QueueEntry { due, is_host_task: entry.is_host_task || is_resend, ..entry });
            }
        };
        self.write_and_update_queue(change, update).await
    }

    async fn flag_overdue_items(&self, min_age: Duration) -> Result<()> {
        self.write(move |connection| claims::flag_overdue_items(connection, min_age)).await
    }

    async fn list_due_notices(&self, after: ItemId, limit: usize) -> Result<Vec<InboxItem>> {
        self.read(move |connection| claims::list_due_notices(connection, after, limit)).await
    }

    async fn take_due_notices(&self, ids: Vec<ItemId>) -> Result<Vec<InboxItem>> {
        self.write(move |connection| claims::take_due_notices(connection, &ids)).await
    }

    async fn restore_due_notice(&self, id: ItemId, max_age: Duration) -> Result<()> {
        self.write(move |connection| claims::restore_due_notice(connection, id, max_age)).await
    }

    async fn create_approval(&self, claim: &ClaimToken, approval: Approval) -> Result<()> {
        self.write(with_owned!(claim => |connection| approvals::create_approval(connection, &claim, &approval))).await
    }

    async fn list_approvals(&self) -> Result<Vec<Approval>> {
        self.read(approvals::list_approvals).await
    }

    async fn decide_approval(&self, id: &str, chat: Option<Chat>, allow: bool) -> Result<bool> {
        let event = StoreEvent::ApprovalDecided(id.into());
        let events = self.cache.events.clone();
        let on_complete = move |result: Result<bool>| {
            if matches!(result, Ok(true)) {
                let _ = events.send(event);
            }
            result
        };
        let change = with_owned!(id => |connection| approvals::decide_approval(connection, &id, chat, allow));
        self.writer.submit(change, on_complete).await
    }

    async fn is_approval_decided(&self, id: &str) -> Result<bool> {
        self.read(with_owned!(id => |connection| approvals::is_approval_decided(connection, &id))).await
    }

    async fn take_approval(&self, id: &str) -> Result<Option<bool>> {
        self.write(with_owned!(id => |connection| approvals::take_approval(connection, &id))).await
    }

    async fn list_items(&self, filter: InboxFilter) -> Result<Vec<InboxItem>> {
        self.read(move |connection| inbox::list_items(connection, &filter)).await
    }

    async fn get_item(&self, id: ItemId) -> Result<InboxItem> {
        self.read(move |connection| inbox::get_item(connection, id)).await
    }

    async fn change_item(&self, id: ItemId, change: ItemChange) -> Result<InboxItem> {
        let change = move |connection: &Connection| inbox::change_item(connection, id, change);
        if self.is_leased.load(Ordering::Acquire) {
            self.write_and_reload_queue(change).await
        } else {
            self.write(change).await
        }
    }

    async fn list_sends(&self, filter: SendFilter) -> Result<Vec<SendRecord>> {
        self.read(move |connection| sends::list_sends(connection, &filter)).await
    }

    async fn create_session(&self, title: String) -> Result<Session> {
        self.write(move |connection| sessions::create_session(connection, &title)).await
    }

    async fn get_session(&self, id: &SessionId) -> Result<Session> {
        self.read(with_owned!(id => |connection| sessions::get_session(connection, &id))).await
    }

    async fn get_session_state(&self, id: &SessionId) -> Result<SessionState> {
        self.read(with_owned!(id => |connection| sessions::get_session_state(connection, &id))).await
    }

    async fn list_sessions(&self, filter: SessionFilter) -> Result<Vec<Session>> {
        self.read(move |connection| sessions::list_sessions(connection, filter)).await
    }

    async fn list_chat_sessions(&self, chat: Chat, limit: u32) -> Result<Vec<Session>> {
        self.read(move |connection| sessions::list_chat_sessions(connection, &chat, limit)).await
    }

    async fn change_session(&self, id: &SessionId, change: SessionChange) -> Result<()> {
        let is_deletion = matches!(change, SessionChange::Delete);
        self.write(with_owned!(id => |connection| sessions::change_session(connection, &id, change))).await?;
        if is_deletion { self.reclaim_space().await } else { Ok(()) }
    }

    async fn mask_session(&self, id: &SessionId, guard: CredentialGuard) -> Result<()> {
        self.write(with_owned!(id => |connection| maintenance::mask_session(connection, &id, &guard))).await?;
        self.reclaim_space().await
    }

    async fn get_conversation(&self, id: &SessionId, page: Page) -> Result<Conversation> {
        self.read(with_owned!(id => |connection| transcript::get_conversation(connection, &id, page))).await
    }

    async fn load_history(&self, id: &SessionId) -> Result<StoredHistory> {
        self.read(with_owned!(id => |connection| transcript::load_history(connection, &id))).await
    }

    async fn load_blobs(&self, ids: Vec<BlobId>) -> Result<HashMap<BlobId, Bytes>> {
        self.read(move |connection| blobs::load_blobs(connection, ids)).await
    }

    async fn compact_history(&self, id: &SessionId, summary: String, keep_from: RowId) -> Result<()> {
        self.write(with_owned!(id => |connection| transcript::compact_history(connection, &id, &summary, keep_from)))
            .await
    }

    async fn record_usage(&self, id: &SessionId, usage: TokenUsage) -> Result<()> {
        self.write(with_owned!(id => |connection| usage::insert_usage(connection, &id, &RunId::default(), None, usage)))
            .await
    }

    async fn create_delivery(&self, delivery: NewDelivery) -> Result<Receipt> {
        self.write(move |connection| journal::create_delivery(connection, &delivery)).await
    }

    async fn find_delivery(&self, id: &str) -> Result<Option<Receipt>> {
        self.read(with_owned!(id => |connection| journal::find_delivery(connection, &id))).await
    }

    async fn list_deliveries(&self, session: &SessionId) -> Result<DeliveryHistory> {
        self.read(with_owned!(session => |connection| journal::list_deliveries(connection, &session))).await
    }

    async fn read_asset(&self, session: &SessionId, delivery_id: &str, asset_id: &str) -> Result<File> {
        let query = with_owned!(session, delivery_id, asset_id => |connection| {
            journal::read_asset(connection, &session, &delivery_id, &asset_id)
        });
        self.read(query).await
    }

    async fn get_session_generation(&self, session: &SessionId) -> Result<SessionGeneration> {
        self.read(with_owned!(session => |connection| uploads::get_session_generation(connection, &session))).await
    }

    async fn stage_upload(&self, session: &SessionId, generation: SessionGeneration, file: NewFile) -> Result<Upload> {
        self.write(with_owned!(session => |connection| uploads::stage_upload(connection, &session, generation, file)))
            .await
    }

    async fn find_upload(&self, session: &SessionId, id: &str) -> Result<Option<Upload>> {
        self.read(with_owned!(session, id => |connection| uploads::find_upload(connection, &session, &id))).await
    }

    async fn discard_upload(&self, session: &SessionId, id: &str) -> Result<()> {
        self.write(with_owned!(session, id => |connection| uploads::discard_upload(connection, &session, &id))).await
    }

    async fn read_upload(&self, session: Option<&SessionId>, id: &str) -> Result<File> {
        let session = session.cloned();
        self.read(with_owned!(id => |connection| uploads::read_upload(connection, session, &id))).await
    }

    async fn expire_uploads(&self) -> Result<()> {
        self.write(uploads::expire_uploads).await
    }

    async fn get_status(&self) -> Result<HostStatus> {
        let path = self.path.clone();
        self.read(move |connection| status::get_status(connection, file::is_locked(&path))).await
    }

    async fn publish_status(&self, update: StatusUpdate) -> Result<()> {
        self.write(move |connection| status::publish_status(connection, &update)).await
    }

    async fn prune_inbox(&self, min_age: Duration) -> Result<PruneCounts> {
        let counts = PruneCounts {
            items: self.prune_table(&PRUNE_ITEMS, min_age).await?,
            sends: self.prune_table(&PRUNE_SENDS, min_age).await?,
            duplicate_keys: self.prune_table(&PRUNE_DEDUP_KEYS, min_age.max(DEDUP_KEY_RETENTION)).await?,
        };
        self.reclaim_space().await?;
        Ok(counts)
    }

    async fn prune_sessions(&self, min_age: Duration) -> Result<()> {
        self.prune_table(&PRUNE_FAILED_ITEMS, min_age).await?;
        let cutoff = Timestamp::before_now(min_age);
        for id in self.read(move |connection| maintenance::list_prunable_sessions(connection, cutoff)).await? {
            self.write_in_background(move |connection| maintenance::prune_session(connection, &id, cutoff)).await?;
        }
        self.reclaim_space().await
    }

    async fn write_backup(&self, path: &Path) -> Result<()> {
        let database = self.path.clone();
        let destination = path.to_owned();
        run_blocking(move || maintenance::write_backup(&database, &destination)).await
    }
}
