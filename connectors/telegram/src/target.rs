//! The parameters that address an outbound message.

use chanbox_guest::{Error, Result};
use serde::Serialize;

/// Separates the chat id from the topic id in the destination of a channel's direct messages.
pub const TOPIC_SEPARATOR: char = ':';

#[derive(Clone, Copy, Serialize)]
pub struct MessageTarget<'a> {
    chat_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct_messages_topic_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_thread_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_parameters: Option<ReplyParameters>,
}

#[derive(Clone, Copy, Serialize)]
struct ReplyParameters {
    message_id: i64,
    /// Sends the reply even if its parent message was deleted.
    allow_sending_without_reply: bool,
}

/// The parameters of a send request: its target and its content.
#[derive(Serialize)]
pub struct SendParameters<'a, T> {
    #[serde(flatten)]
    target: MessageTarget<'a>,
    #[serde(flatten)]
    content: T,
}

impl<'a> MessageTarget<'a> {
    pub fn new(destination: &'a str, thread_id: &str) -> Result<Self> {
        let (chat_id, topic_id) = destination.split_once(TOPIC_SEPARATOR).unwrap_or((destination, ""));
        Ok(Self {
            chat_id,
            direct_messages_topic_id: parse_optional_id("destination", topic_id)?,
            message_thread_id: parse_optional_id("thread_id", thread_id)?,
            reply_parameters: None,
        })
    }

    /// Makes the message a reply to `reply_to`, unless that is empty.
    pub fn with_reply(self, reply_to: &str) -> Result<Self> {
        let reply_parameters = parse_optional_id("reply_to", reply_to)?
            .map(|message_id| ReplyParameters { message_id, allow_sending_without_reply: true });
        Ok(Self { reply_parameters, ..self })
    }

    pub fn with_content<T>(self, content: T) -> SendParameters<'a, T> {
        SendParameters { target: self, content }
    }
}

pub fn parse_id(name: &str, text: &str) -> Result<i64> {
    text.parse().map_err(|_| Error::failed(format!("`{name}` must be a numeric Telegram id, not {text:?}")))
}

fn parse_optional_id(name: &str, text: &str) -> Result<Option<i64>> {
    (!text.is_empty()).then(|| parse_id(name, text)).transpose()
}
