//! The operator's input to a session.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use uuid::Uuid;

use super::error::AdminError;
use crate::util::MAX_INPUT_FILES;

/// A message from the operator, or the operator's script, to the agent.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Input {
    /// An idempotency key that the client chooses.
    #[serde(default = "Uuid::new_v4", deserialize_with = "deserialize_uuid")]
    #[schemars(with = "String", extend("format" = "uuid"))]
    pub id: Uuid,
    /// The text. It may be empty if there are attachments.
    pub text: String,
    /// The ids of the session's staged [`Upload`](crate::Upload)s, in the order that the agent is to receive them.
    #[serde(default)]
    pub attachments: Vec<String>,
}

impl Input {
    /// Creates a text input with a new id.
    pub fn text(text: impl Into<String>) -> Self {
        Self { id: Uuid::new_v4(), text: text.into(), attachments: Vec::new() }
    }

    pub(super) fn validate(&self) -> Result<(), AdminError> {
        let ids = &self.attachments;
        if self.text.trim().is_empty() && ids.is_empty() {
            return Err(AdminError::Invalid("`text` is empty".into()));
        }
        if ids.len() > MAX_INPUT_FILES || (1..ids.len()).any(|index| ids[..index].contains(&ids[index])) {
            return Err(AdminError::Invalid(format!("`attachments` takes up to {MAX_INPUT_FILES} different ids")));
        }
        Ok(())
    }
}

fn deserialize_uuid<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Uuid, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(|_| de::Error::custom("expected a UUID"))
}
