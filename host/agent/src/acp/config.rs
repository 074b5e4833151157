//! The settings of an ACP agent.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use chanbox_core::{INPUT_TYPES, ReplyMode};

use crate::ProcessConfig;

/// The settings of an [`AcpAgent`](crate::AcpAgent).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AcpConfig {
    /// The agent's program. Its working directory is replaced by each session's.
    pub process: ProcessConfig,
    /// The parent of the sessions' working directories, if the host has no workspace.
    pub sessions_directory: PathBuf,
    /// The `chanbox` executable, which the agent starts as the MCP server for the host's tools.
    ///
    /// Another program must call [`relay_acp_tools`](crate::relay_acp_tools) for the arguments `acp-tools SOCKET`.
    pub relay_command: PathBuf,
    /// The id of the agent's authentication method to select after each start.
    pub auth_method: Option<String>,
    /// The way in which the agent's answer reaches the chat; its final text by default.
    pub reply: ReplyMode,
    /// Has the host resend the messages that provably did not arrive; true by default.
    pub resend: bool,
    /// Prepended to the host's instructions.
    pub system_prompt: Option<String>,
    /// The media types that the operator may upload; all of [`INPUT_TYPES`] by default.
    pub upload_types: Vec<String>,
    /// The maximum number of processes, and so of concurrent runs; 8 by default.
    pub max_processes: NonZeroUsize,
    /// The longest time without a message from the agent during a turn; 15 minutes by default.
    pub timeout: Duration,
    /// The time without input after which a session's process is stopped; 10 minutes by default.
    pub idle_timeout: Duration,
}

impl AcpConfig {
    /// Creates a config with the default of every other setting.
    pub fn new(process: ProcessConfig, sessions_directory: impl Into<PathBuf>) -> Self {
        Self {
            process,
            sessions_directory: sessions_directory.into(),
            relay_command: "chanbox".into(),
            auth_method: None,
            reply: ReplyMode::Text,
            resend: true,
            system_prompt: None,
            upload_types: INPUT_TYPES.map(String::from).into(),
            max_processes: const { NonZeroUsize::new(8).unwrap() },
            timeout: Duration::from_mins(15),
            idle_timeout: Duration::from_mins(10),
        }
    }
}
