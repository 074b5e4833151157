//! The dispatcher's operations as tools, which accept any unambiguous form of their arguments.

use serde_json::{Value, json};

use super::{context::CallContext, dispatcher::Dispatcher};
use crate::{
    contract::{ChannelError, Delivery, Format, Outbound, Outcome},
    model::{ACTION_TOOL, LIST_TOOL, SEND_TOOL, ToolOutput, ToolSpec},
    util::{Escaped, JsonObject},
};

/// One of the three tools through which an agent reaches its channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChannelOperation {
    List,
    Send,
    Action,
}

impl ChannelOperation {
    pub const ALL: [Self; 3] = [Self::List, Self::Send, Self::Action];

    pub fn build_spec(self) -> ToolSpec {
        let string_property = |description: &str| json!({"type": "string", "description": description});
        let (name, description, properties, required): (_, _, _, &[&str]) = match self {
            Self::List => (
                LIST_TOOL,
                "Lists the channels, what each can send, and its actions with their schemas.",
                json!({}),
                &[],
            ),
            Self::Send => (
                SEND_TOOL,
                "Sends a message to a chat, in one attempt. Long text is split for you. If the result has \
                 outcome_unknown, the message may have arrived: do not send it again.",
                json!({
                    "channel": string_property("The channel's name."),
                    "destination": string_property("The chat's id."),
                    "text": string_property("May be empty if there are attachments."),
                    "format": {"type": "string", "enum": ["plain", "markdown"], "description": "Plain by default."},
                    "thread_id": string_property("The header's `thread` id, to answer in that thread."),
                    "reply_to": string_property("The header's `reply` id, never its `message` id, to quote that message."),
                    "attachments": {"type": "array", "items": {"type": "string"}, "description": "Up to 3 file paths within the workspace."},
                }),
                &["channel", "destination", "text"],
            ),
            Self::Action => (
                ACTION_TOOL,
                "Runs one of a channel's own actions, such as editing a message, in one attempt. channel_list gives the schemas.",
                json!({"channel": string_property("The channel's name."), "action": string_property("The action's name."), "arguments": {"type": "object"}}),
                &["channel", "action", "arguments"],
            ),
        };
        ToolSpec::with_properties(name, description, properties, required)
    }

    pub async fn call(self, dispatcher: &Dispatcher, arguments: JsonObject, context: &CallContext) -> ToolOutput {
        let result = match self {
            Self::List => Ok(dispatcher.list_channels(context)),
            Self::Send => call_send(dispatcher, arguments, context).await,
            Self::Action => call_action(dispatcher, arguments, context).await,
        };
        result.map_or_else(ToolOutput::from, ToolOutput::ok)
    }
}

async fn call_send(
    dispatcher: &Dispatcher,
    arguments: JsonObject,
    context: &CallContext,
) -> Result<Value, ChannelError> {
    let mut channel = String::new();
    let mut message = Outbound::default();
    let mut paths = Vec::new();
    for (name, value) in arguments.into_iter().filter(|(_, value)| !value.is_null()) {
        match name.as_str() {
            "channel" => channel = parse_string(&name, value)?,
            "destination" => message.destination = parse_string(&name, value)?,
            "text" => message.text = parse_string(&name, value)?,
            "thread_id" => message.thread_id = parse_string(&name, value)?,
            "reply_to" => message.reply_to = parse_string(&name, value)?,
            "format" => message.format = parse_format(value)?,
            "attachments" => paths = parse_paths(value)?,
            _ => return Err(build_unknown_argument_error(dispatcher, SEND_TOOL, &name)),
        }
    }
    message.files = dispatcher.read_attachments(paths, context).await?;
    let Delivery { message_ids, metadata } = dispatcher.send(&channel, message, context).await?;
    let mut result = JsonObject::with_capacity(3);
    result.insert("outcome".into(), json!(Outcome::Sent));
    result.insert("message_ids".into(), message_ids.into());
    if !metadata.is_empty() {
        result.insert("metadata".into(), metadata.into());
    }
    Ok(result.into())
}

async fn call_action(
    dispatcher: &Dispatcher,
    arguments: JsonObject,
    context: &CallContext,
) -> Result<Value, ChannelError> {
    let mut channel = String::new();
    let mut action = String::new();
    let mut action_arguments = JsonObject::new();
    for (name, value) in arguments.into_iter().filter(|(_, value)| !value.is_null()) {
        match name.as_str() {
            "channel" => channel = parse_string(&name, value)?,
            "action" => action = parse_string(&name, value)?,
            "arguments" => action_arguments = parse_object(value)?,
            _ => return Err(build_unknown_argument_error(dispatcher, ACTION_TOOL, &name)),
        }
    }
    // The connector's result is nested, so that it cannot forge the host's `outcome`.
    let result = dispatcher.action(&channel, &action, action_arguments, context).await?;
    Ok(json!({"outcome": Outcome::Sent, "result": result}))
}

fn build_unknown_argument_error(dispatcher: &Dispatcher, tool_name: &str, name: &str) -> ChannelError {
    let name = dispatcher.guard().mask_str(name);
    ChannelError::invalid(format!("{tool_name} has no argument `{}`", Escaped::truncated(&name, 64)))
}

/// A fraction is rejected: an id such as `1700000000.000100` has lost digits by the time it is a number.
fn parse_string(name: &str, value: Value) -> Result<String, ChannelError> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err(ChannelError::invalid(format!("`{name}` must be a string"))),
    }
}

fn parse_format(value: Value) -> Result<Format, ChannelError> {
    match parse_string("format", value)?.to_ascii_lowercase().as_str() {
        "" | "plain" => Ok(Format::Plain),
        "markdown" => Ok(Format::Markdown),
        _ => Err(ChannelError::invalid("`format` must be `plain` or `markdown`")),
    }
}

fn parse_paths(value: Value) -> Result<Vec<String>, ChannelError> {
    match value {
        Value::String(path) if path.is_empty() => Ok(Vec::new()),
        Value::String(path) => Ok(vec![path]),
        list => {
            serde_json::from_value(list).map_err(|_| ChannelError::invalid("`attachments` must be a list of paths"))
        }
    }
}

fn parse_object(value: Value) -> Result<JsonObject, ChannelError> {
    let object = match value {
        Value::Object(object) => Some(object),
        Value::String(json) => serde_json::from_str(&json).ok(),
        _ => None,
    };
    object.ok_or_else(|| ChannelError::invalid("`arguments` must be an object"))
}
