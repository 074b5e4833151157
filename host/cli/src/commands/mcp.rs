//! `chanbox mcp`: serves the channels and the inbox to an external agent.

use std::time::Duration;

use anyhow::{Result, ensure};
use chanbox::{
    host::{HostBuilder, Interface},
    server::mcp::{self, McpOptions},
};

use super::ConfigPath;
use crate::signals::HostSignals;

#[derive(clap::Args)]
pub struct Args {
    /// Serve streamable HTTP on this loopback port instead of standard input and output; 0 selects a free port
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The time without a call after which a client's claimed item is marked as interrupted
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
    idle_timeout: Duration,
    /// Push each message to the client as a Claude Code channel event
    #[arg(long, conflicts_with = "port")]
    claude_channel: bool,
    /// Resend an undelivered reply only at the operator's request
    #[arg(long)]
    no_resend: bool,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(!args.idle_timeout.is_zero(), "--idle-timeout must be greater than zero");
    let config = args.config.load_config()?;
    let options =
        McpOptions { idle_timeout: args.idle_timeout, resend: !args.no_resend, claude_channel: args.claude_channel };
    let interface = Interface::Mcp { port: args.port, options };
    let prepared_host = HostBuilder::new(&config, interface).prepare().await?;
    let signals = HostSignals::install()?;
    let host = prepared_host.start().await?;
    if let Some(address) = host.address() {
        tracing::info!("MCP is at http://{address}{}, and its token is in {}", mcp::PATH, config.token_source());
    }
    Ok(signals.run_host(host).await?)
}
