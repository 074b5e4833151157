//! A configured channel, whose policy and instance can change while runs use it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    instance::{ChannelInstance, catch_panic},
    intake_limiter::IntakeLimiter,
    policy::ChannelPolicy,
    senders::SenderDirectory,
};
use crate::{
    contract::{Capability, Channel, ChannelError, ChannelName, Message},
    dispatch::Binding,
    model::ChannelState,
    store::StoreError,
    util::TokenBucket,
};

/// The time for which a call waits for a channel that is connecting.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

/// Unauthorized senders control how many entries are rejected, so the log lines about them are rate-limited.
const LOG_BURST: u64 = 30;
const LOG_REFILL_INTERVAL: Duration = Duration::from_secs(2);

/// The maximum number of a channel's replies to control commands that are being sent, or wait for a rate limit.
const MAX_PENDING_REPLIES: usize = 256;

pub(crate) struct ChannelHandle {
    pub name: ChannelName,
    /// True for the built-in channel that carries the operator's input.
    pub is_local: bool,
    /// Fires when the channel is being removed or the listener is stopping.
    pub stop: CancellationToken,
    /// The runs that need the channel to stay open. Take a token before checking `stop`.
    pub runs: TaskTracker,
    pub closed: CancellationToken,
    /// Held for reading while a webhook request is stored or admitted, and for writing to end the backlog.
    pub(super) webhook_lock: tokio::sync::RwLock<()>,
    /// The number of approvals whose decision may arrive through this channel's input.
    pub(super) prompt_count: watch::Sender<usize>,
    pub(super) reply_permits: Arc<Semaphore>,
    policy: watch::Sender<Arc<ChannelPolicy>>,
    senders: Arc<SenderDirectory>,
    /// Also signals each change of the instance's state.
    pub(super) instance: watch::Sender<Arc<ChannelInstance>>,
    pub(super) intake_limiter: IntakeLimiter,
    log_limiter: Mutex<TokenBucket>,
}

impl ChannelHandle {
    pub(super) fn new(
        binding: Arc<Binding>,
        policy: ChannelPolicy,
        senders: Arc<SenderDirectory>,
        is_local: bool,
        stop: CancellationToken,
    ) -> Self {
        Self {
            name: binding.name.clone(),
            is_local,
            runs: TaskTracker::new(),
            closed: CancellationToken::new(),
            webhook_lock: tokio::sync::RwLock::default(),
            prompt_count: watch::Sender::new(0),
            reply_permits: Arc::new(Semaphore::new(MAX_PENDING_REPLIES)),
            policy: watch::Sender::new(Arc::new(policy)),
            senders,
            instance: watch::Sender::new(ChannelInstance::new(binding, &stop)),
            intake_limiter: IntakeLimiter::new(),
            log_limiter: Mutex::new(TokenBucket::new(LOG_BURST, LOG_REFILL_INTERVAL, Instant::now())),
            stop,
        }
    }

    pub fn instance(&self) -> Arc<ChannelInstance> {
        self.instance.borrow().clone()
    }

    pub fn policy(&self) -> Arc<ChannelPolicy> {
        self.policy.borrow().clone()
    }

    pub fn watch_policy(&self) -> watch::Receiver<Arc<ChannelPolicy>> {
        self.policy.subscribe()
    }

    pub(super) fn set_policy(&self, policy: ChannelPolicy) {
        self.policy.send_replace(Arc::new(policy));
    }

    pub fn supports(&self, capability: Capability) -> bool {
        self.instance.borrow().binding.descriptor.supports(capability)
    }

    /// Returns true if the sender is admitted in every conversation.
    pub fn allows_sender(&self, sender_id: &str) -> bool {
        self.is_in_allow_from(sender_id)
            || self.senders.is_admitted(&self.name, &self.instance().connector_name, sender_id)
    }

    pub(super) fn allows_chat(&self, conversation_id: &str) -> bool {
        self.policy.borrow().allow_chats.contains(conversation_id)
    }

    pub fn allows_message(&self, message: &Message) -> bool {
        self.allows_sender(&message.sender_id) || self.allows_chat(&message.conversation_id)
    }

    pub(super) fn has_admitted_sender(&self) -> bool {
        !self.policy().has_empty_allowlists()
            || self.senders.count_admitted(&self.name, &self.instance().connector_name) > 0
    }

    /// Makes [`allows_sender`](Self::allows_sender) reflect another process's changes to these senders.
    pub async fn refresh_senders(&self, sender_ids: &[&str]) -> Result<(), StoreError> {
        if sender_ids.iter().all(|id| self.is_in_allow_from(id)) {
            return Ok(());
        }
        self.senders.refresh_admitted().await
    }

    fn is_in_allow_from(&self, sender_id: &str) -> bool {
        self.is_local || self.policy.borrow().allow_from.allows(sender_id)
    }

    /// Returns the current instance once it is open. It waits briefly for one that is connecting or will retry.
    pub async fn wait_until_open(&self) -> Option<Arc<ChannelInstance>> {
        let is_connecting = |instance: &ChannelInstance| {
            instance.account().is_none() && matches!(instance.state(), ChannelState::Opening | ChannelState::Retrying)
        };
        if is_connecting(&self.instance()) {
            let mut instances = self.instance.subscribe();
            let _ = tokio::time::timeout(OPEN_TIMEOUT, instances.wait_for(|instance| !is_connecting(instance))).await;
        }
        Some(self.instance()).filter(|instance| instance.is_open())
    }

    /// Makes a call to the open instance, which is not closed until the call returns.
    pub async fn call_channel<T, F>(&self, call: impl FnOnce(Arc<dyn Channel>) -> F) -> Result<T, ChannelError>
    where
        F: Future<Output = Result<T, ChannelError>>,
    {
        let binding = self.wait_until_open().await.ok_or_else(|| self.build_not_open_error())?.binding.clone();
        let _in_flight = binding.calls.token();
        if binding.calls.is_closed() {
            return Err(self.build_not_open_error());
        }
        catch_panic(call(binding.channel.clone())).await
    }

    pub fn build_not_open_error(&self) -> ChannelError {
        ChannelError::failed(format!("the channel `{}` is not open, so nothing was sent", self.name))
    }

    /// Suspends backpressure until the guard is dropped.
    pub fn begin_prompt(&self) -> PromptGuard<'_> {
        self.prompt_count.send_modify(|count| *count += 1);
        PromptGuard(self)
    }

    /// Returns true if one more line about this channel's input may be logged.
    pub(super) fn try_acquire_log_permit(&self) -> bool {
        self.log_limiter.lock().try_acquire(1, Instant::now())
    }
}

/// Counts an approval that a chat of the channel may decide.
pub(crate) struct PromptGuard<'a>(&'a ChannelHandle);

impl Drop for PromptGuard<'_> {
    fn drop(&mut self) {
        self.0.prompt_count.send_modify(|count| *count -= 1);
    }
}
