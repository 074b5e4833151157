//! Reports the settings that have no effect under a host's interface.

use super::builder::Interface;
use crate::{
    Config,
    config::{AgentConfig, ServeConfig},
};

pub fn log_ignored_settings(config: &Config, interface: Interface) {
    for (setting, reason) in list_ignored_settings(config, interface) {
        tracing::warn!(%setting, %reason, "a setting is ignored");
    }
}

/// Returns each key with the reason. `auto_reply = true` is not listed, since without approvals it already holds.
fn list_ignored_settings(config: &Config, interface: Interface) -> Vec<(String, &'static str)> {
    let is_mcp = matches!(interface, Interface::Mcp { .. });
    let is_routed = matches!(interface, Interface::Web { .. } | Interface::Terminal);
    let is_external = !is_mcp && matches!(config.agent, Some(AgentConfig::External { .. }));
    // Other kinds of agent request approvals themselves.
    let is_built_in = matches!(config.agent, Some(AgentConfig::Echo { .. } | AgentConfig::Model { .. }));
    let has_approvals = is_routed || !(is_mcp || is_built_in);
    let defaults = ServeConfig::default();

    const NO_APPROVALS: &str = "this command requests no approvals; use `chanbox serve`";
    let rules = [
        ("session", config.session.is_some() && is_routed, "this command gives each chat its own session"),
        ("agent", config.agent.is_some() && is_mcp, "the MCP client is the agent"),
        (
            "serve.concurrency",
            config.serve.concurrency != defaults.concurrency && (is_mcp || is_external),
            "the workers' requests determine the number of concurrent runs",
        ),
        (
            "serve.approval_timeout",
            config.serve.approval_timeout != defaults.approval_timeout && !has_approvals,
            NO_APPROVALS,
        ),
        (
            "serve.worker_token",
            config.serve.worker_token.is_some() && !is_external,
            r#"this host serves no workers of kind = "external""#,
        ),
    ];
    let top_level = rules.into_iter().filter(|(_, is_ignored, _)| *is_ignored);
    let channels = config.channels.iter().filter(|(_, channel)| channel.chat_approvals && !has_approvals);
    top_level
        .map(|(key, _, reason)| (key.to_owned(), reason))
        .chain(channels.map(|(name, _)| (format!("channels.{name}.chat_approvals"), NO_APPROVALS)))
        .collect()
}
