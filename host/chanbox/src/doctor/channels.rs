//! Loads each enabled channel and calls its `open`.
//!
//! `listen` is never called, since it would compete with a running host for the channel's events.

use chanbox_core::{Capability, Channel, ChannelError, ChannelName, ChannelState, ErrorKind, HostStatus, Secret};
use chanbox_sandbox::Sandbox;
use futures_util::{StreamExt, stream};

use super::{
    Check, database::DatabaseChecks, report_config_error, report_error, report_failure, report_pass, report_warning,
};
use crate::{Config, ConfigError, config::ChannelConfig};

/// Channels are opened concurrently, so that the timeouts of unreachable services overlap.
const MAX_CONCURRENT_CHECKS: usize = 16;

#[derive(Default)]
pub struct ChannelChecks {
    pub checks: Vec<Check>,
    /// True if a channel that loaded needs the webhook port.
    pub receives_webhooks: bool,
    /// Includes secrets that are written inline, which only the connector's manifest identifies.
    pub secrets: Vec<Secret>,
}

pub async fn check_channels(config: &Config, sandbox: &Sandbox, database: &DatabaseChecks) -> ChannelChecks {
    let pending_checks: Vec<_> = config
        .channels
        .iter()
        .map(|(name, settings)| check_channel(config, name, settings, sandbox, database))
        .collect();
    let mut results = stream::iter(pending_checks).buffered(MAX_CONCURRENT_CHECKS);
    let mut combined = ChannelChecks::default();
    while let Some(result) = results.next().await {
        combined.checks.extend(result.checks);
        combined.receives_webhooks |= result.receives_webhooks;
        combined.secrets.extend(result.secrets);
    }
    if !config.channels.values().any(|settings| settings.enabled) {
        let fix = "add one with `chanbox add CONNECTOR`";
        combined.checks.push(report_warning("channels", "the config has no enabled channel", fix));
    }
    combined
}

async fn check_channel(
    config: &Config,
    name: &ChannelName,
    settings: &ChannelConfig,
    sandbox: &Sandbox,
    database: &DatabaseChecks,
) -> ChannelChecks {
    let check_name = &format!("channel {name}");
    let wrap_check = |check| ChannelChecks { checks: vec![check], ..ChannelChecks::default() };
    if !settings.enabled {
        return wrap_check(report_pass(check_name, "disabled, so it was not checked"));
    }
    let channel = match config.load_channel(name, sandbox).await {
        Ok(channel) => channel,
        Err(ConfigError::Channel { cause, .. }) => {
            return wrap_check(report_error(check_name, &cause.to_string(), &format!("correct [channels.{name}]")));
        }
        Err(error) => return wrap_check(report_config_error(check_name, &error)),
    };
    let opened = channel.open().await;
    channel.close().await;

    let descriptor = channel.descriptor();
    let mut checks = vec![match opened {
        Ok(account) if account.is_empty() => report_pass(check_name, "opened"),
        Ok(account) => report_pass(check_name, format!("opened as account {account}")),
        Err(error) => report_failure(check_name, format!("open failed: {error}"), suggest_fix(name, &error)),
    }];
    if descriptor.supports(Capability::Receive)
        && let Some(fix) = config.suggest_first_admission(name, &database.senders)
    {
        let detail = "`allow_from` is empty and no sender is paired or allowed, so every message is denied";
        checks.push(report_warning(check_name, detail, fix));
    }
    if let Some(status) = database.status.as_ref().filter(|status| status.running) {
        checks.extend(check_running_channel(check_name, name, status));
    }
    ChannelChecks { checks, receives_webhooks: descriptor.receives_webhooks, secrets: channel.secrets() }
}

fn suggest_fix(name: &ChannelName, error: &ChannelError) -> String {
    match error.kind {
        ErrorKind::Fatal => format!("correct the credential or setting in [channels.{name}.config]"),
        ErrorKind::Failed => {
            format!("check the network, the proxy variables and any address in [channels.{name}], then try again")
        }
        ErrorKind::Denied => format!("compare [channels.{name}] with the requests that `chanbox inspect` lists"),
        ErrorKind::Limit(_) => format!("try again, or raise the limit in [channels.{name}.limits]"),
        _ => "upgrade the connector, or report the error to its author".into(),
    }
}

/// Reports failures of `listen`, which a successful `open` does not rule out.
fn check_running_channel(check_name: &str, name: &ChannelName, status: &HostStatus) -> Vec<Check> {
    let Some(channel) = status.channels.iter().find(|channel| channel.name == *name) else {
        return vec![report_warning(check_name, "the running host has not loaded it", "restart the host")];
    };
    let mut problems = Vec::from_iter(channel.health.conditions.values().cloned());
    if matches!(channel.state, ChannelState::Parked | ChannelState::Retrying) {
        problems.push(format!("{}: {}", channel.state, channel.last_error.as_deref().unwrap_or_default()));
    }
    let fix = "correct the cause, and restart the host if the channel is parked";
    problems
        .iter()
        .map(|problem| report_warning(check_name, format!("the running host reports: {problem}"), fix))
        .collect()
}
