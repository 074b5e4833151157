//! Tools from an MCP server that runs as a child process, or is reached over HTTP.

mod client;
mod http;
mod tool;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use chanbox_core::{Escaped, Secret, Tool, ToolSpec};

pub use self::http::McpEndpoint;
use self::{client::McpClient, tool::RemoteTool};
use crate::ProcessConfig;

/// The maximum length of a tool name at model providers.
const MAX_NAME_LENGTH: usize = 64;

/// An MCP server, and the tools of it that a model may call. The server is trusted, and is not sandboxed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct McpConfig {
    /// The prefix of each tool's name, as in `files_read`.
    pub name: String,
    /// The way to reach the server.
    pub transport: McpTransport,
    /// The server's names for the tools to offer. The model can neither see nor call any other.
    pub tools: Vec<String>,
    /// Those of `tools` whose calls need no approval.
    pub auto_approve: Vec<String>,
    /// The timeout of startup, and of each call.
    pub timeout: Duration,
}

/// The way to reach an MCP server.
#[derive(Clone, Debug)]
pub enum McpTransport {
    /// Standard input and output of a child process.
    Stdio(ProcessConfig),
    /// Streamable HTTP.
    Http(McpEndpoint),
}

/// An MCP server could not be started, or lacks a configured tool.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum McpError {
    /// The program could not be run.
    #[error("cannot run {}: {cause}", .command.display())]
    Spawn {
        /// The program.
        command: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },
    /// The URL is invalid. The message omits it, because it may contain a key.
    #[error("`url` must be an http or https URL without a user name or password")]
    Url,
    /// A header has an invalid name or value.
    #[error("the header `{}` has an invalid name or value", Escaped::truncated(.0, 64))]
    Header(String),
    /// A name in `auto_approve` is not in `tools`.
    #[error("`auto_approve` contains `{}`, which is not in `tools`", Escaped::new(.0))]
    UnlistedTool(String),
    /// The MCP handshake failed.
    #[error("MCP handshake failed: {}", Escaped::truncated(.0, 300))]
    Handshake(String),
    /// The server lacks a configured tool.
    #[error("the server has no tool `{}`; available tools: {}", Escaped::new(.name), Escaped::truncated(&.known.join(", "), 2000))]
    NoSuchTool {
        /// The configured name.
        name: String,
        /// The names of the server's tools.
        known: Vec<String>,
    },
    /// The name that the model would see is too long.
    #[error("the tool name `{0}` is longer than {MAX_NAME_LENGTH} characters; give the server a shorter name")]
    LongName(String),
}

impl McpConfig {
    /// Creates a config in which every tool needs approval, with a timeout of one minute.
    pub fn new(name: impl Into<String>, transport: McpTransport, tools: Vec<String>) -> Self {
        Self { name: name.into(), transport, tools, auto_approve: Vec::new(), timeout: Duration::from_secs(60) }
    }

    /// Returns the server's credentials, for the host to mask.
    pub fn list_secrets(&self) -> Vec<Secret> {
        match &self.transport {
            McpTransport::Stdio(process) => process.secrets.values().cloned().collect(),
            McpTransport::Http(endpoint) => endpoint.list_secrets(),
        }
    }

    /// Starts or connects to the server. If it exits or disconnects, the next call does so again.
    ///
    /// Dropping the last tool stops a child process. That blocks for up to 2 seconds if it does not exit at end-of-file.
    pub async fn start(self) -> Result<Vec<Arc<dyn Tool>>, McpError> {
        if let Some(name) = self.auto_approve.iter().find(|name| !self.tools.contains(name)) {
            return Err(McpError::UnlistedTool(name.clone()));
        }
        let (client, server_tools) = McpClient::start(self).await?;
        let config = &client.config;
        let build_tool = |name: &String| {
            let tool = server_tools.iter().find(|tool| tool.name == **name).ok_or_else(|| McpError::NoSuchTool {
                name: name.clone(),
                known: server_tools.iter().map(|tool| tool.name.to_string()).collect(),
            })?;
            let spec = ToolSpec {
                name: build_tool_name(&config.name, name)?,
                description: tool.description.as_deref().unwrap_or_default().into(),
                parameters: (*tool.input_schema).clone(),
            };
            Ok(Arc::new(RemoteTool { client: client.clone(), remote_name: name.clone(), spec }) as _)
        };
        config.tools.iter().map(build_tool).collect()
    }
}

fn build_tool_name(server: &str, tool: &str) -> Result<String, McpError> {
    let name = format!("{server}_{tool}")
        .replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
    if name.len() > MAX_NAME_LENGTH { Err(McpError::LongName(name)) } else { Ok(name) }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn tool_name_is_valid_for_providers() {
        assert_eq!(build_tool_name("my-files", "fs.read/all").unwrap(), "my-files_fs_read_all");
        assert_matches!(build_tool_name("files", &"x".repeat(59)), Err(McpError::LongName(_)));
    }
}
