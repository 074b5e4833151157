//! Runs one step once, on a new channel and a new mock server.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use chanbox_core::{Channel, ChannelError, JsonObject};
use chanbox_sandbox::{Connector, Grant, Limits, LoadError, Sandbox, SandboxedChannel};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::instrument::WithSubscriber;

use crate::{
    CheckError,
    assertions::find_output_mismatch,
    call::Call,
    fault::{Fault, FaultInjection},
    generated::generate_config,
    inbox::{InboxContents, MemoryInbox},
    log::{LogCapture, LogRecord},
    mock_server::{FRAME_TIMEOUT, MockServer},
    scenario::Step,
    script::Script,
};

/// The `request_timeout` of a trial that injects [`Fault::Timeout`].
const FAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// The time that `listen` keeps running after a fault, to observe its reaction.
const FAULT_SETTLE_PERIOD: Duration = Duration::from_secs(1);
/// The time that `listen` keeps running after the script ends, to detect unexpected output.
const SETTLE_PERIOD: Duration = Duration::from_millis(100);
/// The maximum wait for `listen` to reach the next script entry.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(15);
/// The maximum wait for settling listeners to stop using the CPU.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// State shared by all trials of one connector.
pub struct Harness {
    pub sandbox: Sandbox,
    pub connector: Connector,
    pub config: JsonObject,
    pub limits: Limits,
    /// Total CPU time of all listeners during their settle periods. Busy-looping listeners share the worker threads,
    /// so each one alone may appear idle.
    pub settling_cpu_time: Mutex<Duration>,
    /// Set by the first failed trial. The check's result is then known, so listeners skip the wait for idleness.
    pub has_failed: AtomicBool,
}

/// Everything recorded during one trial.
pub struct Observation {
    /// `None` if `listen` was still running when the trial ended.
    pub result: Option<Result<Value, ChannelError>>,
    pub script: Script,
    pub inbox: InboxContents,
    pub gate_violations: Vec<String>,
    pub log_records: Vec<LogRecord>,
    pub fuel_used: u64,
    pub peak_memory: u64,
    /// Wall-clock time, or CPU time for `listen`.
    pub duration: Duration,
}

impl Observation {
    pub fn has_succeeded(&self) -> bool {
        matches!(self.result, Some(Ok(_)))
    }

    pub fn error(&self) -> Option<&ChannelError> {
        self.result.as_ref()?.as_ref().err()
    }
}

impl Harness {
    /// Creates a channel with every origin redirected to `server`.
    pub async fn create_channel(&self, server: &MockServer, limits: Limits) -> Result<SandboxedChannel, CheckError> {
        let manifest = self.connector.manifest();
        let origin = server.origin();
        let grant = Grant {
            config: generate_config(manifest, &self.config, &origin),
            origins: manifest.origins().into_iter().map(|declared| (declared.to_owned(), origin.clone())).collect(),
            limits,
            ..Grant::default()
        };
        let name = "check".parse().expect("the channel name is valid");
        self.sandbox.channel(name, &self.connector, grant).await.map_err(|error| match error {
            LoadError::Grant(_) => CheckError::InvalidGrant(error),
            _ => CheckError::Load(error),
        })
    }

    /// Runs `open_step`, if any, and then `step`. If `open_step` fails, returns its observation instead.
    pub async fn run_trial(
        &self,
        open_step: Option<&Step>,
        step: &Step,
        injection: Option<FaultInjection>,
    ) -> Result<Observation, CheckError> {
        let server = MockServer::start()?;
        let mut limits = self.limits.clone();
        if injection.is_some_and(|injection| injection.fault == Fault::Timeout) {
            limits.request_timeout = FAULT_REQUEST_TIMEOUT;
        }
        let channel = self.create_channel(&server, limits).await?;
        if let Some(open_step) = open_step {
            let observation = self.observe_step(&channel, &server, open_step, None).await;
            if !observation.has_succeeded() {
                return Ok(observation);
            }
        }
        Ok(self.observe_step(&channel, &server, step, injection).await)
    }

    async fn observe_step(
        &self,
        channel: &SandboxedChannel,
        server: &MockServer,
        step: &Step,
        injection: Option<FaultInjection>,
    ) -> Observation {
        let fault = injection.map(|injection| injection.fault);
        let mut script = server.load_script(Script::new(step, injection));
        let inbox = Arc::new(MemoryInbox::new(fault == Some(Fault::InboxFailure)));
        let log = LogCapture::default();
        let is_listen = matches!(step.call, Call::Listen(_));
        let initial_fuel = channel.health().fuel_used;
        let started_at = Instant::now();
        let mut cpu_time = Duration::ZERO;
        let is_settling = AtomicBool::new(false);
        let record_poll_time = |poll_time| {
            cpu_time += poll_time;
            if is_settling.load(Relaxed) {
                *self.settling_cpu_time.lock() += poll_time;
            }
        };

        let monitor = ListenMonitor { step, fault, script: script.clone(), inbox: inbox.contents.subscribe() };
        let call = async {
            tokio::select! {
                result = measure_polls(step.call.invoke(channel, &inbox, fault), record_poll_time) => Some(result),
                () = monitor.wait_until_settled(&is_settling, self), if is_listen => None,
            }
        };
        let result = call.with_subscriber(log.create_subscriber()).await;
        let duration = if is_listen { cpu_time } else { started_at.elapsed() };

        // Once every WebSocket has closed, the server has read all frames that the connector sent.
        let _ = timeout(FRAME_TIMEOUT, script.wait_for(|script| script.open_socket_count == 0)).await;
        let health = channel.health();
        Observation {
            result,
            script: script.borrow().clone(),
            inbox: inbox.contents.borrow().clone(),
            gate_violations: channel.take_violations(),
            log_records: log.take_records(),
            fuel_used: health.fuel_used - initial_fuel,
            peak_memory: health.memory_peak,
            duration,
        }
    }
}

/// Awaits `future`, and passes the duration of each poll to `record_poll_time`.
async fn measure_polls<T>(future: impl Future<Output = T>, mut record_poll_time: impl FnMut(Duration)) -> T {
    let mut future = pin!(future);
    poll_fn(|cx| {
        let started_at = Instant::now();
        let poll = future.as_mut().poll(cx);
        record_poll_time(started_at.elapsed());
        poll
    })
    .await
}

/// Decides when to cancel `listen`, which does not return by itself.
struct ListenMonitor<'a> {
    step: &'a Step,
    fault: Option<Fault>,
    script: watch::Receiver<Script>,
    inbox: watch::Receiver<InboxContents>,
}

impl ListenMonitor<'_> {
    async fn wait_until_settled(mut self, is_settling: &AtomicBool, harness: &Harness) {
        let settle_period = loop {
            if let Some(period) = self.select_settle_period() {
                break period;
            }
            tokio::select! {
                _ = self.script.changed() => {}
                _ = self.inbox.changed() => {}
                () = sleep(PROGRESS_TIMEOUT) => break SETTLE_PERIOD,
            }
        };
        is_settling.store(true, Relaxed);
        let deadline = Instant::now() + IDLE_TIMEOUT;
        let wait_until_idle = async {
            // A connector that is using the CPU may still react, and a busy loop must run until its fuel limit.
            loop {
                let previous_cpu_time = *harness.settling_cpu_time.lock();
                sleep(settle_period).await;
                let is_idle = *harness.settling_cpu_time.lock() - previous_cpu_time < settle_period / 10;
                if is_idle || harness.has_failed.load(Relaxed) || Instant::now() > deadline {
                    break;
                }
            }
        };
        tokio::select! {
            () = wait_until_idle => {}
            _ = self.script.wait_for(Script::has_retry_burst) => {}
        }
    }

    /// Returns the time to keep observing `listen`, or `None` while an expected event is outstanding.
    fn select_settle_period(&self) -> Option<Duration> {
        let script = self.script.borrow();
        let inbox = self.inbox.borrow();
        match self.fault {
            _ if script.first_mismatch.is_some() || script.has_extra_request => Some(SETTLE_PERIOD),
            Some(Fault::InboxFailure) => None,
            Some(Fault::Timeout) => script.has_injected_fault().then_some(FAULT_REQUEST_TIMEOUT + FAULT_SETTLE_PERIOD),
            Some(_) => script.has_injected_fault().then_some(FAULT_SETTLE_PERIOD),
            None => {
                let is_complete =
                    script.next_entry().is_none() && find_output_mismatch(self.step, &json!(*inbox)).is_none();
                is_complete.then_some(SETTLE_PERIOD)
            }
        }
    }
}
