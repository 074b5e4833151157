//! The `[serve]` table: routing settings and the API token.

use std::{
    fs::OpenOptions,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::Path,
    sync::Arc,
    time::Duration,
};

use chanbox_core::{DEFAULT_CONCURRENCY, Routing, Secret};
use chanbox_sandbox::Sandbox;
use serde::{Deserialize, Deserializer, de::Error as _};

use super::{Config, ConfigError, SecretSource, live::FileConfigurator};

const MIN_TOKEN_CHARS: usize = 16;
const MAX_APPROVAL_TIMEOUT: Duration = Duration::from_hours(7 * 24);

/// The routing and access-control settings of `chanbox serve`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServeConfig {
    /// The address of the HTTP API.
    pub address: SocketAddr,
    /// The API token. If unset, the host generates one in the database's directory.
    pub token: Option<SecretSource>,
    /// The token with which external workers claim input. If unset, the host generates one, as for `token`.
    pub worker_token: Option<SecretSource>,
    /// Names allowed in the `Host` header, in addition to `localhost` and IP addresses.
    pub hosts: Vec<String>,
    /// The maximum number of sessions that run concurrently, under `run` and `tui` too.
    pub concurrency: NonZeroUsize,
    /// The timeout of a pending approval.
    #[serde(deserialize_with = "deserialize_approval_timeout")]
    pub approval_timeout: Duration,
}

impl Default for ServeConfig {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 8765).into(),
            token: None,
            worker_token: None,
            hosts: Vec::new(),
            concurrency: DEFAULT_CONCURRENCY,
            approval_timeout: Routing::default().approval_timeout,
        }
    }
}

fn deserialize_approval_timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let timeout: Duration = humantime_serde::deserialize(deserializer)?;
    if timeout.is_zero() || timeout > MAX_APPROVAL_TIMEOUT {
        return Err(D::Error::custom("`approval_timeout` must be greater than zero and at most 7 days"));
    }
    Ok(timeout)
}

impl Config {
    /// Builds the argument of [`start_routed`](chanbox_core::ListenerBuilder::start_routed). Channel changes are saved
    /// to this config's file.
    pub fn build_routing(&self, sandbox: Arc<Sandbox>) -> Routing {
        let mut routing = Routing::default();
        routing.approval_timeout = self.serve.approval_timeout;
        routing.configurator = Some(Arc::new(FileConfigurator::new(self, sandbox)));
        routing
    }

    /// Returns the source of the API token.
    pub fn token_source(&self) -> SecretSource {
        self.serve.token.clone().unwrap_or_else(|| SecretSource::File(self.database.with_added_extension("token")))
    }

    /// Returns the source of the token with which external workers claim input.
    pub fn worker_token_source(&self) -> SecretSource {
        let default_source = || SecretSource::File(self.database.with_added_extension("worker-token"));
        self.serve.worker_token.clone().unwrap_or_else(default_source)
    }

    /// Reads the API token. If `token` is unset, the first call generates one in a file with mode 0600.
    pub fn load_token(&self) -> Result<Secret, ConfigError> {
        self.read_token(&self.token_source(), self.serve.token.is_none()).map_err(ConfigError::Token)
    }

    /// Like [`load_token`](Self::load_token), for `worker_token`.
    pub fn load_worker_token(&self) -> Result<Secret, ConfigError> {
        let token = self.read_token(&self.worker_token_source(), self.serve.worker_token.is_none());
        let token = token.map_err(ConfigError::WorkerToken)?;
        if self.token_source().read(self.directory()).is_ok_and(|api_token| api_token.expose() == token.expose()) {
            return Err(ConfigError::WorkerToken(
                "must differ from `token`, which grants the operator's access".into(),
            ));
        }
        Ok(token)
    }

    fn read_token(&self, source: &SecretSource, is_generated: bool) -> Result<Secret, String> {
        if is_generated && let SecretSource::File(path) = source {
            create_token_file(path).map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
        }
        let token = source.read(self.directory()).map_err(|cause| cause.to_string())?;
        if token.expose().len() < MIN_TOKEN_CHARS || !token.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(format!("must be at least {MIN_TOKEN_CHARS} printable ASCII characters, with no spaces"));
        }
        Ok(token)
    }
}

fn create_token_file(path: &Path) -> io::Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Ok(mut file) => writeln!(file, "{}", uuid::Uuid::new_v4().simple()).and_then(|()| file.sync_all()),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}
