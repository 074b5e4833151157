//! `connector.toml`: a connector's metadata and requested permissions. `docs/manifest.md` is the reference.

mod credential;
mod drafts;
mod error;
pub(crate) mod headers;
pub(crate) mod origin;
pub(crate) mod parts;
pub(crate) mod permissions;
pub(crate) mod review;
mod rule;
mod schemas;
mod template;
mod url_pattern;
mod validate;

#[cfg(test)]
pub(crate) mod tests;

use std::{collections::BTreeSet, str::FromStr, time::Duration};

use chanbox_core::{ActionSpec, Capability, ContentCapabilities, Descriptor, JsonObject, Schema};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use self::error::ParseError;
pub use self::{
    credential::{Credential, Encoding, KeyFormat, SignatureScheme, Timestamp, Verification},
    drafts::DraftSettings,
    error::ManifestError,
    parts::{PartSize, Unit},
    rule::{Export, Field, FrameRule, IssuedFrom, Method, Pointer, PointerTooDeep, Rule, RuleKind},
    schemas::SenderIdFormat,
    template::{Template, TemplateError},
    url_pattern::{UrlPattern, UrlPatternError},
};
pub(crate) use self::{
    drafts::DRAFT_VARIABLE,
    template::{Token, UnboundVariable},
    url_pattern::{OriginSource, Segment},
};

/// The manifest format that this host reads.
pub const FORMAT: u32 = 1;

const MAX_BYTES: usize = 256 << 10;

/// A connector's manifest. Parsing validates it, so its text is safe to print and its references resolve.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    /// The manifest format's version.
    pub format: u32,
    /// The connector's name.
    pub name: String,
    /// The connector's own version.
    pub version: String,
    /// A short description for the operator and the model.
    pub description: String,
    /// The location of the source code; empty if unspecified.
    #[serde(default)]
    pub source: String,
    /// The declared capabilities.
    pub capabilities: BTreeSet<Capability>,
    /// A JSON Schema for the channel's config.
    #[serde(default)]
    pub config: JsonObject,
    /// The supported content types and sizes.
    pub content: Option<ContentCapabilities>,
    /// The maximum text length of one message.
    pub parts: Option<PartSize>,
    /// A pattern that splits a destination into named variables.
    pub destination: Option<Template>,
    /// The syntax of sender ids, against which the host checks `allow_from`.
    pub sender_id: Option<SenderIdFormat>,
    /// The interval at which the typing indicator must be refreshed.
    #[serde(default, with = "humantime_serde")]
    pub activity_interval: Option<Duration>,
    /// The limits of drafts.
    pub drafts: Option<DraftSettings>,
    /// Connector-specific operations, by name.
    #[serde(default)]
    pub actions: IndexMap<String, Action>,
    /// The credentials that rules reference, by name.
    #[serde(default)]
    pub credentials: IndexMap<String, Credential>,
    /// The egress rules, by name.
    #[serde(default)]
    pub rules: IndexMap<String, Rule>,
    /// The verification method, if the connector receives by webhook.
    pub webhook: Option<Verification>,
    /// With `webhook`, the host also runs `listen`, to recover the events that the service failed to deliver.
    #[serde(default)]
    pub recovers_missed_events: bool,
    /// The whole document, for comparison with another version. JSON text takes far less memory than a tree.
    #[serde(skip)]
    document_json: Box<str>,
}

/// An operation that `channel_action` can invoke.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Action {
    /// A description for the model.
    pub description: String,
    /// A JSON Schema for the arguments.
    pub parameters: JsonObject,
    /// The argument that supplies `{destination}`.
    pub destination: Option<String>,
    /// The argument that supplies `{thread}`.
    pub thread: Option<String>,
    /// The maximum number of effect requests in one call.
    #[serde(default = "default_effect_count")]
    pub effects: usize,
}

fn default_effect_count() -> usize {
    1
}

impl FromStr for Manifest {
    type Err = ManifestError;

    fn from_str(text: &str) -> Result<Self, ManifestError> {
        if text.len() > MAX_BYTES {
            return Err(ParseError::TooLarge { max_kib: MAX_BYTES >> 10 }.into());
        }
        let to_syntax_error = |error: toml::de::Error| {
            ParseError::at_offset(text, error.span().map_or(0, |span| span.start), error.message().to_owned())
        };
        // A newer format may have keys that this one lacks, so the version is checked first.
        let document: Value = toml::from_str(text).map_err(to_syntax_error)?;
        validate::validate_document(&document)?;
        let mut manifest: Self = toml::from_str(text).map_err(to_syntax_error)?;
        manifest.document_json = document.to_string().into();
        validate::validate_manifest(&manifest).map_err(ParseError::Invalid)?;
        schemas::validate_schemas(&manifest, text)?;
        Ok(manifest)
    }
}

impl Manifest {
    pub(crate) fn from_utf8(bytes: &[u8]) -> Result<Self, ManifestError> {
        str::from_utf8(bytes).map_err(ParseError::Encoding)?.parse()
    }

    pub(crate) fn compile_config_schema(&self) -> Result<Schema, ManifestError> {
        Ok(Schema::compile(&self.config).map_err(ParseError::Schema)?)
    }

    pub(crate) fn has_config_field(&self, name: &str) -> bool {
        self.config_fields().any(|(field, _)| field == name)
    }

    /// Returns the config's top-level fields and their schemas.
    pub fn config_fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        get_properties(&self.config).map(|(name, schema)| (name.as_str(), schema))
    }

    /// Returns the config fields whose values are withheld from the connector.
    pub fn secret_fields(&self) -> impl Iterator<Item = &str> {
        self.config_fields().filter(|(_, schema)| schema["writeOnly"] == true).map(|(name, _)| name)
    }

    /// Returns the fixed origins in the rules. These are the keys that `origins` can override.
    pub fn origins(&self) -> BTreeSet<&str> {
        let fixed = self.rules.values().filter(|rule| matches!(rule.url.origin, OriginSource::Fixed(_)));
        fixed.map(|rule| rule.url.origin_text()).collect()
    }

    /// Returns the config fields that supply a rule's base URL.
    pub fn origin_fields(&self) -> BTreeSet<&str> {
        let fields = self.rules.values().filter_map(|rule| match &rule.url.origin {
            OriginSource::Config(field) => Some(field.as_str()),
            OriginSource::Fixed(_) => None,
        });
        fields.collect()
    }

    /// Returns the exports that the capabilities, actions and webhook require.
    pub fn claimed_exports(&self) -> BTreeSet<Export> {
        let claimed = self.capabilities.iter().filter_map(|capability| match capability {
            Capability::Receive if self.webhook.is_some() => Some(Export::Webhook),
            Capability::Receive => Some(Export::Listen),
            Capability::SendText | Capability::SendFiles => Some(Export::Send),
            Capability::FetchAttachment => Some(Export::FetchAttachment),
            Capability::Drafts => Some(Export::UpdateDraft),
            Capability::Typing => Some(Export::Activity),
            Capability::Notices | Capability::Approvals => Some(Export::OnEvent),
            _ => None,
        });
        let claimed = claimed.chain(self.recovers_missed_events.then_some(Export::Listen));
        let deletes_drafts = self.has_drafts() && self.rules.values().any(|rule| rule.draft_id.is_some());
        let claimed = claimed.chain(deletes_drafts.then_some(Export::DeleteDraft));
        claimed.chain((!self.actions.is_empty()).then_some(Export::Action)).collect()
    }

    /// Returns `true` if `field` is one of the [`secret_fields`](Self::secret_fields).
    pub fn is_secret(&self, field: &str) -> bool {
        self.secret_fields().any(|secret| secret == field)
    }

    pub(crate) fn effect_rules(&self, export: Export) -> impl Iterator<Item = &Rule> {
        self.rules.values().filter(move |rule| rule.kind == RuleKind::Effect && rule.exports.contains(&export))
    }

    /// Returns the descriptor of a channel that uses this manifest.
    pub fn descriptor(&self) -> Descriptor {
        // One unbound rule would let any action reach any chat, regardless of its arguments.
        let is_bound = self.effect_rules(Export::Action).all(Rule::binds_destination);
        let actions = self.actions.iter().map(|(name, action)| ActionSpec {
            name: name.clone(),
            description: action.description.clone(),
            parameters: action.parameters.clone(),
            destination_argument: if is_bound { action.destination.clone() } else { None },
        });
        Descriptor {
            description: self.description.clone(),
            capabilities: self.capabilities.clone(),
            content: self.content.clone(),
            actions: actions.collect(),
            receives_webhooks: self.webhook.is_some(),
            recovers_missed_events: self.recovers_missed_events,
            activity_interval: self.activity_interval,
            draft_limits: self.drafts.unwrap_or_default().to_limits(),
        }
    }
}

fn get_properties(schema: &JsonObject) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}
