//! A started host.

use std::{io, net::SocketAddr, sync::Arc};

use chanbox_core::{Agent, ChannelManager, ListenError, Listener, Router};
use chanbox_server::{mcp::McpServer, serve_routes};
use tokio::net::TcpListener;

use crate::ConfigError;

/// A host whose channels are started. Stop it through a clone of its [`listener`](Self::listener).
pub struct Host {
    pub(super) listener: Listener,
    pub(super) channel_manager: ChannelManager,
    pub(super) router: Option<Router>,
    pub(super) agent: Option<Arc<dyn Agent>>,
    pub(super) transport: Option<Transport>,
}

pub(super) enum Transport {
    Http { socket: TcpListener, address: SocketAddr, routes: axum::Router },
    McpStdio(McpServer),
}

/// A host failed to start or to run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// The config has no channels, and the interface can neither add one nor submit input.
    #[error("the config has no channels; add one with `chanbox add`")]
    NoChannels,
    /// A component of the config failed to load.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The interface's address could not be bound.
    #[error("cannot listen on {address}: {cause}; try another --port")]
    Bind {
        /// The requested address.
        address: SocketAddr,
        /// The I/O error.
        cause: io::Error,
    },
    /// The listener failed to start, or a channel's failure stopped it.
    #[error(transparent)]
    Listen(#[from] ListenError),
    /// The MCP connection on standard input and output failed.
    #[error("the MCP connection failed: {0}")]
    Mcp(io::Error),
}

impl Host {
    /// Returns the listener.
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Returns the manager that applies changes to the config's channels.
    pub fn channel_manager(&self) -> &ChannelManager {
        &self.channel_manager
    }

    /// Returns the router of a host with the web or terminal interface.
    pub fn router(&self) -> Option<&Router> {
        self.router.as_ref()
    }

    /// Returns the bound address of the HTTP API or the MCP endpoint.
    pub fn address(&self) -> Option<SocketAddr> {
        match self.transport {
            Some(Transport::Http { address, .. }) => Some(address),
            _ => None,
        }
    }

    /// Runs the agent and serves the interface until the listener has closed. The end of the transport, such as EOF on
    /// an MCP client's standard input, cancels the listener.
    pub async fn run(self) -> Result<(), HostError> {
        // The router owns the registration of the operator's tools.
        let Self { listener, agent, transport, router: _router, .. } = self;
        let run_listener = async {
            match agent {
                Some(agent) => listener.run(agent).await,
                None => listener.closed().await,
            }
        };
        match transport {
            Some(Transport::Http { socket, routes, .. }) => {
                Ok(tokio::join!(run_listener, serve_routes(socket, routes, listener.closed())).0?)
            }
            Some(Transport::McpStdio(server)) => tokio::select! {
                biased;
                result = server.serve_stream(tokio::io::stdin(), tokio::io::stdout()) => {
                    listener.cancel();
                    listener.closed().await?;
                    result.map_err(HostError::Mcp)
                }
                result = run_listener => Ok(result?),
            },
            None => Ok(run_listener.await?),
        }
    }
}
