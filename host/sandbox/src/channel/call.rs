//! Runs each call in its own instance, under the channel's limits.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use chanbox_core::{CancellationToken, ChannelError, ErrorKind, Limit, Sink};
use tokio::sync::{Notify, Semaphore};

use super::program::LazyProgram;
use crate::{
    auth::Recipient,
    gate::{CallGate, Gate},
    imports::{ChannelContext, FileTable, InstanceState, bindings::imported::types as wit, convert::convert_error},
    manifest::Export,
    runtime::{ChannelShares, LimitExceeded, MeteredInstance, convert_trap},
};

/// The result of an export. The outer error is a trap, and the inner error is one that the guest returned.
pub(super) type GuestResult<T> = wasmtime::Result<Result<T, wit::Error>>;

/// The permissions and inputs of one call.
pub(super) struct Call<'a> {
    pub call_gate: Arc<CallGate>,
    /// Ignored by `listen`, which has an idle timeout instead.
    pub timeout: Duration,
    pub files: FileTable,
    pub sink: Option<Arc<dyn Sink>>,
    pub cancel: Option<&'a CancellationToken>,
}

impl Call<'_> {
    /// Creates a call that may only read and acknowledge.
    pub fn new(gate: &Arc<Gate>, export: Export) -> Self {
        Self::with_effects(gate, export, Recipient::default(), 0)
    }

    /// Creates a call that may make up to `max_effects` effect requests to `recipient`.
    pub fn with_effects(gate: &Arc<Gate>, export: Export, recipient: Recipient, max_effects: usize) -> Self {
        Self {
            call_gate: Arc::new(CallGate::new(gate.clone(), export, recipient, max_effects)),
            timeout: gate.limits.call_timeout,
            files: FileTable::new(Vec::new(), gate.limits.max_message_bytes()),
            sink: None,
            cancel: None,
        }
    }
}

/// Runs the calls of one channel.
pub(super) struct CallRunner {
    context: Arc<ChannelContext>,
    program: Arc<LazyProgram>,
    shares: ChannelShares,
    /// Bounds the channel's concurrent instances, and therefore its memory.
    call_permits: Semaphore,
}

impl CallRunner {
    pub fn new(
        context: Arc<ChannelContext>,
        program: Arc<LazyProgram>,
        shares: ChannelShares,
        max_concurrent_calls: usize,
    ) -> Self {
        Self { context, program, shares, call_permits: Semaphore::new(max_concurrent_calls) }
    }

    /// Runs `invoke` on a new instance, and returns the result as the gate classifies it.
    pub async fn run_call<T, F>(
        &self,
        call: Call<'_>,
        invoke: impl FnOnce(MeteredInstance<InstanceState>) -> F,
    ) -> Result<T, ChannelError>
    where
        F: Future<Output = GuestResult<T>>,
    {
        let call_gate = call.call_gate.clone();
        call_gate.finish_call(self.run_guest(call, invoke).await, |_| Vec::new())
    }

    /// Returns the result that the connector reports. The instance is dropped by then, so it can send nothing more.
    pub async fn run_guest<T, F>(
        &self,
        call: Call<'_>,
        invoke: impl FnOnce(MeteredInstance<InstanceState>) -> F,
    ) -> Result<T, ChannelError>
    where
        F: Future<Output = GuestResult<T>>,
    {
        let Call { call_gate, timeout, files, sink, cancel } = call;
        let export = call_gate.export;
        let is_listener = export == Export::Listen;
        let cancelled_error = || ChannelError::new(ErrorKind::Cancelled, format!("`{export}` was cancelled"));
        if cancel.is_some_and(CancellationToken::is_cancelled) {
            return Err(cancelled_error());
        }
        let component = &self.program.load_for_call().await?.component;
        let runtime = self.program.runtime();
        let meter = self.shares.create_meter(call_gate.clone());
        let has_started = Notify::new();
        let guest = async {
            let _permit = if is_listener { None } else { Some(self.call_permits.acquire().await?) };
            has_started.notify_one();
            let state = InstanceState::new(self.context.clone(), call_gate.clone(), files, sink);
            let instance = runtime.instantiate(component, &self.shares, state, meter.clone()).await?;
            match invoke(instance).await? {
                Ok(value) => Ok(Ok(value)),
                Err(error) => convert_error(error).map(Err),
            }
        };
        let expiration = async {
            if is_listener {
                self.wait_for_idle_timeout(&call_gate).await;
                Limit::Quiet
            } else {
                // A message must not be lost because other calls hold the slots, each of which has its own timeout.
                if matches!(export, Export::Send | Export::Action | Export::OnEvent) {
                    has_started.notified().await;
                }
                tokio::time::sleep(timeout).await;
                Limit::Time
            }
        };
        let cancellation = async {
            match cancel {
                Some(token) => token.cancelled().await,
                None => pending().await,
            }
        };
        let trap = tokio::select! {
            biased;
            // Cancellation is checked first, because a guest polled after it could still start an effect.
            () = cancellation => return Err(cancelled_error()),
            result = runtime.run_metered(&meter, guest) => match result {
                Ok(reported) => return reported,
                Err(trap) => trap,
            },
            limit = expiration => LimitExceeded(limit).into(),
        };
        Err(convert_trap(&trap, self.context.name.as_str(), export, &call_gate.gate.limits))
    }

    /// Returns once the listener has made no progress for `limits.quiet_timeout`.
    async fn wait_for_idle_timeout(&self, call_gate: &CallGate) {
        let mut idle_since = Instant::now();
        self.context.is_blocked_on_inbox.store(false, Relaxed);
        loop {
            tokio::time::sleep_until((idle_since + call_gate.gate.limits.quiet_timeout).into()).await;
            let last_progress = if self.context.is_blocked_on_inbox.load(Relaxed) {
                Some(Instant::now())
            } else {
                call_gate.receive_stats().last_progress.max(*self.context.last_progress.lock())
            };
            match last_progress {
                Some(last_progress) if last_progress > idle_since => idle_since = last_progress,
                _ => return,
            }
        }
    }
}
