//! `chanbox doctor`: checks the setup, and prints a fix for each problem.

use std::process::ExitCode;

use anyhow::Result;
use chanbox::{
    doctor::{self, CheckStatus, Report},
    sandbox::Sandbox,
};

use super::ConfigPath;
use crate::output::{self, print_line};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 1 if a check failed, otherwise 0. Warnings do not change it.")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let report = doctor::run_checks(&args.config.path, &Sandbox::default()).await;
    if args.json {
        output::print_json(&report)?;
    } else {
        print_report(&report)?;
    }
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_report(report: &Report) -> std::io::Result<()> {
    for check in &report.checks {
        let label = match check.status {
            CheckStatus::Passed => "ok",
            CheckStatus::Warning => "warning",
            CheckStatus::Failed => "FAILED",
        };
        print_line!("{label:8} {}: {}", check.name, check.detail)?;
        if let Some(fix) = &check.fix {
            print_line!("{:8} Fix: {fix}", "")?;
        }
    }
    let count_checks = |status| report.checks.iter().filter(|check| check.status == status).count();
    print_line!(
        "\nPassed: {}. Warnings: {}. Failed: {}.",
        count_checks(CheckStatus::Passed),
        count_checks(CheckStatus::Warning),
        count_checks(CheckStatus::Failed)
    )
}
