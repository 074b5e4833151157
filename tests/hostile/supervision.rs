//! Hostile listeners that run alongside a well-behaved one, with a real `Listener` and store.

use std::{fs, num::NonZeroUsize, sync::Arc, time::Duration};

use async_trait::async_trait;
use chanbox::{
    Agent, AgentError, Attachment, BackoffConfig, CancellationToken, Channel, ChannelError, ChannelName, ChannelPolicy,
    Descriptor, Dispatcher, File, HostStatus, Listener, Run, Sink, Store, sandbox::SandboxedChannel,
};

use crate::context::{TestContext, run_hostile_test};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Hides the webhook in the guests' shared manifest, which a `Listener` would use instead of `listen`.
struct PollingChannel {
    inner: Arc<SandboxedChannel>,
    /// Delays `listen` until the token is cancelled.
    start_signal: Option<CancellationToken>,
}

#[async_trait]
impl Channel for PollingChannel {
    fn name(&self) -> &ChannelName {
        self.inner.name()
    }

    fn descriptor(&self) -> Descriptor {
        Descriptor { receives_webhooks: false, ..self.inner.descriptor() }
    }

    async fn listen(&self, sink: Arc<dyn Sink>, cursor: Option<String>) -> Result<(), ChannelError> {
        if let Some(start_signal) = &self.start_signal {
            start_signal.cancelled().await;
        }
        self.inner.listen(sink, cursor).await
    }

    async fn fetch_attachment(&self, attachment: &Attachment, max_bytes: u64) -> Result<File, ChannelError> {
        self.inner.fetch_attachment(attachment, max_bytes).await
    }
}

/// Cancels `has_run` when it runs an input of `channel`.
struct SignallingAgent {
    channel: ChannelName,
    has_run: CancellationToken,
}

#[async_trait]
impl Agent for SignallingAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        if *run.message().0 == self.channel {
            self.has_run.cancel();
        }
        Ok(())
    }
}

/// Starts `hostile` with `policy`, and then a well-behaved channel once `is_fault_active`, whose input must run.
/// Returns the size of the database files.
async fn assert_other_channel_runs(
    context: &TestContext,
    hostile: Arc<SandboxedChannel>,
    policy: ChannelPolicy,
    is_fault_active: impl Fn(&HostStatus) -> bool,
) -> u64 {
    let directory = tempfile::tempdir().unwrap();
    let healthy = context.load_guest("well_behaved").await;
    let start_signal = CancellationToken::new();
    let has_run = CancellationToken::new();
    let agent = SignallingAgent { channel: healthy.name().clone(), has_run: has_run.clone() };
    let healthy_channel = PollingChannel { inner: healthy, start_signal: Some(start_signal.clone()) };
    let builder = Listener::builder(Store::open(directory.path().join("db")).unwrap(), Dispatcher::new(None))
        .concurrency(NonZeroUsize::new(4).unwrap())
        .channel(Arc::new(PollingChannel { inner: hostile, start_signal: None }), policy)
        .channel(Arc::new(healthy_channel), ChannelPolicy::allow_from(["*"]));
    let listener = builder.start().await.unwrap();
    let worker = listener.clone();
    tokio::spawn(async move { worker.run(Arc::new(agent)).await });
    while !is_fault_active(&listener.store().get_status().await.unwrap()) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    start_signal.cancel();
    has_run.cancelled().await;
    let database_bytes = fs::read_dir(&directory).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    listener.cancel();
    database_bytes
}

/// Starts `guest`, and then a well-behaved channel once `is_fault_active`. At most one item may precede its input.
async fn assert_other_channel_not_starved(
    context: &TestContext,
    guest: &str,
    is_fault_active: fn(&HostStatus) -> bool,
) {
    let directory = tempfile::tempdir().unwrap();
    let healthy = context.load_guest("well_behaved").await;
    let start_signal = CancellationToken::new();
    let hostile_channel = PollingChannel { inner: context.load_guest(guest).await, start_signal: None };
    let healthy_channel = PollingChannel { inner: healthy.clone(), start_signal: Some(start_signal.clone()) };
    let builder = Listener::builder(Store::open(directory.path().join("db")).unwrap(), Dispatcher::new(None))
        .inbox_limit(100)
        .backoff(BackoffConfig { initial_delay: Duration::from_millis(20), ..BackoffConfig::default() })
        .channel(Arc::new(hostile_channel), ChannelPolicy::allow_from(["*"]))
        .channel(Arc::new(healthy_channel), ChannelPolicy::allow_from(["*"]));
    let listener = builder.start().await.unwrap();
    while !is_fault_active(&listener.store().get_status().await.unwrap()) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }

    let queued_count = listener.store().get_status().await.unwrap().counts.queued;
    start_signal.cancel();
    while listener.store().get_status().await.unwrap().counts.queued == queued_count {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let mut preceding_claim_count = 0;
    loop {
        let claim = listener.claim().await.unwrap();
        if claim.message().0 == healthy.name() {
            break;
        }
        claim.start().await.finish(Ok(())).await;
        preceding_claim_count += 1;
    }
    assert!(preceding_claim_count <= 1, "{preceding_claim_count} claims preceded the healthy channel's");
    listener.cancel();
}

#[test]
fn inbox_flood_does_not_starve_other_channels() {
    run_hostile_test(async |context| {
        assert_other_channel_not_starved(&context, "floods_inbox", |status| status.counts.queued >= 100).await;
    });
}

#[test]
fn crashing_listener_restarts_without_affecting_other_channels() {
    run_hostile_test(async |context| {
        let is_crash_looping = |status: &HostStatus| {
            let is_crash = |error: &String| error.contains("crashed in `listen`");
            status
                .channels
                .iter()
                .any(|channel| channel.restarts >= 2 && channel.last_error.as_ref().is_some_and(is_crash))
        };
        assert_other_channel_not_starved(&context, "crashes_while_listening", is_crash_looping).await;
        assert!(context.get_log_lines().iter().any(|line| line.contains("down again")));
    });
}

#[test]
fn sleeping_in_fetch_attachment_does_not_hold_every_run_slot() {
    run_hostile_test(async |context| {
        // No download times out before the test does.
        let hostile = context.load_guest_with_limits("stalls_attachments", |limits| limits.call_timeout *= 100).await;
        let is_stalled = |status: &HostStatus| status.counts.running >= 3 && hostile.health().memory_used > 0;
        assert_other_channel_runs(&context, hostile.clone(), ChannelPolicy::allow_from(["*"]), is_stalled).await;
    });
}

#[test]
fn large_metadata_stops_at_the_disk_quota() {
    run_hostile_test(async |context| {
        let hostile = context.load_guest("floods_metadata").await;
        let policy = ChannelPolicy { disk_quota: 2_000_000, ..ChannelPolicy::allow_from(["*"]) };
        let is_at_quota = |status: &HostStatus| {
            let mut errors = status.channels.iter().filter_map(|channel| channel.last_error.as_ref());
            errors.any(|error| error.contains("disk_quota"))
        };
        let database_bytes = assert_other_channel_runs(&context, hostile, policy, is_at_quota).await;
        assert!(database_bytes < 20_000_000, "{database_bytes} bytes stored, of 50 MB offered");
    });
}
