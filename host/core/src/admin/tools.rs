//! `channel_configuration` and `channel_configure`, which only the operator's sessions are given.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{channel_manager::ChannelManager, error::AdminError};
use crate::{
    agent::Tool,
    dispatch::CallContext,
    model::{ToolOutput, ToolSpec},
    util::JsonObject,
};

struct ConfigurationTool {
    manager: ChannelManager,
    is_write: bool,
    spec: ToolSpec,
}

pub(super) fn create_configuration_tools(manager: &ChannelManager) -> [Arc<dyn Tool>; 2] {
    [(false, build_read_spec()), (true, build_write_spec())]
        .map(|(is_write, spec)| Arc::new(ConfigurationTool { manager: manager.clone(), is_write, spec }) as _)
}

fn build_read_spec() -> ToolSpec {
    let description = "Shows each channel's settings and health, the bundled connectors with their config schemas, \
        the current revision, and the result of the last channel_configure. Secrets are never shown.";
    ToolSpec::with_properties("channel_configuration", description, json!({}), &[])
}

fn build_write_spec() -> ToolSpec {
    let description = "Queues one change to one channel. It is applied only after this turn \
        completes, so check channel_configuration in a later turn. What you leave out stays as it is. It cannot change \
        an existing channel's connector or a field that says where requests go.";
    let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
    let properties = json!({
        "channel": field("string", "The channel to add or change."),
        "revision": field("string", "From channel_configuration."),
        "connector": field("string", "A bundled connector, for a new channel."),
        "enabled": field("boolean", "Whether it runs."),
        "allow_from": {"type": "array", "items": {"type": "string"}, "description": "The ids of the senders to admit."},
        "allow_chats": {"type": "array", "items": {"type": "string"}, "description": "The ids of the chats whose members to admit."},
        "notices": field("boolean", "Whether chats see a run's progress."),
        "auto_reply": field("boolean", "Whether a chat's session may answer it without approval."),
        "chat_approvals": field("boolean", "Whether a chat may approve its own session's tool calls."),
        "config": field("object", "Replaces all the connector's fields that are not writeOnly."),
        "secrets": field("object", "Values that the operator gave you for writeOnly fields. An empty one clears its field."),
    });
    ToolSpec::with_properties("channel_configure", description, properties, &["channel", "revision"])
}

#[async_trait]
impl Tool for ConfigurationTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: JsonObject, context: &CallContext) -> ToolOutput {
        let result =
            if self.is_write { self.propose_change(arguments, context).await } else { self.get_configuration().await };
        result.map_or_else(|error| ToolOutput::error(error.to_string()), ToolOutput::ok)
    }
}

impl ConfigurationTool {
    async fn get_configuration(&self) -> Result<Value, AdminError> {
        let mut configuration = self.manager.get_configuration().await?;
        // The permissions are several pages long, and concern only the operator who grants them.
        let in_use = configuration.channels.iter_mut().flat_map(|channel| &mut channel.connector);
        in_use.chain(&mut configuration.connectors).for_each(|connector| connector.permissions = Value::Null);
        let mut output = json!(configuration);
        output["last_change"] = self.manager.get_last_proposal();
        Ok(output)
    }

    async fn propose_change(&self, mut arguments: JsonObject, context: &CallContext) -> Result<Value, AdminError> {
        let origin = context.invocation.origin().ok_or(AdminError::Stopped)?;
        let invalid = |error: serde_json::Error| AdminError::Invalid(format!("invalid arguments: {error}"));
        arguments.retain(|_, value| !value.is_null());
        let name = serde_json::from_value(arguments.remove("channel").unwrap_or("".into())).map_err(invalid)?;
        let change = serde_json::from_value(arguments.into()).map_err(invalid)?;
        self.manager.propose_change(origin, name, change).await?;
        Ok(json!({"state": "queued"}))
    }
}
