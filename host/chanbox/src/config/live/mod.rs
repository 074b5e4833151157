//! Reconfigures the channels of a running host. `chanbox.toml` is the single source of truth.

mod describe;
mod draft;
mod fingerprint;
#[cfg(all(test, feature = "bundled"))]
mod tests;
mod validation;

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use chanbox_core::{
    AdminError, ChangeSource, Channel, ChannelChange, ChannelName, ChannelReplacement, Configuration, Configurator,
    Dispatcher,
};
use chanbox_sandbox::Sandbox;
use parking_lot::Mutex;

use self::{
    describe::describe_config,
    draft::Draft,
    fingerprint::{ChannelFingerprint, Fingerprinter, StartupFingerprint},
    validation::validate_change,
};
use super::{Config, ConfigError};

pub struct FileConfigurator {
    path: PathBuf,
    sandbox: Arc<Sandbox>,
    fingerprinter: Fingerprinter,
    startup_settings: StartupFingerprint,
    /// The settings that the running channels were built from.
    applied_channels: Mutex<BTreeMap<ChannelName, ChannelFingerprint>>,
}

/// The config file at one revision.
struct Snapshot {
    config: Config,
    revision: String,
}

impl FileConfigurator {
    pub fn new(config: &Config, sandbox: Arc<Sandbox>) -> Self {
        let fingerprinter = Fingerprinter::default();
        Self {
            path: config.path.clone(),
            sandbox,
            startup_settings: fingerprinter.fingerprint_startup_settings(config),
            applied_channels: Mutex::new(fingerprinter.fingerprint_channels(config)),
            fingerprinter,
        }
    }

    fn read_snapshot(&self) -> Result<Snapshot, AdminError> {
        let text = fs::read_to_string(&self.path).map_err(|cause| ConfigError::from_read_error(&self.path, cause))?;
        Ok(Snapshot { config: Config::parse(&text, &self.path)?, revision: self.fingerprinter.compute_revision(&text) })
    }

    fn read_at_revision(&self, revision: &str) -> Result<Config, AdminError> {
        let snapshot = self.read_snapshot()?;
        if snapshot.revision == revision { Ok(snapshot.config) } else { Err(AdminError::StaleRevision) }
    }

    fn create_draft(
        &self,
        name: &ChannelName,
        change: &ChannelChange,
        change_source: ChangeSource,
    ) -> Result<Draft, AdminError> {
        let config = self.read_at_revision(&change.revision)?;
        Draft::apply_change(&config, name, change, &validate_change(&config, name, change, change_source)?)
    }

    /// Validates the new channel while the old channel is still running. The connector is not compiled, because the
    /// caller may hold the lock that serializes changes.
    fn build_replacement(&self, config: &Config, name: &ChannelName) -> Result<ChannelReplacement, AdminError> {
        if name.as_str().starts_with("builtin.") {
            return Err(AdminError::Invalid("the channel name prefix `builtin.` is reserved".into()));
        }
        let Some(table) = config.channels.get(name).filter(|table| table.enabled) else {
            return Ok(ChannelReplacement { name: name.clone(), channel: None });
        };
        let channel: Arc<dyn Channel> = Arc::new(config.create_lazy_channel(name, &self.sandbox)?);
        Dispatcher::default().add(channel.clone()).map_err(|error| AdminError::Invalid(error.to_string()))?;
        Ok(ChannelReplacement { name: name.clone(), channel: Some((channel, table.policy())) })
    }

    /// Checks `revision` again, because the file may have been edited while the connector was read.
    fn commit_draft(&self, draft: Draft, revision: &str) -> Result<(), AdminError> {
        draft
            .commit(&self.read_at_revision(revision)?)
            .map_err(|cause| AdminError::Failed(format!("cannot write {}: {cause}", self.path.display())))
    }
}

#[async_trait]
impl Configurator for FileConfigurator {
    async fn get_configuration(&self) -> Result<Configuration, AdminError> {
        let Snapshot { config, revision } = self.read_snapshot()?;
        tokio::task::spawn_blocking(move || describe_config(&config, revision)).await.map_err(|_| AdminError::Stopped)
    }

    async fn check_change(
        &self,
        name: &ChannelName,
        change: &ChannelChange,
        change_source: ChangeSource,
    ) -> Result<(), AdminError> {
        let draft = self.create_draft(name, change, change_source)?;
        if self.build_replacement(&draft.config, name)?.channel.is_some() {
            draft.config.load_channel(name, &self.sandbox).await?;
        }
        Ok(())
    }

    async fn save_change(
        &self,
        name: &ChannelName,
        change: &ChannelChange,
        change_source: ChangeSource,
    ) -> Result<ChannelReplacement, AdminError> {
        let draft = self.create_draft(name, change, change_source)?;
        let fingerprint = self.fingerprinter.fingerprint_channels(&draft.config).remove_entry(name);
        let replacement = self.build_replacement(&draft.config, name)?;
        self.commit_draft(draft, &change.revision)?;
        self.applied_channels.lock().extend(fingerprint);
        Ok(replacement)
    }

    async fn remove_channel(&self, name: &ChannelName, revision: &str) -> Result<ChannelReplacement, AdminError> {
        self.commit_draft(Draft::remove_channel(&self.read_at_revision(revision)?, name)?, revision)?;
        self.applied_channels.lock().remove(name);
        Ok(ChannelReplacement { name: name.clone(), channel: None })
    }

    async fn reload_channels(&self, restart_names: &[ChannelName]) -> Result<Vec<ChannelReplacement>, AdminError> {
        let config = self.read_snapshot()?.config;
        let old_channels = self.applied_channels.lock().clone();
        let mut new_channels = self.fingerprinter.fingerprint_channels(&config);
        let changed_names = new_channels
            .keys()
            .filter(|name| old_channels.get(*name) != new_channels.get(*name) || restart_names.contains(name));
        let removed_names = old_channels.keys().filter(|name| !new_channels.contains_key(*name));
        let names: Vec<_> = changed_names.chain(removed_names).cloned().collect();
        let mut replacements = Vec::new();
        for name in names {
            let unedited = old_channels.get(&name).filter(|old| config.channels.get(&name) == Some(&old.table));
            match (self.build_replacement(&config, &name), unedited) {
                (Ok(replacement), _) => replacements.push(replacement),
                // An unreadable file of one channel must not block an edit to another, such as a revocation.
                (Err(error), Some(old)) => {
                    tracing::error!(channel = %name, %error, "failed to reload the channel");
                    new_channels.insert(name, old.clone());
                }
                (Err(error), None) => return Err(error),
            }
        }
        *self.applied_channels.lock() = new_channels;

        let new_settings = self.fingerprinter.fingerprint_startup_settings(&config);
        let changed_keys = self.startup_settings.list_changed_keys(&new_settings);
        if !changed_keys.is_empty() {
            tracing::warn!(keys = %changed_keys.join(","), "changed settings require a restart");
        }
        Ok(replacements)
    }
}

impl From<ConfigError> for AdminError {
    fn from(error: ConfigError) -> Self {
        Self::Invalid(error.to_string())
    }
}
