//! The results of a check, and their text format.

use std::{fmt, sync::Arc, time::Duration};

use chanbox_core::Escaped;
use chanbox_sandbox::{Limits, Manifest, manifest::Export};

use crate::{fault::FaultInjection, scenario::Step, trial::Observation};

const MAX_FAILURE_CHARS: usize = 1000;
const MAX_ENTRY_CHARS: usize = 80;
const MAX_LOG_LINES: usize = 60;

/// The results of [`check_connector`](crate::check_connector).
///
/// `Display` writes each failure with its wire trace and log, then notes on coverage, then the trial counts. Control
/// characters in the connector's text are escaped.
pub struct Report {
    pub(crate) manifest: Manifest,
    pub(crate) limits: Limits,
    pub(crate) results: Vec<StepResult>,
}

/// The status and resource usage of one step. Usage is measured in the step's first trial.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepSummary {
    /// The call, followed by the step's `name` if it has one: `send`, or `send: a reply`. Not escaped.
    pub name: String,
    /// The combined result of the step's trials.
    pub status: StepStatus,
    /// The number of trials with an injected fault.
    pub fault_count: usize,
    /// The number of trials with an injected fault that passed.
    pub passed_fault_count: usize,
    /// Fuel consumed by the call.
    pub fuel: Usage<u64>,
    /// Peak memory of one instance in bytes, including `open`.
    pub memory: Usage<u64>,
    /// Wall-clock time of the call, or CPU time for `listen`.
    pub time: Usage<Duration>,
}

/// The combined result of a step's trials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepStatus {
    /// Every trial passed.
    Passed,
    /// At least one trial failed.
    Failed,
    /// The step was generated and made no request, so no fault was injected. This does not fail the check.
    Skipped,
}

/// A resource measurement, and the limit that applied to it.
#[derive(Clone, Copy, Debug)]
pub struct Usage<T> {
    /// The measured amount.
    pub used: T,
    /// The limit from the scenario's `limits`, or its default.
    pub limit: T,
}

pub(crate) struct StepResult {
    pub step: Arc<Step>,
    pub baseline: TrialResult,
    /// False for a generated step that made no request, and so had no fault injected.
    pub is_exercised: bool,
    pub fault_trials: Vec<TrialResult>,
}

pub(crate) struct TrialResult {
    pub injection: Option<FaultInjection>,
    pub observation: Observation,
    pub failure: Option<String>,
}

impl StepResult {
    fn failed_trials(&self) -> impl Iterator<Item = &TrialResult> {
        [&self.baseline].into_iter().chain(&self.fault_trials).filter(|trial| trial.failure.is_some())
    }

    fn status(&self) -> StepStatus {
        // `open` and `close` may be no-ops. Any other call that made no request is untested.
        let is_lifecycle = matches!(self.step.call.export(), Export::Open | Export::Close);
        if self.failed_trials().next().is_some() {
            StepStatus::Failed
        } else if self.is_exercised || (is_lifecycle && self.baseline.observation.has_succeeded()) {
            StepStatus::Passed
        } else {
            StepStatus::Skipped
        }
    }
}

impl Report {
    /// Returns true if no trial failed. Skipped steps are not failures.
    pub fn has_passed(&self) -> bool {
        self.results.iter().all(|result| result.status() != StepStatus::Failed)
    }

    /// Summarizes each step: `open`, the scenario's steps, the generated steps, then `close`.
    ///
    /// If `open` failed, it is the only step.
    pub fn steps(&self) -> impl Iterator<Item = StepSummary> {
        self.results.iter().map(|result| self.summarize_step(result))
    }

    fn summarize_step(&self, result: &StepResult) -> StepSummary {
        let observation = &result.baseline.observation;
        let timeout = match result.step.call.export() {
            Export::Send | Export::Action => self.limits.send_timeout,
            _ => self.limits.call_timeout,
        };
        StepSummary {
            name: result.step.to_string(),
            status: result.status(),
            fault_count: result.fault_trials.len(),
            passed_fault_count: result.fault_trials.iter().filter(|trial| trial.failure.is_none()).count(),
            fuel: Usage { used: observation.fuel_used, limit: self.limits.fuel },
            memory: Usage { used: observation.peak_memory, limit: self.limits.memory.as_u64() },
            time: Usage { used: observation.duration, limit: timeout },
        }
    }

    /// Writes every failure of a step, with the wire trace and log of the first. For a step without failures, writes
    /// only its log.
    fn write_step_details(&self, f: &mut fmt::Formatter<'_>, result: &StepResult) -> fmt::Result {
        let title = Escaped::new(&result.step.to_string()).to_string();
        if result.status() != StepStatus::Failed && !result.baseline.observation.log_records.is_empty() {
            writeln!(f, "Log of {title}")?;
            self.write_log(f, &result.baseline.observation)?;
            writeln!(f)?;
        }
        for (index, TrialResult { injection, observation, failure }) in result.failed_trials().enumerate() {
            let condition = injection.map(|injection| describe_injection(&result.step, injection));
            writeln!(f, "FAIL {title}{}", condition.unwrap_or_default())?;
            writeln!(f, "  {}", Escaped::truncated(failure.as_deref().unwrap_or_default(), MAX_FAILURE_CHARS))?;
            if index == 0 {
                for line in &observation.script.wire_trace {
                    writeln!(f, "    {line}")?;
                }
                for violation in observation.gate_violations.iter().skip(1) {
                    writeln!(f, "    gate: {}", Escaped::new(violation))?;
                }
                self.write_log(f, observation)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }

    fn write_log(&self, f: &mut fmt::Formatter<'_>, observation: &Observation) -> fmt::Result {
        for record in observation.log_records.iter().take(MAX_LOG_LINES) {
            writeln!(f, "    [{}] {:5} {}", self.manifest.name, record.level, Escaped::new(&record.text))?;
        }
        match observation.log_records.len().saturating_sub(MAX_LOG_LINES) {
            0 => Ok(()),
            omitted_count => writeln!(f, "    and {omitted_count} more lines"),
        }
    }

    fn collect_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let mut called_exports = self.manifest.claimed_exports();
        called_exports.extend([Export::Open, Export::Close]);
        for (name, _) in self.manifest.rules.iter().filter(|(_, rule)| rule.exports.is_disjoint(&called_exports)) {
            notes.push(format!("rule `{name}` applies only to calls that the manifest does not declare"));
        }
        for result in self.results.iter().filter(|result| result.status() == StepStatus::Skipped) {
            let reason = result.baseline.observation.error().map(|error| format!(" ({error})")).unwrap_or_default();
            notes.push(format!("`{}` made no request{reason}; add a step for it to the scenario", result.step));
        }
        let generated = self.results.iter().filter(|result| result.step.is_generated && result.is_exercised);
        let generated_names: Vec<_> = generated.map(|result| result.step.to_string()).collect();
        if !generated_names.is_empty() {
            let names = generated_names.join(", ");
            notes.push(format!("these calls have no scenario step, and were tested with faults only: {names}"));
        }
        if self.results.len() == 1 {
            notes.push("no other call was tested, because `open` failed".to_owned());
        }
        notes
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for result in &self.results {
            self.write_step_details(f, result)?;
        }
        for note in self.collect_notes() {
            writeln!(f, "note: {}", Escaped::new(&note))?;
        }
        let (skipped, tested): (Vec<_>, Vec<_>) =
            self.results.iter().partition(|result| result.status() == StepStatus::Skipped);
        let trial_count: usize = tested.iter().map(|result| 1 + result.fault_trials.len()).sum();
        match (self.results.iter().flat_map(StepResult::failed_trials).count(), skipped.len()) {
            (0, 0) => write!(f, "Passed all {trial_count} trials."),
            (0, skipped_count) => write!(f, "Passed {trial_count} trials, and skipped {skipped_count} call(s)."),
            (failed_count, _) => write!(f, "Failed {failed_count} of {trial_count} trials."),
        }
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.steps()).finish()
    }
}

fn describe_injection(step: &Step, FaultInjection { fault, entry_index }: FaultInjection) -> String {
    match step.ordered_entries().nth(entry_index) {
        Some(entry) => format!(", when {fault} at {}", Escaped::truncated(&entry.to_string(), MAX_ENTRY_CHARS)),
        None => format!(", when {fault}"),
    }
}
