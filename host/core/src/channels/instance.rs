//! One `Channel` object, from its `open` to its `close`.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::SystemTime,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    contract::{ChannelError, ErrorKind},
    dispatch::Binding,
    model::{AccountId, ChannelState, ChannelStatus},
};

/// A channel object and its supervision state. Replacing a channel creates a new instance under the same handle.
pub(crate) struct ChannelInstance {
    pub binding: Arc<Binding>,
    pub connector_name: String,
    /// Set by a successful `open`, if the channel has one.
    pub(super) pairing_url: OnceLock<String>,
    /// Set once `open` has succeeded.
    pub(super) account: OnceLock<AccountId>,
    /// Fires when the instance is replaced or its channel is stopping.
    pub(super) retired: CancellationToken,
    /// Fires after a fatal error.
    pub(super) parked: CancellationToken,
    /// Fires once it will make no more calls to `open` or `listen`.
    pub(super) intake_ended: CancellationToken,
    pub(super) closed: CancellationToken,
    /// Set once the webhook backlog is empty, so that a new request cannot overtake a stored one.
    pub(super) is_backlog_drained: AtomicBool,
    status: Mutex<InstanceStatus>,
}

struct InstanceStatus {
    state: ChannelState,
    last_batch: Option<SystemTime>,
    last_error: Option<(ChannelError, SystemTime)>,
    restart_count: u64,
}

impl ChannelInstance {
    pub(super) fn new(binding: Arc<Binding>, channel_stop: &CancellationToken) -> Arc<Self> {
        let status =
            InstanceStatus { state: ChannelState::Opening, last_batch: None, last_error: None, restart_count: 0 };
        Arc::new(Self {
            connector_name: binding.channel.connector_name().into(),
            pairing_url: OnceLock::new(),
            binding,
            account: OnceLock::new(),
            retired: channel_stop.child_token(),
            parked: CancellationToken::new(),
            intake_ended: CancellationToken::new(),
            closed: CancellationToken::new(),
            is_backlog_drained: AtomicBool::new(false),
            status: Mutex::new(status),
        })
    }

    pub fn account(&self) -> Option<AccountId> {
        self.account.get().copied()
    }

    pub fn state(&self) -> ChannelState {
        self.status.lock().state
    }

    /// Returns true if it can be called, even while a failed `listen` waits for its retry.
    pub fn is_open(&self) -> bool {
        self.account().is_some() && !matches!(self.state(), ChannelState::Parked | ChannelState::Stopped)
    }

    /// The parked state is final, so that the cause stays visible.
    pub(super) fn set_state(&self, state: ChannelState) {
        let mut status = self.status.lock();
        if status.state != ChannelState::Parked {
            status.state = state;
        }
    }

    pub(super) fn record_batch(&self) {
        self.status.lock().last_batch = Some(SystemTime::now());
    }

    pub(super) fn record_error(&self, error: ChannelError) {
        self.status.lock().last_error = Some((error, SystemTime::now()));
    }

    pub(super) fn record_restart(&self) {
        self.status.lock().restart_count += 1;
    }

    pub(super) fn get_fatal_error(&self) -> Option<ChannelError> {
        let status = self.status.lock();
        let (error, _) = status.last_error.as_ref()?;
        (status.state == ChannelState::Parked).then(|| error.clone())
    }

    /// Omits the fields that [`ChannelRegistry::get_status`](super::ChannelRegistry::get_status) adds.
    pub(super) fn get_status(&self) -> ChannelStatus {
        let health = catch_unwind(AssertUnwindSafe(|| self.binding.channel.health())).unwrap_or_default();
        let status = self.status.lock();
        ChannelStatus {
            name: self.binding.name.clone(),
            state: status.state,
            last_progress: status.last_batch.max(health.last_progress),
            last_error: status.last_error.as_ref().map(|(error, _)| error.message.clone()),
            last_error_at: status.last_error.as_ref().map(|(_, time)| *time),
            restarts: status.restart_count,
            webhook_url: None,
            pairing_url: self.pairing_url.get().cloned(),
            admitted_senders: 0,
            health,
        }
    }
}

/// Converts a panic in a native channel's call into an error of that call.
pub(super) async fn catch_panic<T>(call: impl Future<Output = Result<T, ChannelError>>) -> Result<T, ChannelError> {
    let result = AssertUnwindSafe(call).catch_unwind().await;
    result.unwrap_or_else(|_| Err(ChannelError::new(ErrorKind::Trapped, "the channel panicked")))
}
