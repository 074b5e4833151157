//! The `[agent]` table.

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use chanbox_agent::{AcpConfig, Api, Diagnostic, EchoAgent, ModelAgent, ModelConfig, ProcessConfig};
use chanbox_core::{Agent, INPUT_TYPES, JsonObject, ReplyMode};
use serde::Deserialize;

use super::{Config, ConfigError, McpServerConfig, ProgramConfig, SecretSource, process::ResolvedValues};

/// The built-in agent that handles input.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "AgentTable")]
#[non_exhaustive]
pub enum AgentConfig {
    /// Repeats each message.
    Echo {
        /// Has the host resend an echo that provably did not arrive.
        resend: bool,
    },
    /// Workers in other processes, which claim input over HTTP.
    External {
        /// Selects the workers' instructions, and enables drafts if it is `Text`.
        reply: ReplyMode,
        /// Has the host resend a reply that provably did not arrive.
        resend: bool,
    },
    /// A model that is served over the Chat Completions, Responses or Messages API.
    Model {
        /// All settings except the key and the headers.
        settings: Box<ModelConfig>,
        /// The source of the key, if the server needs one.
        api_key: Option<SecretSource>,
        /// Additional HTTP headers. A value from a variable or a file is redacted as a credential.
        headers: BTreeMap<String, SecretSource>,
        /// The MCP servers that provide additional tools, by name.
        mcp: BTreeMap<String, McpServerConfig>,
    },
    /// A program that implements the Agent Client Protocol.
    Acp {
        /// The program and its environment.
        program: ProgramConfig,
        /// All settings except the process and the paths, which are resolved when the agent is built.
        settings: Box<AcpConfig>,
        /// The MCP servers whose tools the host offers along with the channel tools, by name.
        mcp: BTreeMap<String, McpServerConfig>,
    },
}

impl AgentConfig {
    pub(super) fn list_secret_sources(&self) -> impl Iterator<Item = &SecretSource> {
        let model_sources = match self {
            Self::Model { api_key, headers, .. } => Some(api_key.iter().chain(headers.values())),
            Self::Acp { program, .. } => Some(None.iter().chain(program.env.values())),
            Self::Echo { .. } | Self::External { .. } => None,
        };
        self.list_mcp_servers()
            .flat_map(|(_, server)| server.list_secret_sources())
            .chain(model_sources.into_iter().flatten())
    }

    pub(super) fn list_mcp_servers(&self) -> impl Iterator<Item = (&String, &McpServerConfig)> {
        if let Self::Model { mcp, .. } | Self::Acp { mcp, .. } = self { Some(mcp) } else { None }.into_iter().flatten()
    }
}

impl Config {
    /// Builds the agent and reads its credentials. No connection is opened before its first run.
    pub fn agent(&self) -> Result<Arc<dyn Agent>, ConfigError> {
        if let Some(AgentConfig::Acp { program, settings, .. }) = &self.agent {
            return Ok(Arc::new(self.build_acp_agent(program, settings)?));
        }
        Ok(match self.build_model_agent()? {
            Some(agent) => Arc::new(agent),
            None if matches!(self.agent, Some(AgentConfig::External { .. })) => return Err(ConfigError::ExternalAgent),
            None if matches!(self.agent, Some(AgentConfig::Echo { resend: false })) => {
                Arc::new(EchoAgent.without_resend())
            }
            None => Arc::new(EchoAgent),
        })
    }

    /// Runs [`ModelAgent::diagnose`]. The echo agent has no checks.
    pub async fn diagnose_agent(&self) -> Result<Vec<Diagnostic>, ConfigError> {
        Ok(match self.build_model_agent()? {
            Some(agent) => agent.diagnose().await,
            None => Vec::new(),
        })
    }

    /// Returns `None` for the echo agent.
    fn build_model_agent(&self) -> Result<Option<ModelAgent>, ConfigError> {
        let AgentConfig::Model { settings, api_key, headers, .. } = self.agent.as_ref().ok_or(ConfigError::NoAgent)?
        else {
            return Ok(None);
        };
        let mut settings = ModelConfig::clone(settings);
        let api_key = api_key.as_ref().map(|source| source.read(self.directory()));
        settings.api_key = api_key.transpose().map_err(ConfigError::AgentKey)?;
        let headers = ResolvedValues::read(headers, self.directory(), "agent", "headers")?;
        settings.headers.extend(headers.literals);
        settings.secret_headers.extend(headers.secrets);
        ModelAgent::new(settings).map(Some).map_err(ConfigError::Agent)
    }
}

/// Flat, because serde loses the position of an error inside a tagged enum.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AgentTable {
    kind: AgentKind,
    base_url: Option<String>,
    api: Option<Api>,
    model: Option<String>,
    api_key: Option<SecretSource>,
    reply: Option<ReplyMode>,
    resend: Option<bool>,
    system_prompt: Option<String>,
    request: JsonObject,
    headers: BTreeMap<String, SecretSource>,
    timezone: Option<String>,
    max_steps: Option<u32>,
    retries: Option<u32>,
    #[serde(with = "humantime_serde")]
    timeout: Option<Duration>,
    compact_at_tokens: Option<u64>,
    mcp: BTreeMap<String, McpServerConfig>,
    upload_types: Option<Vec<String>>,
    command: Option<PathBuf>,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, SecretSource>>,
    auth_method: Option<String>,
    max_processes: Option<NonZeroUsize>,
    #[serde(with = "humantime_serde")]
    idle_timeout: Option<Duration>,
}

impl AgentTable {
    fn has_acp_keys(&self) -> bool {
        let Self { command, args, env, auth_method, max_processes, idle_timeout, .. } = self;
        command.is_some()
            || args.is_some()
            || env.is_some()
            || auth_method.is_some()
            || max_processes.is_some()
            || idle_timeout.is_some()
    }

    fn has_model_keys(&self) -> bool {
        let has_text = [&self.base_url, &self.model, &self.timezone].into_iter().any(Option::is_some);
        let has_limit = self.max_steps.is_some() || self.retries.is_some() || self.compact_at_tokens.is_some();
        has_text
            || has_limit
            || self.api.is_some()
            || self.api_key.is_some()
            || !self.request.is_empty()
            || !self.headers.is_empty()
    }

    fn into_acp_config(self) -> Result<AgentConfig, &'static str> {
        if self.has_model_keys() {
            return Err(
                r#"kind = "acp" takes no model settings, such as `model` or `api_key`; pass them in `args` or `env`"#,
            );
        }
        let command = self.command.ok_or(r#"kind = "acp" needs `command`"#)?;
        let mut settings = AcpConfig::new(ProcessConfig::default(), "");
        settings.auth_method = self.auth_method;
        settings.reply = self.reply.unwrap_or(settings.reply);
        settings.resend = self.resend.unwrap_or(settings.resend);
        settings.system_prompt = self.system_prompt;
        settings.upload_types = self.upload_types.unwrap_or(settings.upload_types);
        settings.max_processes = self.max_processes.unwrap_or(settings.max_processes);
        settings.timeout = self.timeout.unwrap_or(settings.timeout);
        settings.idle_timeout = self.idle_timeout.unwrap_or(settings.idle_timeout);
        if settings.timeout.is_zero() {
            return Err("`timeout` must be greater than zero");
        }
        if !settings.upload_types.iter().all(|media_type| INPUT_TYPES.contains(&media_type.as_str())) {
            return Err("`upload_types` may contain only the media types of JPEG, PNG, GIF, WebP and PDF");
        }
        let program = ProgramConfig { command, args: self.args.unwrap_or_default(), env: self.env.unwrap_or_default() };
        Ok(AgentConfig::Acp { program, settings: Box::new(settings), mcp: self.mcp })
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum AgentKind {
    #[default]
    #[serde(rename = "openai")]
    Model,
    Echo,
    External,
    Acp,
}

impl TryFrom<AgentTable> for AgentConfig {
    type Error = &'static str;

    fn try_from(table: AgentTable) -> Result<Self, Self::Error> {
        if matches!(table.kind, AgentKind::Acp) {
            return table.into_acp_config();
        }
        if table.has_acp_keys() {
            return Err(
                r#"`command`, `args`, `env`, `auth_method`, `max_processes` and `idle_timeout` need kind = "acp""#,
            );
        }
        let mut settings = match (table.kind, table.base_url, table.model) {
            (AgentKind::External, None, None) if table.mcp.is_empty() => {
                let reply = table.reply.unwrap_or(ReplyMode::Text);
                return Ok(Self::External { reply, resend: table.resend.unwrap_or(true) });
            }
            (AgentKind::External, ..) => return Err(r#"kind = "external" takes only `reply` and `resend`"#),
            (AgentKind::Echo, ..) if !table.mcp.is_empty() => return Err(r#"kind = "echo" calls no MCP tools"#),
            (AgentKind::Echo, None, None) => return Ok(Self::Echo { resend: table.resend.unwrap_or(true) }),
            (AgentKind::Echo, ..) => {
                return Err(r#"kind = "echo" uses no model; remove `kind` to use the one given here"#);
            }
            (AgentKind::Model, Some(base_url), Some(model)) => ModelConfig::new(base_url, model),
            _ => {
                return Err(r#"[agent] needs both `base_url` and `model`, or else kind = "echo""#);
            }
        };
        settings.api = table.api;
        settings.reply = table.reply.unwrap_or_default();
        settings.resend = table.resend.unwrap_or(settings.resend);
        settings.system_prompt = table.system_prompt;
        settings.request = table.request;
        settings.timezone = table.timezone;
        settings.max_steps = table.max_steps.unwrap_or(settings.max_steps);
        settings.retries = table.retries.unwrap_or(settings.retries);
        settings.timeout = table.timeout.unwrap_or(settings.timeout);
        settings.compact_at_tokens = table.compact_at_tokens.unwrap_or(settings.compact_at_tokens);
        settings.upload_types = table.upload_types.unwrap_or(settings.upload_types);
        Ok(Self::Model { settings: Box::new(settings), api_key: table.api_key, headers: table.headers, mcp: table.mcp })
    }
}
