//! One module for each subcommand.

mod acp_tools;
mod add;
mod backup;
mod build;
mod check;
mod completions;
mod debug;
mod demo;
mod doctor;
mod inbox;
mod init;
mod inspect;
mod mcp;
mod new;
mod pair;
mod run;
mod send;
mod senders;
mod sends;
mod serve;
mod status;
mod tui;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use chanbox::{ChannelName, Config, Store, StoreError, config};
use serde::de::{DeserializeOwned, value};
use tracing::level_filters::LevelFilter;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a local demo that needs no account, API key or network
    Demo(demo::Args),
    /// Create a config file
    Init(init::Args),
    /// Show the permissions that a connector requests, without running it
    Inspect(inspect::Args),
    /// Review a connector, and add or upgrade its channel
    Add(add::Args),
    /// Listen on every channel, and run the agent on each message
    Run(run::Args),
    /// Run with approvals, an HTTP API and the console
    Serve(serve::Args),
    /// Chat with the agent and approve its tool calls in the terminal
    Tui(tui::Args),
    /// Serve the channels and the inbox to another agent, over MCP
    Mcp(mcp::Args),
    /// Print a one-time code that admits the sender who sends it to the bot
    Pair(pair::Args),
    /// List, admit and revoke senders
    Senders(senders::Args),
    /// Send one message
    Send(send::Args),
    /// Show the status of each channel and of the inbox
    Status(status::Args),
    /// Check the config, database, channels, ports and model, and print a fix for each problem
    Doctor(doctor::Args),
    /// List, retry, discard and prune inbox items
    Inbox(inbox::Args),
    /// List recorded sends and actions
    Sends(sends::Args),
    /// Back up the database, even while the host is running
    Backup(backup::Args),
    /// Print a shell completion script
    Completions(completions::Args),
    /// Create a connector project from a template
    New(new::Args),
    /// Build a connector into connector.wasm
    Build(build::Args),
    /// Test a connector against a local mock server, with fault injection
    Check(check::Args),
    /// Relay an ACP agent's MCP connection to its host
    #[command(hide = true)]
    AcpTools(acp_tools::Args),
    /// Diagnostic tools
    #[command(subcommand)]
    Debug(debug::Command),
}

impl Command {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args).await?,
            Self::Init(args) => init::run(args)?,
            Self::Inspect(args) => inspect::run(args)?,
            Self::Add(args) => add::run(args).await?,
            Self::Run(args) => run::run(args).await?,
            Self::Serve(args) => serve::run(args).await?,
            Self::Mcp(args) => mcp::run(args).await?,
            Self::Tui(args) => tui::run(args).await?,
            Self::Pair(args) => pair::run(args).await?,
            Self::Senders(args) => senders::run(args).await?,
            Self::Send(args) => return send::run(args).await,
            Self::Status(args) => status::run(args).await?,
            Self::Doctor(args) => return doctor::run(args).await,
            Self::Inbox(args) => inbox::run(args).await?,
            Self::Sends(args) => sends::run(args).await?,
            Self::Backup(args) => backup::run(args).await?,
            Self::Completions(args) => completions::run(args)?,
            Self::Check(args) => return check::run(args).await,
            Self::New(args) => new::run(args)?,
            Self::Build(args) => build::run(args)?,
            Self::AcpTools(args) => acp_tools::run(args).await?,
            Self::Debug(command) => debug::run(command)?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Long-running commands log their activity. The others have their own output, and log only warnings and errors.
    pub fn default_log_level(&self) -> LevelFilter {
        match self {
            Self::Run(_) | Self::Serve(_) | Self::Mcp(_) => LevelFilter::INFO,
            // Logs the start of an uncached compilation, which is slow.
            Self::Check(_) => LevelFilter::INFO,
            _ => LevelFilter::WARN,
        }
    }
}

#[derive(clap::Args)]
struct ConfigPath {
    /// The config file
    #[arg(long = "config", short = 'c', value_name = "FILE", global = true, env = "CHANBOX_CONFIG", default_value = config::DEFAULT_PATH)]
    path: PathBuf,
}

impl ConfigPath {
    fn load_config(&self) -> Result<Config> {
        let mut config = Config::load(&self.path)?;
        if let Ok(executable) = std::env::current_exe() {
            config.executable = executable;
        }
        Ok(config)
    }

    /// Opens the configured database, which a running host may also have open.
    fn attach_store(&self) -> Result<Store> {
        Ok(Store::attach(self.load_config()?.database)?)
    }
}

/// Like [`ConfigPath::attach_store`], and creates the database if no host has run yet. It never migrates one.
fn attach_or_create_store(config: &Config) -> Result<Store> {
    match Store::attach(&config.database) {
        Err(StoreError::Missing(_)) => {
            // This handle holds the listener's lock, so it is not kept: a host may start during the command.
            Store::open(&config.database)?;
            Ok(Store::attach(&config.database)?)
        }
        result => Ok(result?),
    }
}

/// The filter and pagination options shared by the `list` subcommands.
#[derive(clap::Args)]
struct ListOptions {
    /// Filter by channel
    #[arg(long)]
    channel: Option<ChannelName>,
    /// List only ids less than this one, for pagination
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
    /// The maximum number of rows
    #[arg(long, value_name = "COUNT", default_value_t = 50)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Parses an enum variant from its serialized name, as printed by `--json`.
fn parse_variant<T: DeserializeOwned>(name: &str) -> Result<T, value::Error> {
    T::deserialize(value::StrDeserializer::new(name))
}
