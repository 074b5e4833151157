//! Checks the agent's model and MCP servers.

use chanbox_agent::{AcpConfig, Diagnostic};
use chanbox_core::Dispatcher;

use super::{Check, report_config_error, report_error, report_pass, report_warning};
use crate::{
    Config,
    config::{AgentConfig, ProgramConfig},
};

pub async fn check_agent(config: &Config) -> Vec<Check> {
    match &config.agent {
        None => {
            let fix = "add [agent] with `base_url` and `model`";
            vec![report_warning("agent", "the config has no [agent], so only `chanbox mcp` can answer", fix)]
        }
        Some(AgentConfig::Echo { .. }) => {
            vec![report_pass("agent", "the echo agent repeats each message and uses no model")]
        }
        Some(AgentConfig::External { .. }) => {
            vec![report_pass("agent", "external workers claim the input over HTTP")]
        }
        Some(AgentConfig::Acp { program, settings, mcp }) => {
            let mut checks = vec![check_acp_agent(config, program, settings).await];
            if !mcp.is_empty() {
                checks.push(check_mcp_servers(config).await);
            }
            checks
        }
        Some(AgentConfig::Model { mcp, .. }) => {
            let mut checks = check_model(config).await;
            if !mcp.is_empty() {
                checks.push(check_mcp_servers(config).await);
            }
            checks
        }
    }
}

async fn check_acp_agent(config: &Config, program: &ProgramConfig, settings: &AcpConfig) -> Check {
    let agent = match config.build_acp_agent(program, settings) {
        Ok(agent) => agent,
        Err(error) => return report_config_error("agent", &error),
    };
    match agent.diagnose().await {
        Ok(description) => report_pass("agent", description),
        Err(message) => report_error("agent", &message, "run `command` with `args` in a terminal to see its errors"),
    }
}

async fn check_model(config: &Config) -> Vec<Check> {
    let convert_diagnostic =
        |Diagnostic { name, status, detail, fix }| Check { name: format!("agent {name}"), status, detail, fix };
    match config.diagnose_agent().await {
        Ok(diagnostics) => diagnostics.into_iter().map(convert_diagnostic).collect(),
        Err(error) => vec![report_config_error("agent", &error)],
    }
}

/// Starts the servers and lists their tools, without calling any. Dropping the tools stops the servers.
async fn check_mcp_servers(config: &Config) -> Check {
    const CHECK_NAME: &str = "agent mcp";
    match config.start_mcp_servers(&Dispatcher::default()).await {
        Ok(tools) => {
            let names: Vec<_> = tools.list().iter().map(|tool| tool.spec().name.clone()).collect();
            report_pass(CHECK_NAME, format!("the servers started, and provide {}", names.join(", ")))
        }
        Err(error) => report_error(CHECK_NAME, &error.to_string(), "correct that server's table in [agent.mcp]"),
    }
}
