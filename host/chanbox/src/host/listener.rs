//! Assembles the listener, which every host has.

use std::sync::Arc;

use chanbox_core::{Channel, ChannelPolicy, Dispatcher, Listener, ListenerBuilder, Store};
use chanbox_sandbox::Sandbox;

use crate::{Config, ConfigError};

impl Config {
    /// Returns a listener builder with every enabled channel. With the feature `server`, the webhook and monitoring
    /// servers are attached.
    ///
    /// The database is opened last, so that an invalid config neither creates nor modifies it. Each connector is
    /// compiled when its channel opens, and a channel whose connector fails to compile is parked.
    pub async fn listener(&self, sandbox: &Sandbox) -> Result<ListenerBuilder, ConfigError> {
        self.build_listener_with_dispatcher(self.build_dispatcher()?, sandbox).await
    }

    pub(crate) async fn build_listener_with_dispatcher(
        &self,
        dispatcher: Dispatcher,
        sandbox: &Sandbox,
    ) -> Result<ListenerBuilder, ConfigError> {
        if let Some(guest_memory) = self.guest_memory {
            sandbox.set_guest_memory(guest_memory);
        }
        let mut channels: Vec<(Arc<dyn Channel>, ChannelPolicy)> = Vec::new();
        for (name, channel) in &self.channels {
            if channel.enabled {
                channels.push((Arc::new(self.create_lazy_channel(name, sandbox)?), channel.policy()));
            } else {
                // The secrets of a disabled channel are still masked.
                for secret in channel.list_secret_references().filter_map(|source| source.read(self.directory()).ok()) {
                    dispatcher.protect_channel_secret(secret);
                }
            }
        }
        #[cfg(feature = "server")]
        let servers = {
            let has_webhook_channel = channels.iter().any(|(channel, _)| channel.descriptor().receives_webhooks);
            super::servers::Servers::bind(self, has_webhook_channel).await?
        };
        let mut builder = Listener::builder(Store::open(&self.database)?, dispatcher)
            .inbox_limit(self.inbox_limit.get())
            .concurrency(self.serve.concurrency)
            .approval_timeout(self.serve.approval_timeout)
            .retention(self.retention);
        if let Some(session) = &self.session {
            builder = builder.session(session.as_str());
        }
        #[cfg(feature = "server")]
        let builder = servers.attach(builder);
        Ok(channels.into_iter().fold(builder, |builder, (channel, policy)| builder.channel(channel, policy)))
    }
}
