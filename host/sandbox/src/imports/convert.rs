//! Converts between the generated contract types and core's types, and enforces size limits on all guest values.

use std::time::Duration;

use chanbox_core::{
    Activity, Attachment, ChannelError, Command, Decision, Delivery, Entry, ErrorKind, Escaped, ExecutionEvent, Format,
    JsonObject, Limit, Message, Outcome, Phase, Reject, RejectOrigin, Verdict, is_displayable,
};

use super::bindings::imported::types as wit;
use crate::runtime::LimitExceeded;

/// Parsed JSON takes many times the memory of its text.
const MAX_JSON_BYTES: usize = 1 << 20;
const MAX_BATCH_JSON_BYTES: usize = 2 * MAX_JSON_BYTES;

const MAX_ID_BYTES: usize = 512;
const MAX_IDS: usize = 4096;
const MAX_STATE_BYTES: usize = 64 << 10;
const MAX_ERROR_CHARS: usize = 600;
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

pub(crate) fn parse_json_object(json: &str) -> wasmtime::Result<JsonObject> {
    match json.len() {
        0 => Ok(JsonObject::new()),
        1..=MAX_JSON_BYTES => serde_json::from_str(json)
            .map_err(|error| wasmtime::format_err!("the connector returned an invalid JSON object: {error}")),
        _ => Err(LimitExceeded(Limit::Size).into()),
    }
}

pub(crate) fn serialize_json_object(object: &JsonObject) -> String {
    if object.is_empty() {
        String::new()
    } else {
        serde_json::to_string(object).expect("a JSON object is serializable")
    }
}

fn validate_ids(ids: &[String]) -> wasmtime::Result<()> {
    if ids.len() > MAX_IDS || ids.iter().any(|id| id.len() > MAX_ID_BYTES) {
        return Err(LimitExceeded(Limit::Size).into());
    }
    wasmtime::ensure!(
        ids.iter().all(|id| id.chars().all(is_displayable)),
        "the connector returned an id with a control character"
    );
    Ok(())
}

pub(crate) fn validate_connection(connection: wit::Connection) -> wasmtime::Result<wit::Connection> {
    validate_ids(std::slice::from_ref(&connection.account_id))?;
    if connection.state.len() + connection.metadata.len() > MAX_STATE_BYTES {
        return Err(LimitExceeded(Limit::Size).into());
    }
    Ok(connection)
}

pub(crate) fn convert_delivery(delivery: wit::Delivery) -> wasmtime::Result<Delivery> {
    validate_ids(&delivery.message_ids)?;
    Ok(Delivery { message_ids: delivery.message_ids, metadata: parse_json_object(&delivery.metadata)? })
}

pub(crate) fn convert_error(error: wit::Error) -> wasmtime::Result<ChannelError> {
    validate_ids(&error.delivered)?;
    let (kind, outcome) = match error.kind {
        wit::ErrorKind::Failed => (ErrorKind::Failed, Outcome::NotSent),
        wit::ErrorKind::Fatal => (ErrorKind::Fatal, Outcome::NotSent),
        wit::ErrorKind::Unsupported => (ErrorKind::Unsupported, Outcome::NotSent),
        wit::ErrorKind::OutcomeUnknown => (ErrorKind::Failed, Outcome::Unknown),
    };
    let message = Escaped::truncated(&error.message, MAX_ERROR_CHARS).to_string();
    let mut converted = ChannelError::new(kind, message).with_outcome(outcome);
    converted.retry_after = error.retry_after_ms.map(|millis| Duration::from_millis(millis).min(MAX_RETRY_AFTER));
    converted.delivered = error.delivered;
    Ok(converted)
}

pub(crate) fn convert_entries(entries: Vec<wit::Entry>) -> wasmtime::Result<Vec<Entry>> {
    let json_bytes = entries.iter().map(|entry| match entry {
        wit::Entry::Message(message) => {
            message.metadata.len()
                + message.attachments.iter().map(|attachment| attachment.metadata.len()).sum::<usize>()
        }
        _ => 0,
    });
    if json_bytes.sum::<usize>() > MAX_BATCH_JSON_BYTES {
        return Err(LimitExceeded(Limit::Size).into());
    }
    Ok(entries.into_iter().map(convert_entry).collect())
}

fn convert_entry(entry: wit::Entry) -> Entry {
    match entry {
        wit::Entry::Message(message) => convert_message(message),
        wit::Entry::Decision(wit::Decision { approval_id, conversation_id, sender_id, allow, .. }) => {
            Entry::Decision(Decision { approval_id, conversation_id, sender_id, allow })
        }
        wit::Entry::Reject(wit::Reject { id, reason, raw, metadata }) => {
            Entry::Reject(Reject { id, reason, raw, origin: serde_json::from_str(&metadata).ok() })
        }
    }
}

/// Quarantines a message with invalid metadata, so that it does not block later messages.
fn convert_message(message: wit::Message) -> Entry {
    let attachments = message.attachments.into_iter().map(|attachment| {
        let wit::Attachment { reference, media_type, filename, size, metadata } = attachment;
        Ok(Attachment { reference, media_type, filename, size, metadata: parse_json_object(&metadata)? })
    });
    let parsed = attachments
        .collect::<wasmtime::Result<_>>()
        .and_then(|attachments| Ok((attachments, parse_json_object(&message.metadata)?)));
    match parsed {
        Err(error) => Entry::Reject(Reject {
            id: message.id,
            reason: format!("metadata: {error}"),
            raw: message.text,
            origin: Some(RejectOrigin {
                conversation_id: message.conversation_id,
                thread_id: message.thread_id,
                sender_id: message.sender_id,
            }),
        }),
        Ok((attachments, metadata)) => Entry::Message(Message {
            id: message.id,
            conversation_id: message.conversation_id,
            conversation_type: message.conversation_type,
            thread_id: message.thread_id,
            reply_to: message.reply_to,
            sender_id: message.sender_id,
            sender_name: message.sender_name,
            sender_username: message.sender_username,
            sent_at: message.sent_at,
            event_type: message.event_type,
            text: message.text,
            attachments,
            command: message.command.map(|wit::Command { name, arguments }| Command { name, arguments }),
            metadata,
        }),
    }
}

impl From<Verdict> for wit::Verdict {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Accepted => Self::Accepted,
            Verdict::Duplicate => Self::Duplicate,
            Verdict::Denied => Self::Denied,
            Verdict::Quarantined => Self::Quarantined,
            Verdict::Stale => Self::Stale,
        }
    }
}

impl From<Format> for wit::Format {
    fn from(format: Format) -> Self {
        match format {
            Format::Plain => Self::Plain,
            Format::Markdown => Self::Markdown,
        }
    }
}

impl From<&Attachment> for wit::Attachment {
    fn from(attachment: &Attachment) -> Self {
        let Attachment { reference, media_type, filename, size, metadata } = attachment.clone();
        Self { reference, media_type, filename, size, metadata: serialize_json_object(&metadata) }
    }
}

impl From<&Activity> for wit::ActivityState {
    fn from(activity: &Activity) -> Self {
        let Activity { conversation_id, thread_id, session_id, active } = activity.clone();
        Self { conversation_id, thread_id, session_id, active, metadata: String::new() }
    }
}

impl From<&ExecutionEvent> for wit::ExecutionEvent {
    fn from(event: &ExecutionEvent) -> Self {
        let event = event.clone();
        Self {
            phase: match event.phase {
                Phase::RunStarted => wit::Phase::RunStarted,
                Phase::ToolRequested => wit::Phase::ToolRequested,
                Phase::ToolCompleted => wit::Phase::ToolCompleted,
                Phase::WaitingForApproval => wit::Phase::WaitingForApproval,
                Phase::Completed => wit::Phase::Completed,
                Phase::Failed => wit::Phase::Failed,
                Phase::Cancelled => wit::Phase::Cancelled,
            },
            conversation_id: event.conversation_id,
            thread_id: event.thread_id,
            session_id: event.session_id,
            run_id: event.run_id,
            activation_id: event.activation_id,
            message_id: event.message_id,
            call_id: event.call_id,
            tool_name: event.tool_name,
            tool_arguments: serialize_json_object(event.tool_arguments.as_json()),
            tool_failed: event.tool_failed,
            approval_id: event.approval_id,
            metadata: event.notice.map(|notice| serde_json::json!({"notice": notice}).to_string()).unwrap_or_default(),
        }
    }
}
