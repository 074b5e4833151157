//! Configuration errors. Each message names the cause and the fix.

use std::{
    fmt::Display,
    io,
    net::SocketAddr,
    ops::Range,
    path::{Path, PathBuf},
};

use chanbox_core::{ChannelName, Escaped, StoreError, ToolCollision};
use chanbox_sandbox::LoadError;

use super::{ConnectorSource, SecretError, diagnostics::explain_parse_error};
use crate::bundled;

/// A config could not be read, or one of its components could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The file does not exist.
    #[error("{} does not exist; create it with `chanbox init`, or pass another path with --config", .0.display())]
    Missing(PathBuf),
    /// The file cannot be read, or is not UTF-8.
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable {
        /// The path of the file.
        path: PathBuf,
        /// The I/O error.
        cause: io::Error,
    },
    /// The file has a syntax error, or an invalid key or value. The message omits the source line, which may contain a
    /// secret.
    #[error("{}:{line}:{column}: {}", .path.display(), Escaped::new(.message))]
    Invalid {
        /// The path of the file.
        path: PathBuf,
        /// The 1-based line number.
        line: usize,
        /// The 1-based column, in characters.
        column: usize,
        /// The description of the error.
        message: String,
    },
    /// The config has no channel of that name.
    #[error("the config has no channel `{name}`; it has {}", format_names(.known))]
    NoSuchChannel {
        /// The requested name.
        name: ChannelName,
        /// The names of the configured channels.
        known: Vec<ChannelName>,
    },
    /// One channel could not be built.
    #[error("channel `{name}`: {cause}")]
    Channel {
        /// The name of the channel.
        name: ChannelName,
        /// The underlying error.
        cause: Box<ChannelConfigError>,
    },
    /// An agent is required, and the config has no `[agent]` table.
    #[error("the config has no [agent]; add one with `base_url` and `model`, or with `kind = \"echo\"`")]
    NoAgent,
    /// A built-in agent is required, and the config selects external workers.
    #[error("[agent] has kind = \"external\", whose workers connect to `chanbox run` or `chanbox serve`")]
    ExternalAgent,
    /// The model's API key could not be read.
    #[error("[agent] api_key: {0}")]
    AgentKey(SecretError),
    /// A header or an environment variable of the agent or of an MCP server could not be read.
    #[error("[{}] {}: {cause}", Escaped::new(.table), Escaped::new(.key))]
    AgentValue {
        /// The name of the table.
        table: String,
        /// The dotted key within the table.
        key: String,
        /// The underlying error.
        cause: SecretError,
    },
    /// An environment variable for an ACP agent contains one of the host's credentials.
    #[error("[agent] env.{} contains a channel's secret or the API token, which the agent must not receive", Escaped::new(.0))]
    AgentSharesSecret(String),
    /// The agent settings are invalid.
    #[cfg(feature = "agent")]
    #[error("[agent]: {0}")]
    Agent(chanbox_agent::SetupError),
    /// The API token could not be generated or read, or is too weak.
    #[error("[serve] token: {0}")]
    Token(String),
    /// The workers' token could not be generated or read, or is too weak.
    #[error("[serve] worker_token: {0}")]
    WorkerToken(String),
    /// An MCP server did not start.
    #[cfg(feature = "agent")]
    #[error("[agent.mcp.{}]: {cause}", Escaped::new(.server))]
    Mcp {
        /// The name of the server.
        server: String,
        /// The underlying error.
        cause: chanbox_agent::McpError,
    },
    /// Two of the agent's tools have the same name.
    #[error("[agent.mcp]: {0}; list each tool once, or rename a server")]
    Tool(ToolCollision),
    /// The workspace could not be opened.
    #[error("cannot open the workspace {}: {cause}; create that directory, or remove `workspace`", .path.display())]
    Workspace {
        /// The path of the directory.
        path: PathBuf,
        /// The I/O error.
        cause: io::Error,
    },
    /// `monitor_address` could not be bound.
    #[error("cannot bind the monitoring server to {address}: {cause}; free the port, or change `monitor_address`")]
    MonitorAddress {
        /// The requested address.
        address: SocketAddr,
        /// The I/O error.
        cause: io::Error,
    },
    /// `webhook_address` could not be bound.
    #[error("cannot bind the webhook server to {address}: {cause}; free the port, or change `webhook_address`")]
    WebhookAddress {
        /// The requested address.
        address: SocketAddr,
        /// The I/O error.
        cause: io::Error,
    },
    /// The database could not be opened.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// An error in a channel's settings or its connector.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChannelConfigError {
    /// No bundled connector has that name.
    #[error("no connector named `{}` is bundled; use {}, or the path of a .wasm file", Escaped::new(.0), format_names(bundled::NAMES))]
    NotBundled(String),
    /// `connector` is a file, and `sha256` is unset.
    #[error("{0} has no `sha256`; review and approve it with `chanbox add {0}`")]
    Unpinned(ConnectorSource),
    /// The digest of the file differs from `sha256`.
    #[error(
        "{0} does not match its `sha256`, so it has changed since it was approved; review it with `chanbox add {0}`"
    )]
    Changed(ConnectorSource),
    /// A secret could not be read.
    #[error("config.{}: {cause}", Escaped::new(.field))]
    Secret {
        /// The name of the config field.
        field: String,
        /// The underlying error.
        cause: SecretError,
    },
    /// The file is not a valid connector.
    #[error("{connector}: {cause}")]
    Unusable {
        /// The source of the connector.
        connector: ConnectorSource,
        /// The underlying error.
        cause: LoadError,
    },
    /// The file cannot be read, or the sandbox rejected its code or the channel's settings.
    #[error(transparent)]
    Load(#[from] LoadError),
}

impl ConfigError {
    pub(super) fn from_read_error(path: &Path, cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing(path.into()),
            _ => Self::Unreadable { path: path.into(), cause },
        }
    }

    pub(super) fn at_span(path: &Path, text: &str, span: Option<Range<usize>>, message: &str) -> Self {
        let preceding_text = span.and_then(|span| text.get(..span.start)).unwrap_or_default();
        Self::Invalid {
            path: path.into(),
            line: preceding_text.split('\n').count(),
            column: preceding_text.chars().rev().take_while(|&character| character != '\n').count() + 1,
            message: explain_parse_error(message),
        }
    }

    pub(super) fn from_channel_error(name: &ChannelName, cause: impl Into<ChannelConfigError>) -> Self {
        Self::Channel { name: name.clone(), cause: Box::new(cause.into()) }
    }
}

fn format_names(names: &[impl Display]) -> String {
    let names: Vec<_> = names.iter().map(|name| format!("`{}`", Escaped::new(&name.to_string()))).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
