//! A channel's descriptor, validated and frozen, and the checks that follow from it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use super::{context::LocalDelivery, drafts::DraftLimiter, metrics::ChannelMetrics, rate_limiter::RateLimiter};
use crate::{
    contract::{
        Capability, Channel, ChannelError, ChannelName, ContentCapabilities, Descriptor, InvalidContent, InvalidSchema,
        Outbound, Schema, check_content,
    },
    util::{Escaped, JsonObject, MAX_ID_BYTES, is_displayable},
};

const MAX_DESCRIPTION_BYTES: usize = 8 << 10;
const MAX_ACTIONS: usize = 64;
const MAX_JSON_BYTES: usize = 1 << 20;
const MAX_JSON_VALUES: usize = 10_000;
const MAX_JSON_DEPTH: usize = 32;

/// A channel could not be added.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot add the channel `{channel}`: {problem}")]
pub struct BindError {
    /// Its name.
    pub channel: ChannelName,
    /// The cause.
    pub problem: BindErrorKind,
}

/// The cause of a [`BindError`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BindErrorKind {
    /// Its name is taken.
    #[error("another channel has that name")]
    Duplicate,
    /// Its descriptor exceeds a limit.
    #[error("a channel may have at most {MAX_ACTIONS} actions, and descriptions of {MAX_DESCRIPTION_BYTES} bytes")]
    TooLarge,
    /// Its content capabilities are not valid.
    #[error(transparent)]
    Content(#[from] InvalidContent),
    /// The named action is malformed.
    #[error("the action `{}` {}", Escaped::truncated(.0, 64), .1)]
    Action(String, &'static str),
    /// The named action's schema is not valid.
    #[error("in the action `{0}`, {1}")]
    Schema(String, InvalidSchema),
}

/// A channel in a dispatcher.
pub(crate) struct Binding {
    pub name: ChannelName,
    pub channel: Arc<dyn Channel>,
    /// The same channel, if it stores its messages inside the host.
    pub(super) local: Option<Arc<dyn LocalDelivery>>,
    pub descriptor: Arc<Descriptor>,
    /// The calls in flight, which removal waits for.
    pub calls: TaskTracker,
    pub metrics: Arc<ChannelMetrics>,
    pub(super) rate_limiter: Arc<RateLimiter>,
    pub(super) draft_limiter: DraftLimiter,
    actions: BTreeMap<String, Action>,
}

struct Action {
    schema: Schema,
    destination_argument: Option<String>,
}

impl Binding {
    pub(super) fn new(channel: Arc<dyn Channel>, local: Option<Arc<dyn LocalDelivery>>) -> Result<Self, BindErrorKind> {
        let mut descriptor = channel.descriptor();
        descriptor.content = descriptor.content.map(ContentCapabilities::validate).transpose()?;
        let mut descriptions =
            descriptor.actions.iter().map(|spec| &spec.description).chain(Some(&descriptor.description));
        if descriptor.actions.len() > MAX_ACTIONS || descriptions.any(|text| text.len() > MAX_DESCRIPTION_BYTES) {
            return Err(BindErrorKind::TooLarge);
        }
        let mut actions = BTreeMap::new();
        for spec in &descriptor.actions {
            let reject = |problem| Err(BindErrorKind::Action(spec.name.clone(), problem));
            if spec.name.parse::<ChannelName>().is_err() {
                return reject("needs a name of 1 to 64 letters, digits, `_`, `-` or `.`");
            }
            if spec.parameters.get("type").is_none_or(|kind| kind != "object") {
                return reject("needs parameters of the type `object`");
            }
            let schema =
                Schema::compile(&spec.parameters).map_err(|error| BindErrorKind::Schema(spec.name.clone(), error))?;
            let action = Action { schema, destination_argument: spec.destination_argument.clone() };
            if actions.insert(spec.name.clone(), action).is_some() {
                return reject("is declared twice");
            }
        }
        let name = channel.name().clone();
        Ok(Self {
            name,
            channel,
            local,
            draft_limiter: DraftLimiter::new(descriptor.draft_limits),
            descriptor: Arc::new(descriptor),
            calls: TaskTracker::new(),
            metrics: Arc::default(),
            rate_limiter: Arc::default(),
            actions,
        })
    }

    /// Returns its catalog entry. A chat's session is not shown the actions that it may not use.
    pub(super) fn build_catalog_entry(&self, is_chat_scoped: bool) -> Value {
        let Descriptor { description, capabilities, content, actions, .. } = &*self.descriptor;
        let actions: Value = actions
            .iter()
            .filter(|spec| !is_chat_scoped || spec.destination_argument.is_some())
            .map(|spec| json!({"name": spec.name, "description": spec.description, "parameters": spec.parameters}))
            .collect();
        let mut entry =
            json!({"name": self.name, "description": description, "capabilities": capabilities, "actions": actions});
        if let Some(content) = content {
            entry["content_capabilities"] = json!(content);
        }
        entry
    }

    pub(super) fn check_send(&self, message: &Outbound) -> Result<(), ChannelError> {
        if message.destination.trim_start().is_empty() {
            return Err(ChannelError::invalid("`destination` is empty"));
        }
        check_id("destination", &message.destination)?;
        check_id("thread_id", &message.thread_id)?;
        check_id("reply_to", &message.reply_to)?;
        check_json_size(&message.metadata)?;
        if !message.text.is_empty() && !self.descriptor.supports(Capability::SendText) {
            return Err(ChannelError::unsupported("sending text"));
        }
        if !message.files.is_empty() && !self.descriptor.supports(Capability::SendFiles) {
            return Err(ChannelError::unsupported("attachments"));
        }
        check_content(message, self.descriptor.content.as_ref().and_then(|content| content.send.as_ref()))
    }

    /// Coerces and validates the arguments, and returns the destination if the action is bound to one.
    pub(super) fn check_action(&self, name: &str, arguments: &mut JsonObject) -> Result<Option<String>, ChannelError> {
        let action = self.actions.get(name).ok_or_else(|| {
            let name = Escaped::truncated(name, 64);
            ChannelError::invalid(format!("`{}` has no action `{name}`; channel_list shows its actions", self.name))
        })?;
        action.schema.coerce(arguments);
        let value = Value::Object(std::mem::take(arguments));
        let validation = action.schema.validate(&value);
        if let Value::Object(object) = value {
            *arguments = object;
        }
        validation
            .map_err(|violation| ChannelError::invalid(format!("invalid arguments for `{name}`: {violation}")))?;

        let Some(argument) = &action.destination_argument else { return Ok(None) };
        let destination = match arguments.get(argument) {
            Some(Value::String(text)) => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            _ => return Ok(None),
        };
        check_id("destination", &destination)?;
        Ok(Some(destination))
    }
}

fn check_id(field: &str, id: &str) -> Result<(), ChannelError> {
    if id.len() <= MAX_ID_BYTES && id.chars().all(is_displayable) {
        return Ok(());
    }
    Err(ChannelError::invalid(format!("`{field}` must be one printable line of at most {MAX_ID_BYTES} bytes")))
}

/// Bounds metadata and arguments before anything else traverses them.
pub(super) fn check_json_size(object: &JsonObject) -> Result<(), ChannelError> {
    let mut budget = JsonBudget { bytes: MAX_JSON_BYTES, values: MAX_JSON_VALUES };
    budget.consume_object(object, 0).ok_or_else(|| {
        let limits = format!("{MAX_JSON_BYTES} bytes, {MAX_JSON_VALUES} values or {MAX_JSON_DEPTH} levels");
        ChannelError::invalid(format!("the arguments or metadata exceed {limits}"))
    })
}

struct JsonBudget {
    bytes: usize,
    values: usize,
}

impl JsonBudget {
    fn consume_object(&mut self, object: &JsonObject, depth: usize) -> Option<()> {
        object.iter().try_for_each(|(key, value)| {
            self.bytes = self.bytes.checked_sub(key.len())?;
            self.consume_value(value, depth + 1)
        })
    }

    fn consume_value(&mut self, value: &Value, depth: usize) -> Option<()> {
        if depth > MAX_JSON_DEPTH {
            return None;
        }
        self.values = self.values.checked_sub(1)?;
        self.bytes = self.bytes.checked_sub(value.as_str().map_or(0, str::len))?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.consume_value(item, depth + 1)),
            Value::Object(object) => self.consume_object(object, depth),
            _ => Some(()),
        }
    }
}
