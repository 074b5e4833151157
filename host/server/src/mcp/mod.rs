//! Exposes a listener as an MCP server: the channel tools, and two tools that claim and finish inbox items.

mod handler;
mod push;
mod session;
mod tools;

use std::{io, sync::Arc, time::Duration};

use axum::Router;
use chanbox_core::{Listener, ReplyMode};
use rmcp::{
    ServiceExt,
    service::ServerInitializeError,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;

use self::{
    handler::Handler,
    session::{ClientSession, SessionKind},
};
use crate::claims::ClaimBroker;

/// The URL path of [`McpServer::build_routes`].
pub const PATH: &str = "/mcp";

/// The settings of an [`McpServer`].
#[derive(Clone, Copy, Debug)]
pub struct McpOptions {
    /// The time without a call after which a claimed item is marked as interrupted.
    pub idle_timeout: Duration,
    /// Has the host resend the messages of an item that provably did not arrive.
    pub resend: bool,
    /// Pushes each item to the client of [`McpServer::serve_stream`], as a Claude Code channel.
    pub claude_channel: bool,
}

impl Default for McpOptions {
    fn default() -> Self {
        Self { idle_timeout: Duration::from_mins(10), resend: true, claude_channel: false }
    }
}

/// Serves a listener's inbox to MCP clients. It must be the only consumer of that listener.
#[derive(Clone)]
pub struct McpServer {
    broker: ClaimBroker,
    options: McpOptions,
}

impl McpServer {
    /// Creates the server, and starts the listener's [host tasks](Listener::spawn_host_tasks).
    pub fn new(listener: Listener, options: McpOptions) -> Self {
        Self { broker: ClaimBroker::new(listener, ReplyMode::Tool, options.resend), options }
    }

    /// Serves one client, such as the one on standard input and output, until `input` reaches EOF.
    pub async fn serve_stream(
        &self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<()> {
        let session = self.create_session(SessionKind::Exclusive);
        let disconnected = session.disconnected.clone();
        // Calls in flight may still finish, but a disconnected client must not claim another item.
        let input = InspectReader::new(input, move |bytes| {
            if bytes.is_empty() {
                disconnected.cancel();
            }
        });
        match Handler::for_single_client(session, self.options.claude_channel).serve((input, output)).await {
            Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// Returns the streamable HTTP endpoint at [`PATH`]. It has no authentication: wrap it with
    /// [`Access::require_token`](crate::access::Access::require_token).
    pub fn build_routes(&self) -> Router {
        let server = self.clone();
        let shared_session = self.create_session(SessionKind::Shared);
        let create_handler =
            move || Ok(Handler::new(server.create_session(SessionKind::Exclusive), shared_session.clone()));
        let session_manager = Arc::new(create_session_manager(self.options.idle_timeout));
        let service =
            StreamableHttpService::new(create_handler, session_manager, StreamableHttpServerConfig::default());
        Router::new().route_service(PATH, service)
    }

    fn create_session(&self, kind: SessionKind) -> Arc<ClientSession> {
        Arc::new(ClientSession::new(self.broker.clone(), kind, self.options.idle_timeout))
    }
}

/// An item is interrupted when its session expires, so the session keep-alive must be at least `idle_timeout`.
fn create_session_manager(idle_timeout: Duration) -> LocalSessionManager {
    let mut manager = LocalSessionManager::default();
    let keep_alive = &mut manager.session_config.keep_alive;
    *keep_alive = keep_alive.map(|default| default.max(idle_timeout));
    manager
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn session_keep_alive_is_max_of_default_and_idle_timeout() {
        let get_keep_alive = |minutes| create_session_manager(Duration::from_mins(minutes)).session_config.keep_alive;
        assert_eq!([get_keep_alive(10), get_keep_alive(1)], [10, 5].map(Duration::from_mins).map(Some));
    }
}
