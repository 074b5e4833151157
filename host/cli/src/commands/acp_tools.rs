//! `chanbox acp-tools`: the stdio MCP server that an ACP agent starts to reach its session's tools.

use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(clap::Args)]
pub struct Args {
    /// The session's Unix socket
    socket: PathBuf,
}

pub async fn run(args: Args) -> Result<()> {
    let result = chanbox::agent::relay_acp_tools(&args.socket).await;
    result.with_context(|| format!("cannot relay to {}", args.socket.display()))
}
