//! Builds individual channels, the dispatcher and the workspace from a config.

use std::{
    io,
    path::{Path, PathBuf},
};

use chanbox_core::{ChannelName, Dispatcher, Workspace};
use chanbox_sandbox::{LoadError, Sandbox, SandboxedChannel};

use super::{ChannelConfig, Config, ConfigError, SecretSource, sender_ids::check_sender_ids};

impl Config {
    /// Loads and compiles one channel, without opening it.
    pub async fn load_channel(&self, name: &ChannelName, sandbox: &Sandbox) -> Result<SandboxedChannel, ConfigError> {
        let channel = self.create_lazy_channel(name, sandbox)?;
        channel.load_code().await.map_err(|error| ConfigError::from_channel_error(name, LoadError::from(error)))?;
        Ok(channel)
    }

    /// Validates one channel's settings and connector file. The connector is compiled when the channel is opened.
    pub(crate) fn create_lazy_channel(
        &self,
        name: &ChannelName,
        sandbox: &Sandbox,
    ) -> Result<SandboxedChannel, ConfigError> {
        let channel = self.get_channel_config(name)?;
        let connector = channel
            .read_approved_connector(self.directory())
            .map_err(|error| ConfigError::from_channel_error(name, error))?;
        let grant =
            channel.build_grant(self.directory()).map_err(|error| ConfigError::from_channel_error(name, error))?;
        check_sender_ids(name, &channel.allow_from, connector.manifest())
            .map_err(|error| self.locate_grant_error(name, connector.manifest(), error))?;
        sandbox.create_lazy_channel(name.clone(), &connector, grant).map_err(|error| match error {
            LoadError::Grant(_) => self.locate_grant_error(name, connector.manifest(), error),
            _ => ConfigError::from_channel_error(name, error),
        })
    }

    /// Creates a dispatcher with the config's workspace and no channels.
    pub fn build_dispatcher(&self) -> Result<Dispatcher, ConfigError> {
        let open_workspace = |path: &PathBuf| {
            self.open_workspace(path).map_err(|cause| ConfigError::Workspace { path: path.clone(), cause })
        };
        Ok(Dispatcher::new(self.workspace.as_ref().map(open_workspace).transpose()?))
    }

    /// Opens `directory` as a workspace that excludes the config file, its secret files and the database.
    pub fn open_workspace(&self, directory: &Path) -> io::Result<Workspace> {
        let workspace = self.list_protected_files().fold(Workspace::open(directory)?, Workspace::protect);
        // The operator can reference more secret files while the host runs.
        let path = self.path.clone();
        Ok(workspace.protect_with(move || Self::load(&path).iter().flat_map(Self::list_protected_files).collect()))
    }

    /// Lists the sources of the agent's secrets and the API tokens, and each channel's variables and files.
    pub(crate) fn list_secret_sources(&self) -> impl Iterator<Item = SecretSource> {
        let secrets = self
            .channels
            .values()
            .flat_map(ChannelConfig::list_secret_references)
            .chain([self.token_source()])
            .chain([self.worker_token_source()]);
        #[cfg(feature = "agent")]
        let secrets = secrets.chain(self.agent.iter().flat_map(super::AgentConfig::list_secret_sources).cloned());
        secrets
    }

    fn list_protected_files(&self) -> impl Iterator<Item = PathBuf> {
        let secret_files = self.list_secret_sources().filter_map(|source| match source {
            SecretSource::File(path) => Some(self.directory().join(path)),
            _ => None,
        });
        secret_files.chain([self.path.clone(), self.database.clone()])
    }
}
