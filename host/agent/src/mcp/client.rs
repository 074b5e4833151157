//! The connection to an MCP server, which is reopened if it closes.

use std::{error::Error, iter, sync::Arc};

use chanbox_core::CredentialGuard;
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, Peer, RoleClient, ServiceError,
    model::{self, ProtocolVersion},
    service::{ClientInitializeError, RunningService},
    transport::streamable_http_client::StreamableHttpError,
};
use tokio::{sync::Mutex, time::timeout};

use super::{McpConfig, McpError, McpTransport};
use crate::process::ChildProcess;

pub(super) struct McpClient {
    pub config: McpConfig,
    connection: Mutex<Connection>,
}

struct Connection {
    process: Option<ChildProcess>,
    service: RunningService<RoleClient, ()>,
}

impl McpClient {
    /// Starts the server, and returns the client with all of the server's tools.
    pub async fn start(config: McpConfig) -> Result<(Arc<Self>, Vec<model::Tool>), McpError> {
        let connection = Connection::open(&config).await?;
        let tools = apply_timeout(&config, connection.service.list_all_tools()).await?;
        let tools = tools.map_err(|error| McpError::Handshake(describe_error(&config, &error)))?;
        Ok((Arc::new(Self { config, connection: Mutex::new(connection) }), tools))
    }

    /// Returns the peer, after reopening the connection if it has closed.
    pub async fn get_peer(&self) -> Result<Peer<RoleClient>, McpError> {
        let mut connection = self.connection.lock().await;
        if connection.service.is_transport_closed() || connection.process.as_ref().is_some_and(ChildProcess::has_exited)
        {
            tracing::warn!(server = self.config.name, "the MCP connection closed; reopening it");
            *connection = Connection::open(&self.config).await?;
        }
        Ok(connection.service.peer().clone())
    }
}

impl Connection {
    /// Tries `initialize` before `server/discover`, because some servers exit on any other first request.
    async fn open(config: &McpConfig) -> Result<Self, McpError> {
        let mut result = Self::open_with_lifecycle(config, ClientLifecycleMode::Initialize).await?;
        if matches!(result, Err(ClientInitializeError::JsonRpcError(_))) {
            let lifecycle = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
            // If both fail, the error of `initialize` is reported: it is not merely an unknown method.
            result = Self::open_with_lifecycle(config, lifecycle).await?.or(result);
        }
        result.map_err(|error| McpError::Handshake(describe_error(config, &error)))
    }

    async fn open_with_lifecycle(
        config: &McpConfig,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Result<Self, ClientInitializeError>, McpError> {
        let (process, service) = match &config.transport {
            McpTransport::Stdio(program) => {
                let (process, transport) = ChildProcess::spawn(program, format!("mcp.{}", config.name))
                    .map_err(|cause| McpError::Spawn { command: program.command.clone(), cause })?;
                (Some(process), apply_timeout(config, ().serve_with_lifecycle(transport, lifecycle)).await?)
            }
            McpTransport::Http(endpoint) => {
                let transport = endpoint.create_transport(config.timeout)?;
                (None, apply_timeout(config, ().serve_with_lifecycle(transport, lifecycle)).await?)
            }
        };
        Ok(service.map(|service| Self { process, service }))
    }
}

async fn apply_timeout<T>(config: &McpConfig, response: impl Future<Output = T>) -> Result<T, McpError> {
    let result = timeout(config.timeout, response).await;
    result.map_err(|_| McpError::Handshake(format!("no response within {:?} (`timeout`)", config.timeout)))
}

/// Formats `error` with its root cause, and without the server's credentials.
pub(super) fn describe_error(config: &McpConfig, error: &(dyn Error + 'static)) -> String {
    let error = unwrap_transport_error(error);
    let mut message = error.to_string();
    if let Some(cause) = iter::successors(error.source(), |cause| (*cause).source()).last()
        && !message.contains(&cause.to_string())
    {
        message = format!("{message}: {cause}");
    }
    if let McpTransport::Http(endpoint) = &config.transport {
        message = endpoint.shorten_url(&message);
    }
    CredentialGuard::new(&config.list_secrets()).mask_str(&message).into_owned()
}

/// The wrappers add Rust type names to the message, and omit the HTTP client's error from their source chain.
fn unwrap_transport_error<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    let inner = match (error.downcast_ref::<ClientInitializeError>(), error.downcast_ref::<ServiceError>()) {
        (Some(ClientInitializeError::TransportError { error, .. }), _)
        | (_, Some(ServiceError::TransportSend(error))) => &*error.error,
        _ => return error,
    };
    if let Some(StreamableHttpError::Client(error)) = inner.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        return error;
    }
    inner
}
