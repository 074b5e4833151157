//! TLS terminators and proxies to put between the host and a fake. They listen on and connect to loopback only.

mod proxy;
mod tinyproxy;
mod tls;

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
};

pub use self::{proxy::Proxy, tinyproxy::Tinyproxy, tls::CertificateAuthority};

/// A running TCP server. Dropping it closes its connections.
pub struct TcpServer {
    /// The listening address.
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl TcpServer {
    /// Forwards the first connection to `first`, and all others to `subsequent`.
    pub async fn start_switching(first: SocketAddr, subsequent: SocketAddr) -> Self {
        let has_connected = AtomicBool::new(false);
        Self::start(move |stream| relay(stream, if has_connected.swap(true, Relaxed) { subsequent } else { first }))
            .await
    }

    async fn start<F>(handle_connection: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = std::io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                connections.spawn(handle_connection(stream));
            }
        });
        Self { address, task }
    }
}

impl Drop for TcpServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Returns the socket address in a fake's `url`.
pub fn parse_socket_address(url: &str) -> SocketAddr {
    url.split('/').nth(2).unwrap().parse().unwrap()
}

async fn relay(mut client: impl AsyncRead + AsyncWrite + Unpin, server: SocketAddr) -> std::io::Result<()> {
    assert!(server.ip().is_loopback());
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}
