//! The task that opens one channel instance, keeps it listening, and closes it.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;

use super::{
    admission::InboxSink,
    handle::ChannelHandle,
    instance::{ChannelInstance, catch_panic},
    registry::ChannelFailure,
    supervisor::Supervisor,
    webhooks::drain_backlog,
};
use crate::{
    contract::{Capability, ChannelError, ErrorKind, Verdict},
    dispatch::Binding,
    model::{AccountId, ChannelState},
    util::Backoff,
};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct ChannelTask {
    supervisor: Arc<Supervisor>,
    handle: Arc<ChannelHandle>,
    instance: Arc<ChannelInstance>,
    backoff: Backoff,
    needs_close: bool,
}

impl ChannelTask {
    pub fn new(supervisor: Arc<Supervisor>, handle: Arc<ChannelHandle>, instance: Arc<ChannelInstance>) -> Self {
        Self { backoff: Backoff::new(supervisor.backoff), supervisor, handle, instance, needs_close: false }
    }

    pub async fn run(mut self, previous: Option<Arc<ChannelInstance>>) {
        let instance = self.instance.clone();
        if let Some(previous) = previous {
            // Two instances must not read one source, and one object must not be closed after it is opened again.
            let is_same_object = Arc::ptr_eq(&previous.binding.channel, &instance.binding.channel);
            if is_same_object { &previous.closed } else { &previous.intake_ended }.cancelled().await;
        }
        instance.retired.run_until_cancelled(instance.parked.run_until_cancelled(self.run_intake())).await;
        instance.intake_ended.cancel();
        instance.retired.cancelled().await;

        let is_last_instance = Arc::ptr_eq(&instance, &self.handle.instance());
        if is_last_instance {
            self.unregister_channel().await;
        }
        instance.binding.calls.close();
        instance.binding.calls.wait().await;
        self.close_channel().await;
        instance.set_state(ChannelState::Stopped);
        instance.closed.cancel();
        if is_last_instance {
            self.handle.closed.cancel();
        }
    }

    async fn unregister_channel(&self) {
        let Supervisor { admitter, dispatcher, shutdown, .. } = &*self.supervisor;
        let name = &self.handle.name;
        admitter.registry.publish_state(&self.handle);
        self.handle.runs.close();
        self.handle.runs.wait().await;
        if shutdown.stop.is_cancelled() {
            // A run that another channel started may still send through this one. The handle stays registered, so
            // that webhook requests are still verified and stored.
            shutdown.runs.wait().await;
        } else {
            admitter.registry.remove(name);
            // The lease also ends with the host's, so a failure here only delays another host.
            let _ = admitter.store.release_channel_lease(admitter.host, name).await;
        }
        dispatcher.remove(name.as_str()).await;
    }

    /// Returns when the source has ended or the channel cannot continue.
    async fn run_intake(&mut self) -> ControlFlow<()> {
        let account = loop {
            match self.open_channel().await {
                Ok(account) => break account,
                Err(error) => {
                    self.close_channel().await;
                    self.wait_for_retry("open", error).await?;
                    self.set_state(ChannelState::Opening);
                }
            }
        };
        if let Some(url) = self.instance.binding.channel.pairing_url() {
            let _ = self.instance.pairing_url.set(url);
        }
        let _ = self.instance.account.set(account);
        tracing::info!(channel = %self.handle.name, "the channel is open");
        self.supervisor.admitter.pairing.log_first_code(&self.handle, &self.instance).await;

        let Binding { descriptor, metrics, .. } = &*self.instance.binding.clone();
        while descriptor.receives_webhooks || descriptor.supports(Capability::Receive) {
            self.set_state(ChannelState::Listening);
            let start_time = Instant::now();
            let accepted_count = metrics.entry_count(Verdict::Accepted);
            match self.receive_input(account).await {
                Ok(()) if descriptor.receives_webhooks => return ControlFlow::Continue(()),
                Ok(()) => break,
                Err(error) => {
                    self.backoff.reset_if_stable(start_time.elapsed());
                    // A busy channel can fail every few seconds and still be making progress.
                    if metrics.entry_count(Verdict::Accepted) > accepted_count {
                        self.backoff.reset();
                    }
                    self.wait_for_retry("listen", error).await?;
                }
            }
        }
        self.set_state(ChannelState::Ready);
        ControlFlow::Continue(())
    }

    async fn open_channel(&mut self) -> Result<AccountId, ChannelError> {
        self.needs_close = true;
        let account = catch_panic(self.instance.binding.channel.open()).await?;
        Ok(self.supervisor.admitter.store.get_or_create_account(&self.handle.name, &account).await?)
    }

    async fn receive_input(&self, account: AccountId) -> Result<(), ChannelError> {
        let admitter = &self.supervisor.admitter;
        let sink = InboxSink {
            admitter: admitter.clone(),
            handle: self.handle.clone(),
            instance: self.instance.clone(),
            account,
        };
        let descriptor = &self.instance.binding.descriptor;
        if descriptor.receives_webhooks {
            drain_backlog(&sink).await?;
            if !descriptor.recovers_missed_events {
                return Ok(());
            }
        }
        if !admitter.store.acquire_channel_lease(admitter.host, &self.handle.name).await? {
            return Err(ChannelError::failed("another host holds this channel's lease"));
        }
        let cursor = admitter.store.get_cursor(account).await?;
        catch_panic(self.instance.binding.channel.listen(Arc::new(sink), cursor)).await
    }

    /// Reports an error, and then waits for the next attempt or breaks.
    async fn wait_for_retry(&mut self, call: &str, mut error: ChannelError) -> ControlFlow<()> {
        let Supervisor { admitter, shutdown, stop_on_failure, .. } = &*self.supervisor;
        let channel = &self.handle.name;
        error.message = admitter.secrets.sanitize_for_log(&error.message);
        self.instance.record_error(error.clone());
        if *stop_on_failure {
            let _ = admitter.registry.failure.set(ChannelFailure { channel: channel.clone(), error });
            shutdown.stop.cancel();
            return ControlFlow::Break(());
        }
        if matches!(error.kind, ErrorKind::Fatal | ErrorKind::Unsupported) {
            admitter.registry.park(&self.handle, &self.instance, call, error);
            return ControlFlow::Break(());
        }
        let delay = self.backoff.record_failure(error.retry_after);
        tracing::warn!(%channel, call, delay = format_args!("{delay:.1?}"), %error, "the call failed, and will be retried");
        self.set_state(ChannelState::Retrying);
        tokio::time::sleep(delay).await;
        self.instance.record_restart();
        ControlFlow::Continue(())
    }

    async fn close_channel(&mut self) {
        if !self.needs_close {
            return;
        }
        let closing = catch_panic(self.instance.binding.channel.close().map(Ok));
        if !matches!(tokio::time::timeout(CLOSE_TIMEOUT, closing).await, Ok(Ok(()))) {
            tracing::warn!(channel = %self.handle.name, "the channel did not close cleanly");
        }
        self.needs_close = false;
    }

    fn set_state(&self, state: ChannelState) {
        self.instance.set_state(state);
        self.supervisor.registry().publish_state(&self.handle);
    }
}
