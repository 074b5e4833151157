//! Applies changes to the channels' settings while the host runs.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    configuration::{ChangeSource, ChannelChange, ChannelReplacement, Configuration, Configurator},
    error::AdminError,
};
use crate::{
    channels::Supervisor,
    contract::ChannelName,
    listener::{ListenError, Listener},
    model::{CallOrigin, ChannelState, ItemState, RunId, SessionId},
};

/// Saves changes through a [`Configurator`], and applies them to a listener. Clones share one.
#[derive(Clone)]
pub struct ChannelManager(Arc<ManagerState>);

struct ManagerState {
    supervisor: Arc<Supervisor>,
    configurator: Arc<dyn Configurator>,
    /// Held from a change's save until its channel has been replaced.
    change_lock: tokio::sync::Mutex<()>,
    /// The runs that have proposed a change, and have not ended.
    proposing_runs: Mutex<HashSet<RunId>>,
    /// The result of the agent's latest proposal.
    last_proposal: Mutex<Value>,
}

enum ChangeRequest {
    /// With a session, this is the agent's proposal in that session.
    Save(ChannelName, Box<ChannelChange>, Option<SessionId>),
    Remove {
        name: ChannelName,
        revision: String,
    },
    Reload,
}

impl ChannelManager {
    /// Creates the manager of `listener`'s channels. A listener should have only one.
    pub fn new(listener: &Listener, configurator: Arc<dyn Configurator>) -> Self {
        Self(Arc::new(ManagerState {
            supervisor: listener.components.supervisor.clone(),
            configurator,
            change_lock: tokio::sync::Mutex::default(),
            proposing_runs: Mutex::default(),
            last_proposal: Mutex::default(),
        }))
    }

    /// Returns every channel with its settings, permissions and status, and the connectors that new ones can use.
    pub async fn get_configuration(&self) -> Result<Configuration, AdminError> {
        let mut configuration = self.0.configurator.get_configuration().await?;
        let registry = self.0.supervisor.registry();
        for channel in &mut configuration.channels {
            channel.status = registry.get(channel.name.as_str()).map(|handle| registry.get_status(&handle.instance()));
        }
        Ok(configuration)
    }

    /// Adds, changes, enables, disables or upgrades a channel, and restarts it.
    ///
    /// Like the other changes, it completes even if the future is dropped.
    pub async fn configure_channel(&self, name: ChannelName, change: ChannelChange) -> Result<(), AdminError> {
        self.spawn_change(ChangeRequest::Save(name, change.into(), None)).await
    }

    /// Stops a channel and deletes its settings. Its sessions, cursor and queued input stay under its name.
    pub async fn remove_channel(&self, name: ChannelName, revision: String) -> Result<(), AdminError> {
        self.spawn_change(ChangeRequest::Remove { name, revision }).await
    }

    /// Applies the changes that were made to the saved settings externally, and restarts the parked channels.
    pub async fn reload_channels(&self) -> Result<(), AdminError> {
        self.spawn_change(ChangeRequest::Reload).await
    }

    /// Validates a run's one change now, and applies it if the run completes.
    pub(super) async fn propose_change(
        &self,
        origin: CallOrigin,
        name: ChannelName,
        change: ChannelChange,
    ) -> Result<(), AdminError> {
        let CallOrigin { session_id, run_id, .. } = origin;
        if self.0.proposing_runs.lock().contains(&run_id) {
            return Err(AdminError::Invalid(
                "this run has already queued a change; make the next in a later turn".into(),
            ));
        }
        self.0.configurator.check_change(&name, &change, ChangeSource::Agent).await?;
        let mut final_state = self.0.supervisor.admitter.events.watch_run(&session_id).ok_or(AdminError::Stopped)?;
        self.0.proposing_runs.lock().insert(run_id.clone());
        self.set_last_proposal(&name, "queued", None);
        let manager = self.clone();
        tokio::spawn(async move {
            let is_done =
                final_state.wait_for(Option::is_some).await.is_ok_and(|state| *state == Some(ItemState::Done));
            manager.0.proposing_runs.lock().remove(&run_id);
            if is_done {
                manager.apply_proposal(name, change, session_id).await;
            } else {
                manager.set_last_proposal(&name, "discarded", None);
            }
        });
        Ok(())
    }

    pub(super) fn get_last_proposal(&self) -> Value {
        self.0.last_proposal.lock().clone()
    }

    async fn apply_proposal(&self, name: ChannelName, change: ChannelChange, session: SessionId) {
        match self.apply_change(ChangeRequest::Save(name.clone(), change.into(), Some(session))).await {
            Ok(()) => self.set_last_proposal(&name, "applied", None),
            Err(error) => {
                let error = self.0.supervisor.admitter.secrets.sanitize_for_log(&error.to_string());
                tracing::warn!(channel = %name, %error, "the agent's change was not applied");
                self.set_last_proposal(&name, "failed", Some(error));
            }
        }
    }

    fn set_last_proposal(&self, channel: &ChannelName, state: &str, error: Option<String>) {
        *self.0.last_proposal.lock() = json!({"channel": channel, "state": state, "error": error});
    }

    async fn spawn_change(&self, request: ChangeRequest) -> Result<(), AdminError> {
        let manager = self.clone();
        let task = tokio::spawn(async move { manager.apply_change(request).await });
        task.await.unwrap_or_else(|_| Err(AdminError::Failed("the change was interrupted".into())))
    }

    async fn apply_change(&self, request: ChangeRequest) -> Result<(), AdminError> {
        let ManagerState { supervisor, configurator, change_lock, .. } = &*self.0;
        // The check may compile a connector, which must delay neither another change nor the shutdown.
        if let ChangeRequest::Save(name, change, None) = &request {
            let check = configurator.check_change(name, change, ChangeSource::Operator);
            supervisor.shutdown.stop.run_until_cancelled(check).await.ok_or(AdminError::Stopped)??;
        }
        let lock = change_lock.lock().await;
        if supervisor.shutdown.stop.is_cancelled() {
            return Err(AdminError::Stopped);
        }
        let mut removals = Vec::new();
        for ChannelReplacement { name, channel } in self.save_change(request).await? {
            match channel {
                Some((channel, policy)) => supervisor.replace_channel(channel, policy).await.map_err(|error| {
                    AdminError::Failed(format!(
                        "the change was saved, but its channel did not start: {}",
                        ListenError::from(error)
                    ))
                })?,
                None => removals.extend(supervisor.begin_removal(name.as_str()).map(|closed| (name.clone(), closed))),
            }
            tracing::info!(channel = %name, "applied the channel's new settings");
            supervisor.admitter.events.publish_channel_change(&name);
        }
        // A removal waits for the channel's runs, which must not delay another change.
        drop(lock);
        for (name, closed) in removals {
            closed.cancelled().await;
            supervisor.admitter.events.publish_channel_change(&name);
        }
        Ok(())
    }

    async fn save_change(&self, request: ChangeRequest) -> Result<Vec<ChannelReplacement>, AdminError> {
        let ManagerState { supervisor, configurator, .. } = &*self.0;
        let (name, change, session) = match request {
            ChangeRequest::Save(name, change, session) => (name, change, session),
            ChangeRequest::Remove { name, revision } => {
                return Ok(vec![configurator.remove_channel(&name, &revision).await?]);
            }
            ChangeRequest::Reload => {
                let channels = supervisor.registry().list_statuses().into_iter();
                let parked_channels = channels.filter(|channel| channel.state == ChannelState::Parked);
                return configurator
                    .reload_channels(&Vec::from_iter(parked_channels.map(|channel| channel.name)))
                    .await;
            }
        };
        let source = if session.is_some() { ChangeSource::Agent } else { ChangeSource::Operator };
        let replacement = configurator.save_change(&name, &change, source).await?;
        let has_secrets = !change.secrets.is_empty();
        change.secrets.into_values().for_each(|secret| supervisor.dispatcher.protect_channel_secret(secret));
        if has_secrets
            && let Some(session) = session
            && let Err(error) = supervisor.admitter.store.mask_session(&session, supervisor.dispatcher.guard()).await
        {
            tracing::error!(%session, %error, "the new secret was not masked in the session's stored rows");
        }
        Ok(vec![replacement])
    }
}
