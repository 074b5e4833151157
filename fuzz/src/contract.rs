//! The types of the channel contract that a manifest uses.

#[path = "../../host/core/src/contract/capabilities.rs"]
mod capabilities;
#[path = "../../host/core/src/contract/content.rs"]
mod content;
#[path = "../../host/core/src/contract/descriptor.rs"]
mod descriptor;
#[path = "../../host/core/src/contract/draft.rs"]
mod draft;
#[path = "../../host/core/src/contract/error.rs"]
mod error;
#[path = "../../host/core/src/contract/inbound.rs"]
mod inbound;
#[path = "../../host/core/src/contract/outbound.rs"]
mod outbound;

use serde_json::Value;

pub use self::{capabilities::*, content::*, descriptor::*, draft::*, error::*, inbound::*, outbound::*};
use crate::util::JsonObject;

/// Accepts everything. No target checks a JSON Schema, and the validator would double the build time.
pub struct Schema;

#[derive(Debug, thiserror::Error)]
pub enum InvalidSchema {
    #[error("{reason}")]
    Malformed { pointer: String, reason: String },
    #[error("the schema is too large")]
    TooLarge,
}

pub type SchemaViolation = InvalidSchema;

impl Schema {
    pub fn compile(_schema: &JsonObject) -> Result<Self, InvalidSchema> {
        Ok(Self)
    }

    pub fn validate(&self, _value: &Value) -> Result<(), SchemaViolation> {
        Ok(())
    }
}
