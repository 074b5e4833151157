use std::collections::BTreeMap;

use chanbox_core::{JsonObject, Secret};
use serde_json::Value;

use crate::component::Limits;

/// The config, secrets, origin overrides and limits that the operator gives one channel.
#[derive(Clone, Default)]
pub struct Grant {
    /// The connector's config. A `writeOnly` field set here is also withheld from the connector.
    pub config: JsonObject,
    /// Config fields withheld from the connector. The manifest must mark each one `writeOnly`.
    pub secrets: BTreeMap<String, Secret>,
    /// Base URLs that override the manifest's origins. These may use private addresses and plain HTTP.
    pub origins: BTreeMap<String, String>,
    /// The resource limits.
    pub limits: Limits,
}

impl Grant {
    /// Sets a config field.
    #[must_use]
    pub fn with_config(mut self, field: impl Into<String>, value: impl Into<Value>) -> Self {
        self.config.insert(field.into(), value.into());
        self
    }

    /// Sets a secret config field. The caller may load `value` from any source.
    #[must_use]
    pub fn with_secret(mut self, field: impl Into<String>, value: impl Into<String>) -> Self {
        self.secrets.insert(field.into(), Secret::new(value));
        self
    }

    /// Overrides `origin`, one of the manifest's origins, with the base URL `server`.
    #[must_use]
    pub fn with_origin(mut self, origin: impl Into<String>, server: impl Into<String>) -> Self {
        self.origins.insert(origin.into(), server.into());
        self
    }
}
