//! `chanbox run`: listens on every channel and runs the agent, with no operator interface.

use anyhow::Result;
use chanbox::host::{HostBuilder, Interface};

use super::ConfigPath;
use crate::signals::HostSignals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load_config()?;
    let prepared_host = HostBuilder::new(&config, Interface::Headless).prepare().await?;
    let signals = HostSignals::install()?;
    Ok(signals.run_host(prepared_host.start().await?).await?)
}
