//! The checks behind `chanbox doctor`.
//!
//! They work beside a running host, create and migrate no database, and send nothing to a chat.

mod agent;
mod channels;
mod database;
mod ports;

use std::path::Path;

pub use chanbox_agent::DiagnosticStatus as CheckStatus;
use chanbox_core::{CredentialGuard, Escaped, Secret};
use chanbox_sandbox::Sandbox;
use serde::Serialize;

use crate::{Config, ConfigError};

/// The limit on the length of a check's `detail`, which can quote a connector or a server.
const MAX_DETAIL_CHARS: usize = 1000;

/// The result of one check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The subject, such as `database` or `channel telegram`. Several checks can have the same subject.
    pub name: String,
    /// The verdict.
    pub status: CheckStatus,
    /// The observed state.
    pub detail: String,
    /// The operator's next action. `None` if the check passed.
    pub fix: Option<String>,
}

/// The results of all checks.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// True if no check failed. Warnings do not count.
    pub ok: bool,
    /// One entry for each check. Secrets are masked and control characters escaped.
    pub checks: Vec<Check>,
}

impl Report {
    fn new(mut checks: Vec<Check>, secrets: &[Secret]) -> Self {
        let guard = CredentialGuard::new(secrets);
        for check in &mut checks {
            for text in [&mut check.name, &mut check.detail].into_iter().chain(&mut check.fix) {
                guard.mask_string(text);
                *text = Escaped::truncated(text, MAX_DETAIL_CHARS).to_string();
            }
        }
        Self { ok: checks.iter().all(|check| check.status != CheckStatus::Failed), checks }
    }
}

/// Checks the config at `config_path`, and the database, channels, ports and agent that it describes.
///
/// A failure does not stop the other checks, unless the config itself cannot be loaded.
pub async fn run_checks(config_path: &Path, sandbox: &Sandbox) -> Report {
    let config = match Config::load(config_path) {
        Ok(config) => config,
        Err(error) => return Report::new(vec![report_config_error("config", &error)], &[]),
    };
    let mut checks = check_config(&config);
    let database = database::check_database(&config.database).await;
    let (channels, agent_checks) =
        tokio::join!(channels::check_channels(&config, sandbox, &database), agent::check_agent(&config));
    checks.extend(database.checks);
    checks.extend(channels.checks);
    checks.extend(ports::check_ports(&config, channels.receives_webhooks, database.is_host_running).await);
    checks.extend(agent_checks);

    let mut secrets = channels.secrets;
    secrets.extend(config.list_secret_sources().filter_map(|source| source.read(config.directory()).ok()));
    Report::new(checks, &secrets)
}

fn check_config(config: &Config) -> Vec<Check> {
    let mut checks = vec![report_pass("config", format!("{} is valid", config.path.display()))];
    if let Err(error) = config.build_dispatcher() {
        checks.push(report_config_error("workspace", &error));
    }
    // `Config::load_token` would create a token file if the config names no token.
    if config.serve.token.is_some()
        && let Err(error) = config.load_token()
    {
        checks.push(report_config_error("serve token", &error));
    }
    checks
}

fn report_pass(name: &str, detail: impl Into<String>) -> Check {
    Check { name: name.into(), status: CheckStatus::Passed, detail: detail.into(), fix: None }
}

fn report_warning(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Check {
    Check { status: CheckStatus::Warning, fix: Some(fix.into()), ..report_pass(name, detail) }
}

fn report_failure(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Check {
    Check { status: CheckStatus::Failed, ..report_warning(name, detail, fix) }
}

fn report_config_error(name: &str, error: &ConfigError) -> Check {
    report_error(name, &error.to_string(), "correct that setting in the config")
}

/// Splits a message of the form `CAUSE; FIX`, which config and store errors have wherever the fix is known.
fn report_error(name: &str, message: &str, default_fix: &str) -> Check {
    let (cause, fix) = message.rsplit_once("; ").unwrap_or((message, default_fix));
    report_failure(name, cause, fix)
}
