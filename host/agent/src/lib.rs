//! The built-in agents of chanbox: a tool loop for the Chat Completions, Responses and Messages APIs, a client for
//! Agent Client Protocol agents, and an echo agent.
//!
//! They access the host only through [`chanbox_core::Run`].

mod acp;
mod compaction;
mod completion;
mod config;
mod context;
mod diagnose;
mod echo;
mod mcp;
mod model;
mod process;
mod provider;
mod reply;
mod tools;
mod wire;

pub use acp::{AcpAgent, AcpConfig, relay_acp_tools};
pub use config::{Api, ModelConfig, SetupError, is_loopback_url};
pub use diagnose::{Diagnostic, DiagnosticStatus};
pub use echo::EchoAgent;
pub use mcp::{McpConfig, McpEndpoint, McpError, McpTransport};
pub use model::ModelAgent;
pub use process::ProcessConfig;
