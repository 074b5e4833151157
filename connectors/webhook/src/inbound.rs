//! Converts webhook requests to inbox entries.

use chanbox_guest::{Entry, Error, Message, MessageMetadata, Result, WebhookRequest};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{MESSAGE_EVENT_TYPE, NOTICE_EVENT_TYPE, REPLY_EVENT_TYPE};

/// The default sender id and conversation id.
const DEFAULT_ID: &str = "webhook";

/// The host admits no longer text, and a much longer one would exceed the size limit of a call's result instead of
/// being quarantined.
const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Default, Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ChatMessage {
    text: String,
    conversation_id: Option<Id>,
    thread_id: Option<Id>,
    sender_id: Option<Id>,
    sender_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "an id must be a string or an integer")]
enum Id {
    Text(String),
    Number(i64),
}

/// Returns `None` for the channel's own reply or notice, echoed by a relay.
pub fn parse_request(request: &WebhookRequest) -> Option<Entry> {
    let id = request.header("webhook-id").unwrap_or_default();
    match parse_message(id, request) {
        Ok(message) => message.map(Entry::Message),
        Err(reason) => Some(request.reject(id, reason)),
    }
}

fn parse_message(id: &str, request: &WebhookRequest) -> Result<Option<Message>> {
    // Dots delimit the signed fields. With a dot in the id, a captured request could be split differently and replayed
    // as another message.
    if id.contains('.') {
        return Err(Error::failed("`webhook-id` must not contain a dot"));
    }
    if request.body.len() > MAX_BODY_BYTES {
        return Err(Error::failed(format!("the body is longer than {MAX_BODY_BYTES} bytes")));
    }
    let body = str::from_utf8(&request.body)?;
    // The specification only recommends an envelope, so any other text is also an event.
    let Envelope { kind, data } = serde_json::from_str(body).unwrap_or_default();
    let event = Message {
        id: id.to_owned(),
        reply_to: id.to_owned(),
        conversation_id: DEFAULT_ID.to_owned(),
        sender_id: DEFAULT_ID.to_owned(),
        sent_at: request.header("webhook-timestamp").and_then(|timestamp| timestamp.parse().ok()),
        metadata: MessageMetadata { is_addressed: kind == MESSAGE_EVENT_TYPE, ..MessageMetadata::default() }.to_json(),
        ..Message::default()
    };
    Ok(match &*kind {
        REPLY_EVENT_TYPE | NOTICE_EVENT_TYPE => None,
        MESSAGE_EVENT_TYPE => {
            Some(serde_json::from_str::<ChatMessage>(data.map_or("{}", RawValue::get))?.merge_into(event))
        }
        _ => Some(Message { event_type: kind, text: body.to_owned(), ..event }),
    })
}

impl ChatMessage {
    fn merge_into(self, event: Message) -> Message {
        Message {
            text: self.text,
            conversation_id: self.conversation_id.map_or(event.conversation_id, String::from),
            thread_id: self.thread_id.map(String::from).unwrap_or_default(),
            sender_id: self.sender_id.map_or(event.sender_id, String::from),
            sender_name: self.sender_name.unwrap_or_default(),
            ..event
        }
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        match id {
            Id::Text(text) => text,
            Id::Number(number) => number.to_string(),
        }
    }
}
