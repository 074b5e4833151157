//! `GET /metrics` and `GET /health`. Neither exposes chat content or a secret, or requires a token.

mod metrics;

use std::{io, net::SocketAddr};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use chanbox_core::{HostStatus, Listener, ListenerBuilder};
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;

use self::metrics::MetricsSnapshot;
use crate::serve_routes;

/// A bound socket that accepts connections once its listener has started.
pub struct MonitorServer {
    socket: TcpListener,
    address: SocketAddr,
}

impl MonitorServer {
    /// Binds `address`. Port 0 selects an ephemeral port.
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpListener::bind(address).await?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// Returns the bound address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves requests from the listener's start until its channels are closed.
    pub fn attach(self, builder: ListenerBuilder) -> ListenerBuilder {
        builder.background_task(move |listener, shutdown| async move {
            tracing::info!("serving /metrics and /health at http://{}", self.address);
            let routes = Router::new().route("/metrics", get(get_metrics)).route("/health", get(get_health));
            serve_routes(self.socket, routes.with_state(listener), shutdown.cancelled()).await;
        })
    }
}

/// Returns 200 if input can be received, stored and answered; otherwise 503, with one line per failure.
///
/// Unanswered input is reported in the body, and does not change the status, because a restart would not answer it.
async fn get_health(State(listener): State<Listener>) -> (StatusCode, String) {
    let down_channels = listener.list_channels().into_iter().filter(|channel| !channel.state.is_up());
    let mut lines: Vec<_> =
        down_channels.map(|channel| format!("channel {} is {}", channel.name, channel.state)).collect();
    for (component, cause) in listener.get_conditions().problems {
        // The details may be a provider's response, which can quote a chat's text.
        let summary = Vec::from_iter(cause.split(": ").take(2)).join(": ");
        lines.push(format!("{component}: {summary}; see `chanbox status`"));
    }
    let unanswered_count = match listener.store().get_status().await {
        Ok(status) => status.counts.unanswered,
        Err(error) => {
            lines.push(format!("the database cannot be read: {error}"));
            0
        }
    };
    let status = if lines.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    lines.extend(lines.is_empty().then(|| "ok".into()));
    if unanswered_count > 0 {
        lines.push(format!("unanswered inputs: {unanswered_count}; see `chanbox inbox list --state unanswered`"));
    }
    (status, lines.join("\n") + "\n")
}

async fn get_metrics(State(listener): State<Listener>) -> Result<impl IntoResponse, StatusCode> {
    let stored_status = listener.store().get_status().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let status = HostStatus { conditions: listener.get_conditions(), ..stored_status };
    let snapshot = MetricsSnapshot { status, channels: listener.list_channel_metrics() };
    let body = snapshot.into_text().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], body))
}
