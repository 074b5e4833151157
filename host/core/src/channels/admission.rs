//! Classifies each entry of a batch, and commits the batch under backpressure.

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    control::CommandExecutor,
    handle::ChannelHandle,
    instance::ChannelInstance,
    pairing::Pairing,
    registry::ChannelRegistry,
    validation::{check_batch, encode_message, find_validation_error, truncate_reject},
};
use crate::{
    contract::{Batch, Decision, Entry, Message, ReceiveError, Reject, Sink, Verdict},
    events::EventBus,
    model::{AccountId, Chat, EventKind, HostId, SenderInfo, Task},
    redact::{CredentialGuard, SecretRegistry},
    sessions::{ControlCommand, SessionRouting},
    store::{Admission, AdmissionLimits, AdmittedItem, NewInboxItem, Store, StoreError},
    util::{Conditions, Escaped, MAX_ID_BYTES},
};

/// The key of this module's entry in [`HostConditions::problems`](crate::HostConditions::problems).
const ADMISSION_PROBLEM: &str = "admission";

/// The time for which an album or a split text waits for its next part.
const CONTINUATION_TIMEOUT: Duration = Duration::from_secs(1);

/// The maximum length of a stored sender's display name.
const MAX_NAME_BYTES: usize = 128;

/// The sizes of the inbox, in items.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InboxLimits {
    /// The load at which backpressure begins.
    pub inbox_limit: usize,
    /// The number of items by which each channel may exceed that where backpressure does not apply.
    pub overflow_limit: usize,
}

impl InboxLimits {
    /// Above the limit, a channel may still fill an equal share of it, so that a flood blocks only its own channel.
    pub fn with_backpressure(self, source_count: usize) -> AdmissionLimits {
        let channel_load = self.inbox_limit.div_ceil(source_count.max(1));
        AdmissionLimits { total_load: self.inbox_limit, channel_load, ..self.without_backpressure() }
    }

    fn without_backpressure(self) -> AdmissionLimits {
        let channel_items = self.inbox_limit.saturating_add(self.overflow_limit);
        AdmissionLimits { total_load: usize::MAX, channel_load: usize::MAX, channel_items }
    }
}

/// Admits the batches of every channel of a listener.
pub(crate) struct Admitter {
    pub store: Store,
    pub host: HostId,
    pub registry: Arc<ChannelRegistry>,
    pub routing: SessionRouting,
    pub pairing: Pairing,
    pub commands: CommandExecutor,
    pub limits: InboxLimits,
    pub secrets: SecretRegistry,
    pub events: Arc<EventBus>,
    pub problems: Conditions,
}

/// The sink of one open channel instance.
pub(super) struct InboxSink {
    pub admitter: Arc<Admitter>,
    pub handle: Arc<ChannelHandle>,
    pub instance: Arc<ChannelInstance>,
    pub account: AccountId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Backpressure {
    Apply,
    Bypass,
}

enum ClassifiedEntry {
    Rejected(Verdict),
    /// A control command, which has been executed unless it is a duplicate.
    Command(Verdict),
    /// Only the store can tell whether it is a duplicate.
    Message,
    /// It is applied after its batch is stored, since a batch that is not stored is submitted again.
    Decision(Decision),
}

#[async_trait]
impl Sink for InboxSink {
    async fn receive(&self, batch: Batch, timeout: Option<Duration>) -> Result<Vec<Verdict>, ReceiveError> {
        if self.instance.retired.is_cancelled() {
            return Err(build_stopping_error());
        }
        self.admit_batch(batch, timeout).await
    }

    fn allows(&self, sender_id: &str) -> bool {
        self.handle.allows_sender(sender_id) || self.handle.allows_chat(sender_id)
    }
}

impl InboxSink {
    #[tracing::instrument(name = "admit", level = "debug", skip_all, fields(channel = %self.handle.name))]
    pub async fn admit_batch(&self, batch: Batch, timeout: Option<Duration>) -> Result<Vec<Verdict>, ReceiveError> {
        check_batch(&batch)?;
        let sender_ids: Vec<_> = batch.entries.iter().filter_map(get_sender_id).collect();
        self.handle.refresh_senders(&sender_ids).await.map_err(|error| self.report_store_error(&error))?;
        let mut admission = Admission {
            host: self.admitter.host,
            channel: self.handle.name.clone(),
            account: self.account,
            items: Vec::new(),
            rejects: Vec::new(),
            cursor: batch.cursor,
            limits: self.compute_limits(Backpressure::Apply),
            disk_quota: self.handle.policy().disk_quota,
        };
        let guard = self.admitter.secrets.guard();
        let mut entries = Vec::with_capacity(batch.entries.len());
        let mut admitted = Vec::new();
        for mut entry in batch.entries {
            if let Entry::Message(message) = &mut entry
                && let Some(command) = ControlCommand::extract(message)
                && self
                    .authorize_command(&command, message, &guard)
                    .await
                    .map_err(|error| self.report_store_error(&error))?
            {
                let acquiring = self.handle.intake_limiter.acquire_command();
                self.instance.retired.run_until_cancelled(acquiring).await.ok_or_else(build_stopping_error)?;
                // The message to stop may be earlier in this batch, and a full inbox must not delay the command.
                let mut committed = Ok(Vec::new());
                if command == ControlCommand::Stop && !admission.items.is_empty() {
                    let items = std::mem::take(&mut admission.items);
                    let earlier = Admission { items, rejects: Vec::new(), cursor: None, ..admission.clone() };
                    committed = self.commit_batch(earlier, timeout, Backpressure::Bypass).await;
                }
                let verdict =
                    self.admitter.commands.execute_command(&self.handle, self.account, &command, message).await;
                admitted.extend(committed?);
                entries.push(ClassifiedEntry::Command(verdict.map_err(|error| self.report_store_error(&error))?));
            } else {
                entries.push(self.classify_entry(entry, &guard, &mut admission));
            }
        }
        let is_empty = admission.items.is_empty() && admission.rejects.is_empty() && admission.cursor.is_none();
        if !is_empty {
            admitted.extend(self.commit_batch(admission, timeout, Backpressure::Apply).await?);
        }
        self.instance.record_batch();

        let mut admitted = admitted.into_iter();
        let mut verdicts = Vec::with_capacity(entries.len());
        for entry in entries {
            verdicts.push(match entry {
                ClassifiedEntry::Rejected(verdict) | ClassifiedEntry::Command(verdict) => verdict,
                ClassifiedEntry::Message => admitted.next().flatten().map_or(Verdict::Duplicate, |_| Verdict::Accepted),
                ClassifiedEntry::Decision(decision) => self.apply_decision(decision).await?,
            });
        }
        self.instance.binding.metrics.record_entries(&verdicts);
        Ok(verdicts)
    }

    /// Redeems a pairing code, and then returns true if the message is valid and its sender is admitted.
    async fn authorize_command(
        &self,
        command: &ControlCommand,
        message: &Message,
        guard: &CredentialGuard,
    ) -> Result<bool, StoreError> {
        if find_validation_error(message).is_some() {
            return Ok(false);
        }
        if let ControlCommand::Pair(code) = command
            && self.admitter.pairing.redeem_code(self.describe_sender(message, guard), code).await?
        {
            self.admitter.registry.senders.refresh_admitted().await?;
            self.admitter.events.publish_channel_change(&self.handle.name);
        }
        Ok(self.handle.allows_message(message))
    }

    fn describe_sender(&self, message: &Message, guard: &CredentialGuard) -> SenderInfo {
        let sanitize_field = |text: &str, max_bytes| {
            let masked = guard.mask_str(text);
            masked[..masked.floor_char_boundary(max_bytes)].to_owned()
        };
        let name = if message.sender_name.is_empty() { &message.sender_username } else { &message.sender_name };
        SenderInfo {
            channel: self.handle.name.clone(),
            connector: self.instance.connector_name.clone(),
            id: sanitize_field(&message.sender_id, MAX_ID_BYTES),
            name: sanitize_field(name, MAX_NAME_BYTES),
            conversation_id: sanitize_field(&message.conversation_id, MAX_ID_BYTES),
        }
    }

    fn deny_entry(&self, sender_id: &str, guard: &CredentialGuard) -> ClassifiedEntry {
        if self.handle.try_acquire_log_permit() {
            let sender_id = guard.mask_str(sender_id);
            let sender = format_args!("`{}`", Escaped::truncated(&sender_id, 128));
            tracing::warn!(
                channel = %self.handle.name,
                %sender,
                "denied a sender who is not in `allow_from`; `chanbox senders allow` admits one"
            );
        }
        ClassifiedEntry::Rejected(Verdict::Denied)
    }

    /// Adds a message or a reject to `admission`.
    fn classify_entry(&self, entry: Entry, guard: &CredentialGuard, admission: &mut Admission) -> ClassifiedEntry {
        match entry {
            Entry::Message(message) if !self.handle.allows_message(&message) => {
                self.admitter.registry.senders.record_denied(self.describe_sender(&message, guard));
                self.deny_entry(&message.sender_id, guard)
            }
            // Anyone who can join a conversation of `allow_chats` could otherwise approve tool calls.
            Entry::Decision(Decision { sender_id, .. }) if !self.handle.allows_sender(&sender_id) => {
                self.deny_entry(&sender_id, guard)
            }
            Entry::Message(mut message) => {
                mask_message(&mut message, guard);
                match encode_message(&message) {
                    Ok(entry_json) => {
                        let (target, task) = self.admitter.routing.route_message(&self.handle.name, &message);
                        let hold = (task == Task::Chat && message.may_continue()).then_some(CONTINUATION_TIMEOUT);
                        admission.items.push(NewInboxItem { message_id: message.id, entry_json, task, target, hold });
                        ClassifiedEntry::Message
                    }
                    Err(reject) => self.quarantine_entry(reject, guard, admission),
                }
            }
            Entry::Decision(decision) => ClassifiedEntry::Decision(decision),
            Entry::Reject(reject) => self.quarantine_entry(reject, guard, admission),
        }
    }

    fn quarantine_entry(
        &self,
        mut reject: Reject,
        guard: &CredentialGuard,
        admission: &mut Admission,
    ) -> ClassifiedEntry {
        [&mut reject.id, &mut reject.reason, &mut reject.raw].into_iter().for_each(|text| guard.mask_string(text));
        truncate_reject(&mut reject);
        if self.handle.try_acquire_log_permit() {
            let id = Escaped::new(&reject.id);
            let reason = Escaped::new(&reject.reason);
            tracing::warn!(channel = %self.handle.name, %id, %reason, "quarantined an event");
        }
        admission.rejects.push(reject);
        ClassifiedEntry::Rejected(Verdict::Quarantined)
    }

    /// A decision counts only for an open approval that this chat was asked, and is still allowed, to decide.
    async fn apply_decision(&self, decision: Decision) -> Result<Verdict, ReceiveError> {
        if !self.handle.policy().chat_approvals {
            return Ok(Verdict::Stale);
        }
        let chat = Chat { channel: self.handle.name.clone(), conversation_id: decision.conversation_id };
        match self.admitter.store.decide_approval(&decision.approval_id, Some(chat), decision.allow).await {
            Ok(true) => Ok(Verdict::Accepted),
            Ok(false) => Ok(Verdict::Stale),
            Err(error) => Err(self.report_store_error(&error)),
        }
    }

    /// A webhook's sender cannot hold a backlog. And while an approval is pending, backpressure could deadlock: the
    /// decision may be behind any number of messages, and the run that waits for it is what frees capacity.
    fn compute_limits(&self, backpressure: Backpressure) -> AdmissionLimits {
        if backpressure == Backpressure::Bypass
            || self.instance.binding.descriptor.receives_webhooks
            || *self.handle.prompt_count.borrow() > 0
        {
            return self.admitter.limits.without_backpressure();
        }
        self.admitter.limits.with_backpressure(self.admitter.registry.count_sources())
    }

    async fn commit_batch(
        &self,
        admission: Admission,
        timeout: Option<Duration>,
        backpressure: Backpressure,
    ) -> Result<Vec<Option<AdmittedItem>>, ReceiveError> {
        let store = &self.admitter.store;
        let mut admission = Arc::new(admission);
        let mut deadline = pin!(tokio::time::sleep(timeout.unwrap_or(Duration::MAX)));
        tokio::select! {
            biased;
            () = self.handle.intake_limiter.acquire(&admission.items) => {}
            () = self.instance.retired.cancelled() => return Err(build_stopping_error()),
            () = &mut deadline => return Err(ReceiveError::Full),
        }
        let mut prompt_count = self.handle.prompt_count.subscribe();
        loop {
            let mut store_events = store.subscribe();
            Arc::make_mut(&mut admission).limits = self.compute_limits(backpressure);
            match store.admit_batch(admission.clone()).await {
                Ok(admitted) => {
                    self.admitter.problems.clear(ADMISSION_PROBLEM);
                    if !admitted.is_empty() {
                        self.admitter.problems.clear(&self.format_quota_key());
                    }
                    for AdmittedItem { id, session } in admitted.iter().flatten() {
                        tracing::debug!(item = id.0, "queued");
                        self.admitter.events.publish(session, EventKind::Queued { item: *id });
                    }
                    return Ok(admitted);
                }
                Err(StoreError::InboxFull) => {}
                Err(error) => return Err(self.report_store_error(&error)),
            }
            tokio::select! {
                biased;
                () = self.instance.retired.cancelled() => return Err(build_stopping_error()),
                () = &mut deadline => return Err(ReceiveError::Full),
                _ = store_events.recv() => {}
                _ = prompt_count.changed() => {}
            }
        }
    }

    fn report_store_error(&self, error: &StoreError) -> ReceiveError {
        if self.handle.try_acquire_log_permit() {
            tracing::error!(channel = %self.handle.name, %error, "input was not stored, and is not acknowledged");
        }
        let is_quota = matches!(error, StoreError::QuotaExceeded { .. });
        let key = if is_quota { self.format_quota_key() } else { ADMISSION_PROBLEM.into() };
        self.admitter.problems.set(&key, error.to_string());
        ReceiveError::Failed(error.to_string())
    }

    /// Each channel has its own key, so that another channel's success does not clear it.
    fn format_quota_key(&self) -> String {
        format!("disk_quota.{}", self.handle.name)
    }
}

fn get_sender_id(entry: &Entry) -> Option<&str> {
    match entry {
        Entry::Message(Message { sender_id, .. }) | Entry::Decision(Decision { sender_id, .. }) => Some(sender_id),
        Entry::Reject(_) => None,
    }
}

/// A person may paste a secret of any channel, which that channel's own egress filter does not know.
fn mask_message(message: &mut Message, guard: &CredentialGuard) {
    guard.mask_string(&mut message.text);
    guard.mask_object(&mut message.metadata);
    if let Some(command) = &mut message.command {
        guard.mask_string(&mut command.arguments);
    }
}

fn build_stopping_error() -> ReceiveError {
    ReceiveError::Failed("the channel is stopping".into())
}
