//! The documented keys of an inbound message's `metadata`. The host renders them in one format for every platform, so a
//! connector must not repeat them in `text`.

use std::ops::Not;

use serde::{Serialize, Serializer};

use crate::Connection;

/// The length limit of each string of a [`Quote`]. A longer one is truncated when it is serialized.
pub const MAX_QUOTE_BYTES: usize = 8 << 10;

/// The context of an inbound message.
///
/// ```
/// use chanbox_guest::{Message, MessageMetadata, Quote};
///
/// let quote = Quote::new("The disk is full.", "Monitor");
/// let metadata = MessageMetadata { quote, is_addressed: true, ..MessageMetadata::default() };
/// let message = Message { text: "Is this urgent?".into(), metadata: metadata.to_json(), ..Message::default() };
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MessageMetadata {
    /// The replied-to message or its quoted part, or else the thread's parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quote: Option<Quote>,
    /// Set if the text and the attachments are forwarded content: the original author's display name, or an empty
    /// string if it is hidden.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forwarded_from: Option<String>,
    /// The host merges a sender's consecutive messages that have the same value, such as an album's, into one input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_id: Option<String>,
    /// True if the text is so close to the platform's length limit that the client may have split it. The host appends
    /// the sender's next message.
    #[serde(skip_serializing_if = "Not::not")]
    pub may_continue: bool,
    /// True if the message is a new revision of an earlier one.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_edit: bool,
    /// True for a direct message, a mention of the bot or a reply to it.
    pub is_addressed: bool,
}

/// Text that a message refers to. The host marks it as written by someone other than the sender.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Quote {
    /// The quoted text.
    #[serde(serialize_with = "serialize_truncated")]
    pub text: String,
    /// The author's display name, or empty.
    #[serde(serialize_with = "serialize_truncated", skip_serializing_if = "String::is_empty")]
    pub author: String,
    /// The title of the quoted item, such as an issue's, or empty.
    #[serde(serialize_with = "serialize_truncated", skip_serializing_if = "String::is_empty")]
    pub title: String,
    /// True if the sender forwarded the text, and the message's `text` is the sender's comment on it.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_forward: bool,
}

impl MessageMetadata {
    /// Serializes the keys for [`Message::metadata`](crate::Message::metadata).
    pub fn to_json(&self) -> String {
        self.to_json_with(())
    }

    /// Like [`to_json`](Self::to_json), with the connector's own keys added.
    ///
    /// # Panics
    ///
    /// Panics unless `extra_keys` serializes as a JSON object or as null.
    pub fn to_json_with(&self, extra_keys: impl Serialize) -> String {
        #[derive(Serialize)]
        struct Merged<'a, T> {
            #[serde(flatten)]
            extra_keys: T,
            #[serde(flatten)]
            metadata: &'a MessageMetadata,
        }
        serde_json::to_string(&Merged { extra_keys, metadata: self }).expect("`extra_keys` must be a JSON object")
    }
}

impl Quote {
    /// Creates a quote, or returns `None` if `text` is blank.
    pub fn new(text: impl Into<String>, author: impl Into<String>) -> Option<Self> {
        let text = text.into();
        (!text.trim().is_empty()).then(|| Self { text, author: author.into(), ..Self::default() })
    }
}

impl Connection {
    /// Sets the deep link that `chanbox pair` prints, in which the host replaces `{code}`. The connector must convert
    /// the message that the link sends to the command `pair`.
    #[must_use]
    pub fn with_pairing_url(self, url: &str) -> Self {
        let mut metadata: serde_json::Map<_, _> = serde_json::from_str(&self.metadata).unwrap_or_default();
        metadata.insert("pairing_url".into(), url.into());
        Self { metadata: serde_json::Value::Object(metadata).to_string(), ..self }
    }
}

fn serialize_truncated<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    if text.len() <= MAX_QUOTE_BYTES {
        return serializer.serialize_str(text);
    }
    let end = text.floor_char_boundary(MAX_QUOTE_BYTES - '…'.len_utf8());
    serializer.collect_str(&format_args!("{}…", &text[..end]))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn unset_keys_are_omitted() {
        assert_eq!(MessageMetadata::default().to_json(), r#"{"is_addressed":false}"#);
        assert_eq!(Quote::new(" \n", "author"), None);
    }

    #[test]
    fn extra_keys_are_merged() {
        let metadata = MessageMetadata { forwarded_from: Some(String::new()), is_edit: true, ..Default::default() };
        assert_eq!(
            metadata.to_json_with(json!({ "url": "u" })),
            r#"{"url":"u","forwarded_from":"","is_edit":true,"is_addressed":false}"#
        );
    }

    #[test]
    fn long_quote_is_truncated_at_character_boundary() {
        let metadata = MessageMetadata { quote: Quote::new("é".repeat(MAX_QUOTE_BYTES), ""), ..Default::default() };
        let json: Value = serde_json::from_str(&metadata.to_json()).unwrap();
        assert_eq!(json["quote"], json!({ "text": "é".repeat(MAX_QUOTE_BYTES / 2 - 2) + "…" }));
    }
}
