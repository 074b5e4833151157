use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::JsonObject;

/// A message to send.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outbound {
    /// The conversation.
    pub destination: String,
    /// The thread within it.
    pub thread_id: String,
    /// The platform's id of the message that this answers.
    pub reply_to: String,
    /// May be empty if there are files.
    pub text: String,
    /// The markup of `text`.
    pub format: Format,
    /// Files to upload.
    pub files: Vec<File>,
    /// Platform-specific data.
    pub metadata: JsonObject,
}

impl Outbound {
    /// Creates a plain-text message for a conversation.
    pub fn text(destination: impl Into<String>, text: impl Into<String>) -> Self {
        Self { destination: destination.into(), text: text.into(), ..Self::default() }
    }
}

/// The markup of a message's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Text that is delivered verbatim.
    #[default]
    Plain,
    /// CommonMark, shown in the platform's own formatting.
    Markdown,
}

/// A file's bytes, held by the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct File {
    /// Its name, which is not a path.
    pub filename: String,
    /// Its media type.
    pub media_type: String,
    /// Its content.
    #[serde(default, with = "base64_bytes", skip_serializing_if = "Bytes::is_empty")]
    #[schemars(with = "String")]
    pub bytes: Bytes,
}

/// The service's confirmation of a send.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// One id for each message that it became.
    pub message_ids: Vec<String>,
    /// Platform-specific data.
    #[serde(default, skip_serializing_if = "JsonObject::is_empty")]
    pub metadata: JsonObject,
}

mod base64_bytes {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use bytes::Bytes;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Bytes::from).map_err(D::Error::custom)
    }
}
