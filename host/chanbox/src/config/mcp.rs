//! The `[agent.mcp.NAME]` tables.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use chanbox_agent::{McpConfig, McpEndpoint, McpTransport};
use chanbox_core::{Dispatcher, ListenerBuilder, ToolRegistry};
use chanbox_sandbox::Sandbox;
use serde::Deserialize;

use super::{AgentConfig, Config, ConfigError, ProgramConfig, SecretSource, process::ResolvedValues};

/// An MCP server whose tools the agent may call.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "McpServerTable")]
#[non_exhaustive]
pub struct McpServerConfig {
    /// The way to reach the server.
    pub location: McpServerLocation,
    /// The tools to offer the model.
    pub tools: Vec<String>,
    /// Those of `tools` whose calls need no approval.
    pub auto_approve: Vec<String>,
    /// The timeout of startup, and of each call.
    pub timeout: Option<Duration>,
}

/// The way to reach an MCP server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum McpServerLocation {
    /// A child process with the stdio transport.
    Local(ProgramConfig),
    /// A streamable HTTP endpoint.
    Remote {
        /// The endpoint's URL.
        url: String,
        /// HTTP headers. A value from a variable or a file is redacted as a credential.
        headers: BTreeMap<String, SecretSource>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct McpServerTable {
    command: Option<PathBuf>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, SecretSource>,
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, SecretSource>,
    tools: Vec<String>,
    #[serde(default)]
    auto_approve: Vec<String>,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
}

impl TryFrom<McpServerTable> for McpServerConfig {
    type Error = &'static str;

    fn try_from(table: McpServerTable) -> Result<Self, Self::Error> {
        let McpServerTable { command, args, env, url, headers, tools, auto_approve, timeout } = table;
        let location = match (command, url) {
            (Some(_), None) if !headers.is_empty() => return Err("`headers` requires `url`; use `env` with `command`"),
            (Some(command), None) => McpServerLocation::Local(ProgramConfig { command, args, env }),
            (None, Some(_)) if !args.is_empty() || !env.is_empty() => {
                return Err("`args` and `env` require `command`; use `headers` with `url`");
            }
            (None, Some(url)) => McpServerLocation::Remote { url, headers },
            _ => return Err("an MCP server needs exactly one of `command` and `url`"),
        };
        Ok(Self { location, tools, auto_approve, timeout })
    }
}

impl McpServerConfig {
    pub(super) fn list_secret_sources(&self) -> impl Iterator<Item = &SecretSource> {
        match &self.location {
            McpServerLocation::Local(program) => program.env.values(),
            McpServerLocation::Remote { headers, .. } => headers.values(),
        }
    }

    fn build_config(&self, name: &str, directory: &Path, dispatcher: &Dispatcher) -> Result<McpConfig, ConfigError> {
        let table = format!("agent.mcp.{name}");
        let transport = match &self.location {
            McpServerLocation::Local(program) => McpTransport::Stdio(program.build_process(&table, directory)?),
            McpServerLocation::Remote { url, headers } => {
                let ResolvedValues { literals, secrets } = ResolvedValues::read(headers, directory, &table, "headers")?;
                McpTransport::Http(McpEndpoint { url: url.clone(), headers: literals, secret_headers: secrets })
            }
        };
        let mut config = McpConfig::new(name, transport, self.tools.clone());
        config.auto_approve.clone_from(&self.auto_approve);
        config.timeout = self.timeout.unwrap_or(config.timeout);
        for secret in config.list_secrets() {
            dispatcher.register_secret(secret);
        }
        Ok(config)
    }
}

impl Config {
    /// Like [`listener`](Self::listener), with the agent's MCP servers started and their tools registered.
    pub async fn agent_listener(&self, sandbox: &Sandbox) -> Result<ListenerBuilder, ConfigError> {
        let dispatcher = self.build_dispatcher()?;
        let tools = self.start_mcp_servers(&dispatcher).await?;
        Ok(self.build_listener_with_dispatcher(dispatcher, sandbox).await?.tools(tools))
    }

    /// Returns the tools of the agent's MCP servers, and registers the servers' secrets with `dispatcher`.
    pub(crate) async fn start_mcp_servers(&self, dispatcher: &Dispatcher) -> Result<ToolRegistry, ConfigError> {
        let mut tools = Vec::new();
        for (name, server) in self.agent.iter().flat_map(AgentConfig::list_mcp_servers) {
            let server_tools = server.build_config(name, self.directory(), dispatcher)?.start().await;
            tools.extend(server_tools.map_err(|cause| ConfigError::Mcp { server: name.clone(), cause })?);
        }
        ToolRegistry::new(tools).map_err(ConfigError::Tool)
    }
}
