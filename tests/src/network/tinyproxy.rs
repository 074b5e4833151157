use tokio::process::Command;

use super::Proxy;
use crate::daemon::Daemon;

/// A real tinyproxy. It forwards every request to a [`Proxy`], so it resolves no name.
pub struct Tinyproxy(Daemon);

impl Tinyproxy {
    /// Starts a proxy that authenticates the user `test` with `password`.
    pub async fn start(upstream: &Proxy, password: &str) -> Self {
        let upstream = upstream.server.address;
        let render_config = |port| {
            format!(
                "Listen 127.0.0.1\nPort {port}\nConnectPort 443\nBasicAuth test {password}\nUpstream http {upstream}\n"
            )
        };
        Self(Daemon::start(Command::new("tinyproxy").args(["-d", "-c", "config"]), render_config).await)
    }

    /// The value for `HTTPS_PROXY`.
    pub fn url(&self, password: &str) -> String {
        format!("http://test:{password}@{}", self.0.address)
    }
}
