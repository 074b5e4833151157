//! Serves the operator's routes, with a bound on the file descriptors that idle clients can hold.

use std::time::Duration;

use axum::{Router, http::header::CONTENT_TYPE};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::limiter::{ConnectionLimiter, ConnectionLimits, ConnectionPermit, get_descriptor_limit};

const MAX_CONNECTIONS: usize = 256;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the idle timeout of common proxies, so that a close never races with a proxy's next request.
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(150);

/// Serves `routes` until `shutdown` resolves. At the connection limit, the longest idle connection is closed.
pub async fn serve_routes(socket: TcpListener, routes: Router, shutdown: impl Future) {
    let limiter = ConnectionLimiter::new(ConnectionLimits {
        // The webhook server, the channels and the model need most of the file descriptors.
        max_connections: (get_descriptor_limit() / 8).clamp(1, MAX_CONNECTIONS),
        // Each route limits its own body, and reserves nothing here.
        max_buffered_bytes: 0,
        read_timeout: READ_TIMEOUT,
    });
    let mut connections = JoinSet::new();
    let accept_connections = async {
        loop {
            let (stream, permit) = limiter.accept_connection(&socket).await;
            connections.spawn(serve_connection(stream, permit, routes.clone()));
            while connections.try_join_next().is_some() {}
        }
    };
    tokio::select! {
        _ = shutdown => {}
        never = accept_connections => never,
    }
    // Each connection holds the store, which checkpoints its write-ahead log only when the last handle is dropped.
    connections.shutdown().await;
}

async fn serve_connection(stream: TcpStream, permit: ConnectionPermit, routes: Router) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|request| async {
        permit.start_processing();
        let Ok(response) = routes.call(request).await;
        // An event stream, which requires the token, has no deadline.
        if response.headers().get(CONTENT_TYPE).is_none_or(|media_type| media_type != "text/event-stream") {
            permit.finish_request(KEEP_ALIVE_TIMEOUT);
        }
        Ok::<_, !>(response)
    });
    let connection = http1::Builder::new().header_read_timeout(None).serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        () = permit.wait_until_revoked() => {}
        _ = connection => {}
    }
}
