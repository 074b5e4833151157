//! `chanbox check`: runs the conformance tests on a connector and prints the report.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use chanbox::{Escaped, bundled, config::ConnectorSource};
use chanbox_conformance::{SandboxOptions, Scenario, StepStatus, StepSummary, check_connector};
use chanbox_toolchain::Project;

use crate::output::{self, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm file, the project directory that contains it, or the name of a bundled connector
    connector: ConnectorSource,
    /// The scenario to run [default: scenario.toml in the connector's directory, if it exists]
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    args.connector = resolve_project_output(&args.connector).map_or(args.connector, ConnectorSource::File);
    let connector = args.connector.read(Path::new(""))?;
    let (label, text) = read_scenario(args)?.unwrap_or(("no scenario".into(), String::new()));
    let scenario: Scenario = text.parse().with_context(|| format!("cannot parse {label}"))?;

    let manifest = connector.manifest();
    print_line!("Checking {} {} with {}.\n", manifest.name, Escaped::new(&manifest.version), Escaped::new(&label))?;
    let report = check_connector(connector, scenario, SandboxOptions::default()).await?;
    output::print_table(["RESULT", "STEP", "FAULTS", "FUEL", "MEMORY", "TIME"], report.steps().map(format_row))?;
    print_line!("\n{report}")?;
    Ok(if report.has_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns the output path of `chanbox build` if `source` is a directory. A bundled name takes precedence.
fn resolve_project_output(source: &ConnectorSource) -> Option<PathBuf> {
    let path = match source {
        ConnectorSource::Bundled(name) if bundled::get_component(name).is_some() => return None,
        ConnectorSource::Bundled(name) => Path::new(name),
        ConnectorSource::File(path) => path,
    };
    path.is_dir().then(|| Project::new(path).output_path())
}

/// Returns the scenario's display label and its text.
fn read_scenario(args: Args) -> Result<Option<(String, String)>> {
    let path = match (args.scenario, args.connector) {
        (Some(path), _) => Some(path),
        (None, ConnectorSource::File(file)) => Some(file.with_file_name("scenario.toml")).filter(|path| path.exists()),
        (None, ConnectorSource::Bundled(name)) => {
            return Ok(bundled::get_scenario(&name).map(|text| ("its bundled scenario".into(), text.into())));
        }
    };
    let Some(path) = path else { return Ok(None) };
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some((path.display().to_string(), text)))
}

fn format_row(step: StepSummary) -> [String; 6] {
    let StepSummary { name, status, fault_count, passed_fault_count, fuel, memory, time, .. } = step;
    let status = match status {
        StepStatus::Passed => "ok",
        StepStatus::Failed => "FAIL",
        StepStatus::Skipped => "skip",
    };
    let rounded_time = Duration::from_millis(time.used.as_micros().div_ceil(1000) as u64);
    [
        status.into(),
        name,
        if fault_count == 0 { "-".into() } else { format!("{passed_fault_count}/{fault_count}") },
        format_usage(fuel.used, fuel.used as f64 / fuel.limit as f64),
        format_usage(ByteSize(memory.used), memory.used as f64 / memory.limit as f64),
        format_usage(format_args!("{rounded_time:?}"), time.used.div_duration_f64(time.limit)),
    ]
}

/// Formats `amount`, followed by `fraction` of its limit as a percentage.
fn format_usage(amount: impl Display, fraction: f64) -> String {
    if fraction < 0.01 { format!("{amount} (<1%)") } else { format!("{amount} ({:.0}%)", fraction * 100.0) }
}
