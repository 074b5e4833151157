//! Handlers for signals whose default action terminates the process.

use std::io;

use chanbox::{
    ChannelManager,
    host::{Host, HostError},
};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Handles SIGXFSZ, so that a write beyond `ulimit -f` returns an error, as on a full disk.
pub fn handle_sigxfsz() -> io::Result<()> {
    signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw())).map(drop)
}

/// Receives SIGINT and SIGTERM. Once it is created, neither signal terminates the process.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn install() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub async fn recv(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// The signals that control a host.
pub struct HostSignals {
    stop: StopSignals,
    hangup: Signal,
}

impl HostSignals {
    pub fn install() -> io::Result<Self> {
        Ok(Self { stop: StopSignals::install()?, hangup: signal(SignalKind::hangup())? })
    }

    /// Runs `host` until it has stopped. SIGHUP reloads its channels. The first stop signal starts a graceful shutdown,
    /// and the second cancels its runs.
    pub async fn run_host(self, host: Host) -> Result<(), HostError> {
        let Self { mut stop, mut hangup } = self;
        let listener = host.listener().clone();
        let channel_manager = host.channel_manager().clone();
        let handle_stop_signals = async {
            stop.recv().await;
            tracing::info!("stopping; waiting for active runs, which a second signal cancels");
            listener.stop();
            stop.recv().await;
            listener.cancel();
            std::future::pending().await
        };
        let handle_hangups = async {
            loop {
                hangup.recv().await;
                reload_channels(&channel_manager).await;
            }
        };
        tokio::select! {
            result = host.run() => result,
            never = handle_stop_signals => never,
            never = handle_hangups => never,
        }
    }
}

/// Applies the config file's channel settings, and logs the result.
pub async fn reload_channels(channel_manager: &ChannelManager) {
    match channel_manager.reload_channels().await {
        Ok(()) => tracing::info!("reloaded the channels"),
        Err(error) => tracing::error!(%error, "failed to reload the channels"),
    }
}
