//! A channel's validated config, split into guest-visible values and host-only secrets.

use std::collections::BTreeMap;

use chanbox_core::{CredentialGuard, JsonObject, Schema, SchemaViolation, Secret};
use serde_json::Value;

use super::grant::Grant;
use crate::manifest::{DRAFT_VARIABLE, Manifest, Template, UnboundVariable};

const MIN_SECRET_BYTES: usize = CredentialGuard::MIN_SECRET_BYTES;

/// A shorter number would occur by chance in ids and timestamps, which masking would then corrupt.
const MIN_NUMERIC_SECRET_DIGITS: usize = 12;

/// The operator's config is invalid for the connector.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SettingsError {
    #[error("the connector has no config field `{name}`; its fields are: {}", known_fields.join(", "))]
    UnknownField { name: String, known_fields: Vec<String> },
    #[error(
        "the connector does not mark `{0}` as a secret, so it would receive the value; \
         if that is safe, write the value in the config itself"
    )]
    NotASecret(String),
    #[error("the secret `{0}` is empty or contains a line break or control character")]
    InvalidSecret(String),
    #[error("the secret `{0}` is shorter than {MIN_SECRET_BYTES} bytes, so it cannot be hidden from the connector")]
    ShortSecret(String),
    #[error(
        "the secret `{0}` is a number of fewer than {MIN_NUMERIC_SECRET_DIGITS} digits, \
         so masking it would corrupt the ids that contain those digits"
    )]
    NumericSecret(String),
    #[error("`{0}` contains the value of a secret, and the connector can read that field")]
    SecretInPlainField(String),
    #[error(
        "the value of the secret `{0}` occurs in the connector's file, so the connector knows it, \
         and masking it could corrupt the service's responses; use a random value"
    )]
    SecretInConnector(String),
    #[error(transparent)]
    Schema(SchemaViolation),
}

pub(crate) struct Settings {
    /// The config as JSON, with a placeholder for each secret.
    pub guest_json: String,
    /// Matches every secret, whatever its length.
    pub guard: CredentialGuard,
    fields: BTreeMap<String, ConfigField>,
}

struct ConfigField {
    /// The value, or the placeholder if the field is a secret.
    guest_value: String,
    secret: Option<Secret>,
    /// `false` for a default, which the connector's author chose.
    is_set_by_operator: bool,
}

/// Selects the value to which a secret field resolves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SecretMode {
    /// The placeholder that the guest holds.
    Placeholder,
    /// The real value, for the outbound request.
    Plaintext,
}

/// The chat that a call addresses.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recipient {
    pub destination: String,
    pub thread: String,
    /// The id of the message that the call's draft began; empty if there is none.
    pub draft_id: String,
}

impl Recipient {
    pub fn new(destination: impl Into<String>, thread: impl Into<String>) -> Self {
        Self { destination: destination.into(), thread: thread.into(), draft_id: String::new() }
    }
}

impl Settings {
    /// Every placeholder starts with `placeholder_prefix`, which lets the gate detect one outside its slot.
    pub fn new(
        manifest: &Manifest,
        schema: &Schema,
        grant: &Grant,
        placeholder_prefix: &str,
    ) -> Result<Self, SettingsError> {
        let mut config = grant.config.clone();
        for (name, secret) in &grant.secrets {
            if !manifest.has_config_field(name) {
                let known_fields = manifest.config_fields().map(|(field, _)| field.to_owned()).collect();
                return Err(SettingsError::UnknownField { name: name.clone(), known_fields });
            }
            if !manifest.is_secret(name) {
                return Err(SettingsError::NotASecret(name.clone()));
            }
            config.insert(name.clone(), secret.expose().into());
        }
        let operator_fields: Vec<String> = config.keys().cloned().collect();
        for (name, schema) in manifest.config_fields() {
            if let Some(default) = schema.get("default") {
                config.entry(name).or_insert_with(|| default.clone());
            }
        }
        normalize_origin_fields(&mut config, manifest);
        let mut config = Value::Object(config);
        schema.validate(&config).map_err(SettingsError::Schema)?;

        let mut fields = BTreeMap::new();
        for (name, value) in config.as_object_mut().into_iter().flatten() {
            let Some(mut guest_value) = scalar_to_string(value) else { continue };
            let mut secret = None;
            if manifest.is_secret(name) {
                validate_secret(name, &guest_value)?;
                secret = Some(Secret::new(guest_value));
                guest_value = format!("{placeholder_prefix}{:08x}", fastrand::u32(..));
                *value = guest_value.clone().into();
            }
            let is_set_by_operator = operator_fields.contains(name);
            fields.insert(name.clone(), ConfigField { guest_value, secret, is_set_by_operator });
        }
        let guard = CredentialGuard::unfiltered(fields.values().filter_map(|field| field.secret.as_ref()));
        let mut values = config.as_object().into_iter().flatten();
        if let Some((name, _)) = values.find(|(name, value)| !manifest.is_secret(name) && guard.contains_json(value)) {
            return Err(SettingsError::SecretInPlainField(name.clone()));
        }
        Ok(Self { guest_json: config.to_string(), guard, fields })
    }

    /// Rejects a secret that occurs in the connector's file, which contains every field name that the connector parses.
    pub fn reject_embedded_secrets(&self, connector_bytes: &[u8]) -> Result<(), SettingsError> {
        let is_embedded = |secret: &Secret| memchr::memmem::find(connector_bytes, secret.expose().as_bytes()).is_some();
        match self.fields.iter().find(|(_, field)| field.secret.as_ref().is_some_and(is_embedded)) {
            Some((name, _)) => Err(SettingsError::SecretInConnector(name.clone())),
            None => Ok(()),
        }
    }

    pub fn get_value(&self, name: &str, mode: SecretMode) -> Option<&str> {
        let field = self.fields.get(name)?;
        match &field.secret {
            Some(secret) if mode == SecretMode::Plaintext => Some(secret.expose()),
            _ => Some(&field.guest_value),
        }
    }

    pub fn is_set_by_operator(&self, name: &str) -> bool {
        self.fields.get(name).is_some_and(|field| field.is_set_by_operator)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.fields.values().filter_map(|field| field.secret.as_ref())
    }
}

/// Rejects a value that cannot be sent, or that cannot be masked without corrupting other data.
fn validate_secret(name: &str, value: &str) -> Result<(), SettingsError> {
    // A service may discard surrounding whitespace.
    let trimmed = value.trim();
    if value.is_empty() || value.chars().any(char::is_control) {
        Err(SettingsError::InvalidSecret(name.into()))
    } else if trimmed.len() < MIN_SECRET_BYTES {
        Err(SettingsError::ShortSecret(name.into()))
    } else if trimmed.len() < MIN_NUMERIC_SECRET_DIGITS && trimmed.bytes().all(|byte| byte.is_ascii_digit()) {
        Err(SettingsError::NumericSecret(name.into()))
    } else {
        Ok(())
    }
}

/// Removes trailing slashes from the origin fields in `config`, so that a connector that appends a path does not request
/// `//path`. A field that is the whole URL of a rule is unchanged, because there the slash is part of the endpoint.
fn normalize_origin_fields(config: &mut JsonObject, manifest: &Manifest) {
    for field in manifest.origin_fields() {
        let placeholder = format!("{{{field}}}");
        if let Some(Value::String(url)) = config.get_mut(field)
            && !url.contains('?')
            && !manifest.rules.values().any(|rule| rule.url.to_string() == placeholder)
        {
            url.truncate(url.trim_end_matches('/').len());
        }
    }
}

/// Formats a string, number or boolean as it appears in a URL or a form. Returns `None` for other types.
pub(crate) fn scalar_to_string(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The variables available to templates during one call.
#[derive(Clone, Copy)]
pub(crate) struct TemplateContext<'a> {
    pub manifest: &'a Manifest,
    pub settings: &'a Settings,
    pub recipient: &'a Recipient,
}

impl TemplateContext<'_> {
    pub fn render_template(self, template: &Template, mode: SecretMode) -> Result<String, UnboundVariable> {
        let destination = Some(self.recipient.destination.as_str()).filter(|destination| !destination.is_empty());
        template.render(|name| match name {
            "destination" => destination,
            "thread" => Some(self.recipient.thread.as_str()),
            DRAFT_VARIABLE if !self.recipient.draft_id.is_empty() => Some(self.recipient.draft_id.as_str()),
            _ => match name.strip_prefix("destination.") {
                Some(variable) => self.manifest.destination.as_ref()?.capture_variable(destination?, variable),
                None => self.settings.get_value(name, mode),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::tests::EXAMPLE;

    fn create_settings(grant: &Grant) -> Result<Settings, SettingsError> {
        let manifest: Manifest = EXAMPLE.parse().unwrap();
        Settings::new(&manifest, &manifest.compile_config_schema().unwrap(), grant, "placeholder-")
    }

    #[test]
    fn trailing_slash_is_removed_from_a_base_url_and_kept_in_an_endpoint() {
        for (field, url, expected) in [
            ("fallback", "https://chat.test//", "https://chat.test"),
            ("fallback", "https://chat.test/a/", "https://chat.test/a"),
            ("fallback", "https://chat.test/a?path=/", "https://chat.test/a?path=/"),
            ("server", "https://chat.test/hook/", "https://chat.test/hook/"),
        ] {
            let settings = create_settings(&Grant::default().with_config(field, url)).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&settings.guest_json).unwrap()[field], expected);
        }
    }
}
