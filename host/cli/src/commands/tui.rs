//! `chanbox tui`: the host that `serve` runs, with a terminal interface instead of the API.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use chanbox::{
    ChannelManager, SessionId,
    host::{HostBuilder, Interface},
};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::ConfigPath;
use crate::{
    output::print_line,
    signals::{StopSignals, reload_channels},
    tui::{self, App, StderrCapture},
};

#[derive(clap::Args)]
pub struct Args {
    /// The session to open [default: the operator's latest, or a new one]
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    #[command(flatten)]
    config: ConfigPath,
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "`chanbox tui` needs a terminal for its input and output; a script can use the API of `chanbox serve`"
    );
    let config = args.config.load_config()?;
    // Captured before any child process can inherit the terminal as its standard error.
    let log = StderrCapture::start()?;
    let prepared_host = HostBuilder::new(&config, Interface::Terminal).prepare().await?;
    let mut signals = StopSignals::install()?;
    let hangups = signal(SignalKind::hangup())?;
    let host = prepared_host.start().await?;
    let router = host.router().expect("the terminal interface has a router").clone();
    let listener = host.listener().clone();
    let channel_manager = host.channel_manager().clone();
    // A separate task, so that a blocked terminal does not block the chats.
    let mut host_task = tokio::spawn(host.run());

    let ui_result = tokio::select! {
        result = async { tui::run_event_loop(App::open(router, args.session, log.subscribe()).await?).await } => result,
        () = signals.recv() => Ok(()),
        () = reload_until_terminal_closes(hangups, &channel_manager) => Ok(()),
    };
    listener.stop();
    if listener.store().get_status().await.is_ok_and(|status| status.counts.running > 0) {
        _ = print_line!("Stopping. Waiting for active runs; Ctrl-C cancels them.");
    }
    tokio::select! {
        result = &mut host_task => result??,
        () = signals.recv() => {
            listener.cancel();
            host_task.await??;
        }
    }
    ui_result
}

/// The kernel also sends SIGHUP when the terminal closes, after which `isatty` fails.
async fn reload_until_terminal_closes(mut hangups: Signal, channel_manager: &ChannelManager) {
    while hangups.recv().await.is_some() && io::stdin().is_terminal() {
        reload_channels(channel_manager).await;
    }
}
