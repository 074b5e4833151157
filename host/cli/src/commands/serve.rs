//! `chanbox serve`: runs the host with approvals, the HTTP API and the console.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use chanbox::{
    Agent, Config, Router,
    host::{HostBuilder, Interface},
};

use super::ConfigPath;
use crate::signals::HostSignals;

#[derive(clap::Args)]
pub struct Args {
    /// The API's port; 0 selects a free port [default: the port of `address` in [serve], or 8765]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load_config()?;
    serve(&config, None, args.port, async |_, address| {
        log_startup(&config, address);
        Ok(())
    })
    .await
}

/// Serves until a signal stops the host. `on_started` is called once the router is started and the socket is bound.
/// `agent` replaces the agent of the config.
pub async fn serve(
    config: &Config,
    agent: Option<Arc<dyn Agent>>,
    port: Option<u16>,
    on_started: impl AsyncFnOnce(&Router, SocketAddr) -> Result<()>,
) -> Result<()> {
    let mut builder = HostBuilder::new(config, Interface::Web { port });
    if let Some(agent) = agent {
        builder = builder.with_agent(agent);
    }
    let prepared_host = builder.prepare().await?;
    let signals = HostSignals::install()?;
    let host = prepared_host.start().await?;
    let router = host.router().expect("the web interface has a router").clone();
    on_started(&router, host.address().expect("the web interface has an address")).await?;
    Ok(signals.run_host(host).await?)
}

fn log_startup(config: &Config, address: SocketAddr) {
    tracing::info!("the console is at http://{address}/");
    tracing::info!("the API is at http://{address}/api, and its token is in {}", config.token_source());
    if !address.ip().is_loopback() {
        tracing::warn!(%address, "the API is bound to a non-loopback address without TLS; use a reverse proxy");
    }
    for (name, _) in config.channels.iter().filter(|(_, channel)| channel.enabled && !channel.auto_reply) {
        tracing::warn!(channel = %name, "every reply requires approval; set `auto_reply = true` to skip it");
    }
}
