//! Receives webhooks at `POST /webhooks/CHANNEL`.
//!
//! A client is unauthenticated until its body is complete, so until then its connection and memory are evictable. See
//! [`WebhookLimits`].

mod connection;
mod limits;
mod request;

use std::{io, net::SocketAddr};

use chanbox_core::{CancellationToken, Listener, ListenerBuilder};
pub use limits::WebhookLimits;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

use self::connection::serve_connection;
use crate::limiter::{ConnectionLimiter, ConnectionLimits};

/// The URL path that precedes the channel name.
pub const PATH_PREFIX: &str = "/webhooks/";

/// A bound socket that accepts connections once its listener has started.
pub struct WebhookServer {
    socket: TcpListener,
    address: SocketAddr,
    limits: WebhookLimits,
}

impl WebhookServer {
    /// Binds `address`. Port 0 selects an ephemeral port.
    pub async fn bind(address: SocketAddr, limits: WebhookLimits) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        Ok(Self { address: socket.local_addr()?, socket, limits })
    }

    /// Returns the bound address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves requests from the listener's start until its channels are closed. A request that is being committed is still answered.
    pub fn attach(self, builder: ListenerBuilder) -> ListenerBuilder {
        builder.background_task(move |listener, shutdown| self.accept_connections(listener, shutdown))
    }

    /// Serves requests until `shutdown` fires.
    pub async fn accept_connections(self, listener: Listener, shutdown: CancellationToken) {
        let Self { socket, address, limits } = self;
        tracing::info!("receiving webhooks at http://{address}{PATH_PREFIX}CHANNEL");
        let WebhookLimits { max_connections, max_buffered_bytes, read_timeout, .. } = limits;
        let limiter = ConnectionLimiter::new(ConnectionLimits { max_connections, max_buffered_bytes, read_timeout });
        let connections = TaskTracker::new();
        let accept_loop = async {
            loop {
                let (stream, permit) = limiter.accept_connection(&socket).await;
                connections.spawn(serve_connection(
                    stream,
                    permit,
                    limits.clone(),
                    listener.clone(),
                    shutdown.child_token(),
                ));
            }
        };
        tokio::select! {
            biased;
            () = shutdown.cancelled() => {}
            never = listener.publish_webhook_urls(format!("http://{address}{PATH_PREFIX}")) => never,
            never = accept_loop => never,
        }
        drop(socket);
        connections.close();
        connections.wait().await;
    }
}
