//! The webhook and monitoring servers of a listener.

use std::{net::SocketAddr, time::Duration};

use chanbox_core::{CancellationToken, Listener, ListenerBuilder};
use chanbox_server::{
    monitor::MonitorServer,
    webhook::{WebhookLimits, WebhookServer},
};

use crate::{Config, ConfigError, config::DEFAULT_WEBHOOK_ADDRESS};

const BIND_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The key of the webhook server's entry in [`HostConditions::problems`](chanbox_core::HostConditions::problems).
const WEBHOOK_PROBLEM: &str = "webhooks";

impl Config {
    /// Returns the address to bind at startup: an explicit `webhook_address`, or the default if a channel needs it.
    pub(crate) fn resolve_webhook_address(&self, has_webhook_channel: bool) -> Option<SocketAddr> {
        self.webhook_address.or(has_webhook_channel.then_some(DEFAULT_WEBHOOK_ADDRESS))
    }
}

pub struct Servers {
    webhook: Option<WebhookServer>,
    monitor: Option<MonitorServer>,
}

impl Servers {
    pub async fn bind(config: &Config, has_webhook_channel: bool) -> Result<Self, ConfigError> {
        let mut servers = Self { webhook: None, monitor: None };
        if let Some(address) = config.resolve_webhook_address(has_webhook_channel) {
            let server = WebhookServer::bind(address, WebhookLimits::default()).await;
            servers.webhook = Some(server.map_err(|cause| ConfigError::WebhookAddress { address, cause })?);
        }
        if let Some(address) = config.monitor_address {
            let server = MonitorServer::bind(address).await;
            servers.monitor = Some(server.map_err(|cause| ConfigError::MonitorAddress { address, cause })?);
        }
        Ok(servers)
    }

    pub fn attach(self, mut builder: ListenerBuilder) -> ListenerBuilder {
        builder = match self.webhook {
            Some(server) => server.attach(builder),
            None => builder.background_task(serve_webhooks_on_demand),
        };
        if let Some(server) = self.monitor {
            builder = server.attach(builder);
        }
        builder
    }
}

/// Binds the default address once a webhook channel has been added to the running listener.
async fn serve_webhooks_on_demand(listener: Listener, shutdown: CancellationToken) {
    let bind_server = async {
        loop {
            listener.wait_for_webhook_channel().await;
            let server = bind_with_retries(&listener).await;
            listener.set_problem(WEBHOOK_PROBLEM, None);
            if let Some(server) = server {
                return server;
            }
        }
    };
    if let Some(server) = shutdown.run_until_cancelled(bind_server).await {
        server.accept_connections(listener, shutdown).await;
    }
}

/// Reports each failure as a problem of the host. Returns `None` once no channel needs the port.
async fn bind_with_retries(listener: &Listener) -> Option<WebhookServer> {
    let address = DEFAULT_WEBHOOK_ADDRESS;
    let mut is_logged = false;
    while listener.has_webhook_channel() {
        let error = match WebhookServer::bind(address, WebhookLimits::default()).await {
            Ok(server) => return Some(server),
            Err(cause) => ConfigError::WebhookAddress { address, cause },
        };
        if !is_logged {
            tracing::error!(%error, "webhooks cannot be received; retrying");
            is_logged = true;
        }
        listener.set_problem(WEBHOOK_PROBLEM, Some(error.to_string()));
        tokio::time::sleep(BIND_RETRY_DELAY).await;
    }
    None
}
