//! Failures of an ACP agent, and their effect on the input.

use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

use agent_client_protocol_schema::v1::{self as acp, ErrorCode};
use chanbox_core::AgentError;

#[derive(Debug, thiserror::Error)]
pub(super) enum AcpError {
    #[error("cannot run {}: {cause}; check `command` in [agent]", .command.display())]
    Spawn { command: PathBuf, cause: io::Error },
    #[error("cannot create {}: {cause}", .path.display())]
    CreatePath { path: PathBuf, cause: io::Error },
    #[error("the ACP agent exited{}; read its standard error in the log, at the info level", format_status(*.0))]
    Exited(Option<ExitStatus>),
    #[error("the ACP agent sent no message for {0:?}")]
    Timeout(Duration),
    #[error("the ACP agent violated the protocol: {0}")]
    Protocol(String),
    #[error("the ACP agent rejected {method}: {error}{}", format_hint(.error))]
    Rejected { method: &'static str, error: Box<acp::Error> },
    #[error("`auth_method` must be one of the ACP agent's methods: {0}")]
    AuthMethod(String),
    #[error(transparent)]
    Run(#[from] AgentError),
}

impl AcpError {
    pub fn is_connection_lost(&self) -> bool {
        matches!(self, Self::Exited(_) | Self::Protocol(_))
    }

    pub fn is_auth_required(&self) -> bool {
        matches!(self, Self::Rejected { error, .. } if error.code == ErrorCode::AuthRequired)
    }

    pub fn with_exit_status(self, status: Option<ExitStatus>) -> Self {
        if let Self::Exited(_) = self { Self::Exited(status) } else { self }
    }

    /// Converts an error that precedes the prompt. The agent has not seen the input, so it stays queued.
    pub fn into_outage(self) -> AgentError {
        match self {
            Self::Run(error) => error,
            error => AgentError::Outage { message: error.to_string(), retry_after: None },
        }
    }

    /// Converts an error that occurred once the session was open.
    pub fn into_run_error(self) -> AgentError {
        match self {
            Self::Exited(_) | Self::Timeout(_) | Self::Protocol(_) => AgentError::Interrupted(self.to_string()),
            Self::Rejected { .. } if !self.is_auth_required() => AgentError::Failed(self.to_string()),
            _ => self.into_outage(),
        }
    }
}

fn format_status(status: Option<ExitStatus>) -> String {
    status.map(|status| format!(" ({status})")).unwrap_or_default()
}

fn format_hint(error: &acp::Error) -> &'static str {
    match error.code {
        ErrorCode::AuthRequired => "; log in with the agent's own command, or set `env` and `auth_method` in [agent]",
        _ => "",
    }
}
