//! Schedules the trials: a baseline for each step, then one trial for each fault injection.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use chanbox_core::ErrorKind;
use chanbox_sandbox::{Connector, Sandbox, SandboxOptions};
use futures_util::future::try_join_all;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    CheckError, Report, Scenario, assertions,
    call::Call,
    fault::{Fault, FaultInjection},
    mock_server::MockServer,
    plan::Plan,
    report::{StepResult, TrialResult},
    scenario::Step,
    trial::Harness,
};

/// Trials are mostly idle. This limit bounds file descriptors, and the memory of interpreter-based connectors.
const MAX_CONCURRENT_TRIALS: usize = 24;

/// Runs `scenario` against `connector`, in a new sandbox configured by `options`.
///
/// Every origin of the connector is redirected to a mock server on loopback. Calls that the manifest declares and
/// `scenario` omits get generated steps, so `Scenario::default()` is valid for any connector.
///
/// Requires a Tokio runtime with I/O and time enabled. Use the multi-threaded runtime, so that a trial that is
/// CPU-bound does not delay the timers of the others. Dropping the future aborts the running trials.
///
/// # Errors
///
/// Returns an error only if the check cannot run. Use [`Report::has_passed`] for the result of the trials.
pub async fn check_connector(
    connector: Connector,
    scenario: Scenario,
    options: SandboxOptions,
) -> Result<Report, CheckError> {
    let manifest = connector.manifest().clone();
    let limits = scenario.limits.clone();
    let harness = Arc::new(Harness {
        sandbox: Sandbox::new(options),
        connector,
        config: scenario.config.clone(),
        limits: limits.clone(),
        settling_cpu_time: Default::default(),
        has_failed: false.into(),
    });
    let Plan { open_step, steps } = Plan::new(&manifest, scenario)?;
    // Compiles the connector once, and keeps it loaded for the trials.
    let _loaded_channel = harness.create_channel(&MockServer::start()?, limits.clone()).await?;
    let mut runner = Runner { harness, open_step: None, trial_permits: Semaphore::new(MAX_CONCURRENT_TRIALS) };

    let open_result = runner.run_baseline(open_step.clone()).await?;
    let mut baselines = Vec::new();
    if open_result.baseline.failure.is_none() {
        runner.open_step = open_result.baseline.observation.has_succeeded().then_some(open_step);
        baselines = try_join_all(steps.into_iter().map(|step| runner.run_baseline(step))).await?;
    }
    baselines.insert(0, open_result);
    // Fault trials run after every baseline, because they would distort the baselines' measurements.
    let results = try_join_all(baselines.into_iter().map(|result| runner.run_fault_trials(result))).await?;
    Ok(Report { manifest, limits, results })
}

struct Runner {
    harness: Arc<Harness>,
    /// Runs before every other step. `None` if `open` needs a script and the scenario has none.
    open_step: Option<Arc<Step>>,
    trial_permits: Semaphore,
}

impl Runner {
    /// Runs a scripted step as written, or probes a generated step to find out if it makes a request.
    async fn run_baseline(&self, step: Arc<Step>) -> Result<StepResult, CheckError> {
        let mut baseline = self.run_trial(&step, step.is_generated.then_some(FaultInjection::PROBE)).await?;
        let is_exercised = !step.is_generated
            || matches!(step.call, Call::Webhook(_))
            || !baseline.observation.script.fault_hits.is_empty();
        let has_trapped = baseline.observation.error().is_some_and(|error| error.kind == ErrorKind::Trapped);
        // The contract lets a connector assume that `open` succeeded.
        if has_trapped && !is_exercised && self.open_step.is_none() && !matches!(step.call, Call::Open) {
            baseline.failure = None;
        }
        Ok(StepResult { step, baseline, is_exercised, fault_trials: Vec::new() })
    }

    async fn run_fault_trials(&self, mut result: StepResult) -> Result<StepResult, CheckError> {
        if !result.is_exercised || result.baseline.failure.is_some() {
            return Ok(result);
        }
        let injections = FaultInjection::list_for_step(&result.step);
        let trials = injections.into_iter().map(|injection| self.run_trial(&result.step, Some(injection)));
        result.fault_trials = try_join_all(trials).await?;
        // Under load, the shortened request timeout can end a call before it reaches the injection point.
        result.fault_trials.retain(|trial| {
            let is_timeout = trial.injection.is_some_and(|injection| injection.fault == Fault::Timeout);
            !is_timeout || trial.observation.script.has_injected_fault() || trial.failure.is_some()
        });
        Ok(result)
    }

    async fn run_trial(&self, step: &Arc<Step>, injection: Option<FaultInjection>) -> Result<TrialResult, CheckError> {
        let _permit = self.trial_permits.acquire().await.expect("the semaphore is never closed");
        let harness = self.harness.clone();
        let step = step.clone();
        let open_step = if matches!(step.call, Call::Open) { None } else { self.open_step.clone() };
        let task = tokio::spawn(async move {
            let observation = harness.run_trial(open_step.as_deref(), &step, injection).await?;
            let failure = assertions::find_failure(&step, injection, &observation);
            harness.has_failed.fetch_or(failure.is_some(), Relaxed);
            Ok(TrialResult { injection, observation, failure })
        });
        AbortOnDropHandle::new(task).await.expect("the trial task does not panic")
    }
}
