//! The set of channels, and the checks that precede each attempt.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use parking_lot::RwLock;
use serde_json::Value;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    attempt::{make_attempt, run_until_cancelled},
    binding::{BindError, BindErrorKind, Binding, check_json_size},
    context::{Attempt, CallContext, Effect, LocalDelivery},
    workspace::{Workspace, WorkspaceScope},
};
use crate::{
    contract::{Capability, Channel, ChannelError, ChannelName, Delivery, Descriptor, File, Format, Outbound},
    model::Chat,
    redact::{CredentialGuard, SecretRegistry},
    util::{Escaped, JsonObject, Secret},
};

/// Sends messages and runs actions through a set of channels. Clones share the set.
///
/// It needs no listener or database, never retries, and leaves opening and closing the channels to its owner.
#[derive(Clone, Default)]
pub struct Dispatcher {
    bindings: Arc<RwLock<BindingTable>>,
    secrets: SecretRegistry,
    workspace: Option<Arc<Workspace>>,
}

#[derive(Default)]
struct BindingTable {
    by_name: BTreeMap<ChannelName, Arc<Binding>>,
    /// The serialized catalog of all channels (`None`), and of each channel as its chats see it.
    catalog_cache: HashMap<Option<ChannelName>, Arc<str>>,
}

impl BindingTable {
    fn build_catalog(&self, chat_channel: Option<&ChannelName>) -> Value {
        match chat_channel {
            Some(name) => self.by_name.get(name).into_iter().map(|binding| binding.build_catalog_entry(true)).collect(),
            None => self.by_name.values().map(|binding| binding.build_catalog_entry(false)).collect(),
        }
    }
}

/// The action to take when a channel's name is in use.
#[derive(Clone, Copy)]
pub(crate) enum OnConflict {
    Fail,
    /// The caller must wait for the calls of the previous binding before it closes that channel.
    Replace,
}

impl Dispatcher {
    /// Creates a dispatcher with no channels. Without a workspace, tools cannot attach files.
    pub fn new(workspace: Option<Workspace>) -> Self {
        Self { workspace: workspace.map(Arc::new), ..Self::default() }
    }

    /// Validates a channel's descriptor, keeps a snapshot of it, and guards the channel's secrets from now on.
    pub fn add(&self, channel: Arc<dyn Channel>) -> Result<(), BindError> {
        self.bind_channel(channel, None, OnConflict::Fail).map(drop)
    }

    /// Adds a built-in channel. Cancelling a send to it waits for the write, so that the outcome is known.
    pub fn add_local(&self, channel: impl LocalDelivery + 'static) -> Result<(), BindError> {
        let channel = Arc::new(channel);
        self.bind_channel(channel.clone(), Some(channel), OnConflict::Fail).map(drop)
    }

    pub(crate) fn bind_channel(
        &self,
        channel: Arc<dyn Channel>,
        local: Option<Arc<dyn LocalDelivery>>,
        on_conflict: OnConflict,
    ) -> Result<Arc<Binding>, BindError> {
        let name = channel.name().clone();
        let secrets = channel.secrets();
        let mut binding =
            Binding::new(channel, local).map_err(|problem| BindError { channel: name.clone(), problem })?;
        let mut bindings = self.bindings.write();
        match (bindings.by_name.get(&name), on_conflict) {
            (Some(_), OnConflict::Fail) => return Err(BindError { channel: name, problem: BindErrorKind::Duplicate }),
            (Some(previous), OnConflict::Replace) => {
                binding.metrics = previous.metrics.clone();
                binding.rate_limiter = previous.rate_limiter.clone();
            }
            (None, _) => {}
        }
        secrets.into_iter().for_each(|secret| self.secrets.insert(secret));
        let binding = Arc::new(binding);
        bindings.by_name.insert(name, binding.clone());
        bindings.catalog_cache.clear();
        Ok(binding)
    }

    /// Removes a channel, then waits for its calls in flight, so that it can be closed. Its secrets stay guarded.
    pub async fn remove(&self, name: &str) -> Option<Arc<dyn Channel>> {
        let binding = {
            let mut bindings = self.bindings.write();
            bindings.catalog_cache.clear();
            bindings.by_name.remove(name)?
        };
        binding.calls.close();
        binding.calls.wait().await;
        Some(binding.channel.clone())
    }

    /// Every channel, sorted by name.
    pub fn channels(&self) -> Vec<Arc<dyn Channel>> {
        self.bindings.read().by_name.values().map(|binding| binding.channel.clone()).collect()
    }

    /// Returns the channel with that name, and its descriptor as it was when added.
    pub fn get(&self, name: &str) -> Option<(Arc<dyn Channel>, Arc<Descriptor>)> {
        self.bindings.read().by_name.get(name).map(|binding| (binding.channel.clone(), binding.descriptor.clone()))
    }

    /// Guards a secret that belongs to no channel, such as the model's key, if it is
    /// [maskable](CredentialGuard::is_maskable).
    pub fn register_secret(&self, secret: Secret) {
        if CredentialGuard::is_maskable(&secret) {
            self.secrets.insert(secret);
        }
    }

    /// Guards a secret of a channel that has not been added, as [`add`](Self::add) would.
    pub fn protect_channel_secret(&self, secret: Secret) {
        self.secrets.insert(secret);
    }

    /// The guard for every secret known so far.
    pub fn guard(&self) -> CredentialGuard {
        self.secrets.guard()
    }

    pub(crate) fn workspace(&self) -> Option<&Arc<Workspace>> {
        self.workspace.as_ref()
    }

    pub(crate) fn secrets(&self) -> &SecretRegistry {
        &self.secrets
    }

    /// Returns the result of `channel_list`: the channels that `context` may see, with their capabilities and actions.
    pub fn list_channels(&self, context: &CallContext) -> Value {
        let mut catalog = self.bindings.read().build_catalog(context.owner.as_ref().map(|owner| &owner.channel));
        self.guard().mask_json(&mut catalog);
        catalog
    }

    /// Returns [`list_channels`](Self::list_channels) as JSON text. The caller must mask it.
    pub(crate) fn get_catalog_json(&self, owner: Option<&Chat>) -> Arc<str> {
        let channel = owner.map(|owner| owner.channel.clone());
        if let Some(catalog) = self.bindings.read().catalog_cache.get(&channel) {
            return catalog.clone();
        }
        let mut bindings = self.bindings.write();
        let catalog: Arc<str> = bindings.build_catalog(channel.as_ref()).to_string().into();
        bindings.catalog_cache.insert(channel, catalog.clone());
        catalog
    }

    /// Returns true while a delay that the service requested applies to `destination`.
    pub(crate) fn is_rate_limited(&self, channel: &str, destination: &str) -> bool {
        let bindings = self.bindings.read();
        bindings
            .by_name
            .get(channel)
            .is_some_and(|binding| binding.rate_limiter.is_blocked(destination, Instant::now()))
    }

    /// Reads files to attach, by their paths within the workspace: all of them or none.
    pub async fn read_attachments(&self, paths: Vec<String>, context: &CallContext) -> Result<Vec<File>, ChannelError> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        reject_secret("attachments", paths.iter().any(|path| self.guard().contains(path.as_bytes())))?;
        let Some(workspace) = self.workspace.clone() else {
            return Err(ChannelError::invalid("attachments need a `workspace`, and none is set"));
        };
        let scope = match context.owner {
            Some(_) => WorkspaceScope::Chat(context.invocation.origin().map(|origin| origin.session_id)),
            None => WorkspaceScope::Unrestricted,
        };
        let files = tokio::task::spawn_blocking(move || workspace.read_files(&paths, &scope)).await;
        files.map_err(|_| ChannelError::failed("reading the attachments was interrupted"))?
    }

    /// Validates all of a message, waits out any delay that the service has requested, and makes one attempt.
    ///
    /// Markdown is sent verbatim on a channel that cannot format it.
    pub async fn send(
        &self,
        channel: &str,
        mut message: Outbound,
        context: &CallContext,
    ) -> Result<Delivery, ChannelError> {
        let guard = self.guard();
        let (binding, _) = self.begin_call(channel, context)?;
        check_message(&message, &binding, context, &guard).await?;
        let pacing = wait_for_rate_limit(&binding, &message.destination, context).await;
        // The channel may have been replaced during the wait.
        let (binding, _in_flight) = self.begin_call(channel, context)?;
        if !binding.descriptor.supports(Capability::Markdown) {
            message.format = Format::Plain;
        }
        let attempt =
            Attempt { channel: &binding.name, destination: &message.destination, effect: Effect::Send(&message) };
        let call = async {
            match &binding.local {
                Some(local) => local.deliver(&message, &context.invocation).await,
                None => run_until_cancelled(binding.send_or_replace_draft(&message, context), &context.cancel).await,
            }
        };
        make_attempt(attempt, &binding, context, &guard, pacing, call).await
    }

    /// Validates the arguments against the action's schema, then makes one attempt, as [`send`](Self::send) does.
    pub async fn action(
        &self,
        channel: &str,
        name: &str,
        mut arguments: JsonObject,
        context: &CallContext,
    ) -> Result<JsonObject, ChannelError> {
        let guard = self.guard();
        let (binding, _) = self.begin_call(channel, context)?;
        check_json_size(&arguments)?;
        reject_secret("action", guard.contains(name.as_bytes()))?;
        reject_secret("arguments", guard.contains_object(&arguments))?;
        let destination = binding.check_action(name, &mut arguments)?;
        check_owner(context, destination.as_deref())?;
        let destination = destination.as_deref().unwrap_or_default();
        let pacing = wait_for_rate_limit(&binding, destination, context).await;
        let (binding, _in_flight) = self.begin_call(channel, context)?;
        let attempt =
            Attempt { channel: &binding.name, destination, effect: Effect::Action { name, arguments: &arguments } };
        let call = async {
            run_until_cancelled(binding.channel.action(name, &arguments, &context.cancel), &context.cancel).await
        };
        make_attempt(attempt, &binding, context, &guard, pacing, call).await
    }

    /// Returns a binding, and a token that delays its removal. To a chat's session, other channels do not exist.
    fn begin_call(&self, name: &str, context: &CallContext) -> Result<(Arc<Binding>, TaskTrackerToken), ChannelError> {
        let is_visible = context.owner.as_ref().is_none_or(|owner| owner.channel.as_str() == name);
        if is_visible && let Some(binding) = self.bindings.read().by_name.get(name) {
            return Ok((binding.clone(), binding.calls.token()));
        }
        let name = self.guard().mask_str(name);
        let name = Escaped::truncated(&name, 64);
        Err(ChannelError::invalid(format!("there is no channel `{name}`; channel_list shows the channels")))
    }
}

/// Cancellation ends the wait, and the attempt then fails as cancelled.
async fn wait_for_rate_limit(binding: &Binding, destination: &str, context: &CallContext) -> Result<(), ChannelError> {
    context.cancel.run_until_cancelled(binding.rate_limiter.acquire(destination)).await.unwrap_or(Ok(()))
}

/// Scans names first, because a later error may quote them, and content last, once its size is known to be bounded.
async fn check_message(
    message: &Outbound,
    binding: &Binding,
    context: &CallContext,
    guard: &CredentialGuard,
) -> Result<(), ChannelError> {
    let ids =
        [("destination", &message.destination), ("thread_id", &message.thread_id), ("reply_to", &message.reply_to)];
    let file_names =
        message.files.iter().flat_map(|file| [("attachments", &file.filename), ("attachments", &file.media_type)]);
    for (field, text) in ids.into_iter().chain(file_names) {
        reject_secret(field, guard.contains(text.as_bytes()))?;
    }
    check_owner(context, Some(&message.destination))?;
    binding.check_send(message)?;
    reject_secret("text", guard.contains(message.text.as_bytes()))?;
    reject_secret("metadata", guard.contains_object(&message.metadata))?;
    for file in &message.files {
        let guard = guard.clone();
        let bytes = file.bytes.clone();
        let scan = tokio::task::spawn_blocking(move || guard.contains(&bytes)).await;
        reject_secret(
            "attachments",
            scan.map_err(|_| ChannelError::failed("scanning the attachments was interrupted"))?,
        )?;
    }
    Ok(())
}

fn check_owner(context: &CallContext, destination: Option<&str>) -> Result<(), ChannelError> {
    match &context.owner {
        Some(Chat { conversation_id, .. }) if destination != Some(conversation_id) => Err(ChannelError::invalid(
            format!("this session may reach only the chat `{}`", Escaped::new(conversation_id)),
        )),
        _ => Ok(()),
    }
}

fn reject_secret(field: &str, is_found: bool) -> Result<(), ChannelError> {
    if is_found {
        return Err(ChannelError::invalid(format!("send rejected: `{field}` contains a configured secret")));
    }
    Ok(())
}
