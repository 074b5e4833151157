//! Manifest constraints that the types cannot express.

use std::{ops::RangeInclusive, time::Duration};

use chanbox_core::{Capability, is_displayable};
use http::HeaderName;
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    Action, Credential, FORMAT, FrameRule, Manifest, Method, OriginSource, Rule, RuleKind, SignatureScheme, Template,
    Verification,
    drafts::{DRAFT_VARIABLE, validate_draft_rule, validate_draft_settings},
    error::{ConfigFieldError, CredentialError, ParseError, RuleError, ValidationError},
    get_properties,
    headers::is_reserved_header,
    origin::OriginPattern,
    template::is_identifier,
};

const MAX_RULES: usize = 128;
const MAX_ACTIONS: usize = 64;
const MAX_CONFIG_FIELDS: usize = 128;
const MAX_ACTION_EFFECTS: usize = 8;
const MAX_VERSION_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 2000;
const MIN_PART_SIZE: usize = 64;
const MIN_ACTIVITY_INTERVAL: Duration = Duration::from_secs(1);

/// The gate iterates over a rule's lists for each request, and cannot be preempted while it does.
const MAX_ALLOWLIST_ENTRIES: usize = 64;
/// The limit for a list in which each entry costs one scan of a body, frame or response.
const MAX_SCANNING_ENTRIES: usize = 8;

type ValidationResult = Result<(), ValidationError>;

/// Returns `error` from the enclosing function unless `condition` is true.
macro_rules! ensure {
    ($condition:expr, $error:expr) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($error.into());
        }
    };
}

/// Checks the constraints common to every format: a supported version, and no terminal control characters.
pub(super) fn validate_document(document: &Value) -> Result<(), ParseError> {
    match document["format"].as_u64() {
        Some(actual) if actual == u64::from(FORMAT) => validate_printable(document),
        Some(actual) => Err(ParseError::UnsupportedFormat { actual, supported: FORMAT }),
        None => Err(ParseError::MissingFormat { supported: FORMAT }),
    }
}

fn validate_printable(value: &Value) -> Result<(), ParseError> {
    let validate_text = |text: &str, allowed_controls: &str| {
        let is_printable =
            text.chars().all(|character| is_displayable(character) || allowed_controls.contains(character));
        if is_printable { Ok(()) } else { Err(ParseError::ControlCharacter(text.to_owned())) }
    };
    match value {
        Value::String(text) => validate_text(text, ""),
        Value::Array(items) => items.iter().try_for_each(validate_printable),
        Value::Object(table) => table.iter().try_for_each(|(key, value)| match value {
            Value::String(description) if key == "description" => validate_text(description, "\r\n"),
            _ => validate_text(key, "").and_then(|()| validate_printable(value)),
        }),
        _ => Ok(()),
    }
}

pub(super) fn validate_manifest(manifest: &Manifest) -> ValidationResult {
    validate_top_level(manifest)?;
    validate_config(manifest)?;
    validate_draft_settings(manifest)?;
    validate_table("actions", &manifest.actions, validate_action)?;
    validate_table("credentials", &manifest.credentials, |credential| validate_credential(manifest, credential))?;
    validate_table("rules", &manifest.rules, |rule| validate_rule(manifest, rule))?;
    let Some(verification) = &manifest.webhook else { return Ok(()) };
    validate_webhook(manifest, verification)
        .map_err(|error| ValidationError::InTable { table: "webhook".into(), error: error.into() })
}

fn validate_table<T>(
    table: &str,
    entries: &IndexMap<String, T>,
    validate_entry: impl Fn(&T) -> ValidationResult,
) -> ValidationResult {
    entries.iter().try_for_each(|(name, entry)| {
        validate_identifier(name)
            .and_then(|()| validate_entry(entry))
            .map_err(|error| ValidationError::InTable { table: format!("{table}.{name}"), error: error.into() })
    })
}

fn validate_identifier(name: &str) -> ValidationResult {
    ensure!(is_identifier(name), ValidationError::InvalidIdentifier(name.into()));
    Ok(())
}

fn validate_entry_count(key: &'static str, entry_count: usize, max: usize) -> ValidationResult {
    ensure!(entry_count <= max, ValidationError::TooManyEntries { key, max });
    Ok(())
}

fn validate_length(key: &'static str, text: &str, range: RangeInclusive<usize>) -> ValidationResult {
    ensure!(
        range.contains(&text.len()),
        ValidationError::InvalidLength { key, min: *range.start(), max: *range.end() }
    );
    Ok(())
}

fn validate_top_level(manifest: &Manifest) -> ValidationResult {
    validate_identifier(&manifest.name)?;
    validate_length("version", &manifest.version, 1..=MAX_VERSION_BYTES)?;
    validate_length("description", &manifest.description, 0..=MAX_DESCRIPTION_BYTES)?;
    validate_entry_count("rules", manifest.rules.len(), MAX_RULES)?;
    validate_entry_count("actions", manifest.actions.len(), MAX_ACTIONS)?;
    ensure!(
        manifest.parts.is_none_or(|parts| parts.size >= MIN_PART_SIZE),
        ValidationError::BelowMinimum { key: "parts.size", min: MIN_PART_SIZE.to_string() }
    );
    ensure!(
        manifest.activity_interval.is_none_or(|interval| interval >= MIN_ACTIVITY_INTERVAL),
        ValidationError::BelowMinimum { key: "activity_interval", min: format!("{MIN_ACTIVITY_INTERVAL:?}") }
    );
    if let Some(content) = &manifest.content {
        content.clone().validate().map_err(ValidationError::Content)?;
    }
    Ok(())
}

fn validate_config(manifest: &Manifest) -> ValidationResult {
    validate_entry_count("config.properties", manifest.config_fields().count(), MAX_CONFIG_FIELDS)?;
    for (name, schema) in manifest.config_fields() {
        validate_identifier(name)?;
        ensure!(!is_recipient_variable(name), ConfigFieldError::ReservedName(name.into()));
        if manifest.is_secret(name) {
            ensure!(schema["type"] == "string", ConfigFieldError::NonStringSecret(name.into()));
            // A default would let the connector's author choose the account that receives the operator's messages.
            ensure!(schema.get("default").is_none(), ConfigFieldError::SecretWithDefault(name.into()));
        }
    }
    Ok(())
}

fn validate_action(action: &Action) -> ValidationResult {
    ensure!(
        action.effects <= MAX_ACTION_EFFECTS,
        ValidationError::AboveMaximum { key: "effects", max: MAX_ACTION_EFFECTS }
    );
    validate_length("description", &action.description, 0..=MAX_DESCRIPTION_BYTES)?;
    for argument in action.destination.iter().chain(&action.thread) {
        let is_declared = get_properties(&action.parameters).any(|(name, _)| name == argument);
        ensure!(is_declared, ValidationError::UnknownParameter(argument.clone()));
    }
    Ok(())
}

fn validate_credential(manifest: &Manifest, credential: &Credential) -> ValidationResult {
    let fields = credential.config_fields();
    fields.iter().try_for_each(|name| validate_config_reference(manifest, name))?;
    ensure!(fields.iter().any(|name| manifest.is_secret(name)), CredentialError::NoSecret);
    if let Some(name) = credential.header_name() {
        validate_header_name(name)?;
        let is_allowed = name.eq_ignore_ascii_case("authorization") || !is_reserved_header(name);
        ensure!(is_allowed, ValidationError::ReservedHeader(name.into()));
    }
    match credential {
        Credential::Signature(scheme) => validate_signature_scheme(scheme),
        _ => Ok(()),
    }
}

fn validate_webhook(manifest: &Manifest, verification: &Verification) -> ValidationResult {
    ensure!(manifest.capabilities.contains(&Capability::Receive), CredentialError::MissingReceiveCapability);
    ensure!(manifest.is_secret(verification.secret()), CredentialError::NotASecret);
    validate_header_name(verification.header_name())?;
    match verification {
        Verification::Signature(scheme) => validate_signature_scheme(scheme),
        Verification::Token { .. } => Ok(()),
    }
}

fn validate_signature_scheme(scheme: &SignatureScheme) -> ValidationResult {
    let count_references =
        |expected: &str| scheme.signed.variables().filter(|name| name.eq_ignore_ascii_case(expected)).count();
    let signs_body = count_references("body") == 1 && scheme.signed.variables().any(|name| name == "body");
    ensure!(signs_body, CredentialError::UnsignedBody);
    let signs_timestamp = scheme.timestamp.iter().all(|timestamp| count_references(&timestamp.header) > 0);
    ensure!(signs_timestamp, CredentialError::UnsignedTimestamp);
    Ok(())
}

fn validate_rule(manifest: &Manifest, rule: &Rule) -> ValidationResult {
    validate_rule_entry_counts(rule)?;
    ensure!(!rule.exports.is_empty(), RuleError::NoExports);
    validate_draft_rule(manifest, rule)?;
    if rule.kind.is_single_attempt()
        && let Some(export) = rule.exports.iter().find(|export| !export.has_recipient())
    {
        return Err(RuleError::EffectWithoutRecipient(*export).into());
    }
    ensure!(rule.kind != RuleKind::Ack || rule.fields.is_some(), RuleError::AckWithoutFields);
    ensure!(rule.method != Method::Websocket || rule.kind == RuleKind::Read, RuleError::WebsocketKind);
    ensure!(rule.method == Method::Websocket || rule.frames.is_empty(), RuleError::FramesWithoutWebsocket);
    for name in &rule.credentials {
        ensure!(manifest.credentials.contains_key(name), RuleError::UnknownCredential(name.clone()));
    }
    for name in &rule.headers {
        validate_header_name(name)?;
        ensure!(!is_reserved_header(name), ValidationError::ReservedHeader(name.clone()));
    }
    if let Some(name) = &rule.issued {
        let has_issuer = manifest.rules.values().any(|issuer| issuer.issues.contains_key(name));
        ensure!(has_issuer, RuleError::UnknownIssuedName(name.clone()));
    }
    validate_origin(manifest, rule)?;
    rule.url.templates().try_for_each(|template| validate_template(manifest, template))?;
    rule.bind.values().try_for_each(|template| validate_binding(manifest, template))?;
    validate_table("frames", &rule.frames, |frame| validate_frame_rule(manifest, frame))
}

fn validate_rule_entry_counts(rule: &Rule) -> ValidationResult {
    validate_entry_count("query", rule.query.len(), MAX_ALLOWLIST_ENTRIES)?;
    validate_entry_count("headers", rule.headers.len(), MAX_ALLOWLIST_ENTRIES)?;
    validate_entry_count("fields", rule.fields.as_ref().map_or(0, Vec::len), MAX_ALLOWLIST_ENTRIES)?;
    validate_entry_count("credentials", rule.credentials.len(), MAX_SCANNING_ENTRIES)?;
    validate_entry_count("uploads", rule.uploads.len(), MAX_SCANNING_ENTRIES)?;
    validate_entry_count("bind", rule.bind.len(), MAX_SCANNING_ENTRIES)?;
    validate_entry_count("issues", rule.issues.len(), MAX_SCANNING_ENTRIES)?;
    validate_entry_count("frames", rule.frames.len(), MAX_SCANNING_ENTRIES)
}

fn validate_frame_rule(manifest: &Manifest, frame: &FrameRule) -> ValidationResult {
    validate_entry_count("fields", frame.fields.len(), MAX_ALLOWLIST_ENTRIES)?;
    validate_entry_count("bind", frame.bind.len(), MAX_SCANNING_ENTRIES)?;
    validate_entry_count("slots", frame.slots.len(), MAX_SCANNING_ENTRIES)?;
    frame.bind.values().try_for_each(|template| validate_binding(manifest, template))?;
    frame.slots.values().flat_map(Template::variables).try_for_each(|name| validate_config_reference(manifest, name))
}

fn validate_origin(manifest: &Manifest, rule: &Rule) -> ValidationResult {
    match &rule.url.origin {
        OriginSource::Config(field) => {
            validate_config_reference(manifest, field)?;
            ensure!(!manifest.is_secret(field), RuleError::SecretOrigin(field.clone()));
        }
        OriginSource::Fixed(OriginPattern::AnySecure) => {
            ensure!(rule.issued.is_some(), RuleError::AnyHostWithoutIssued);
            ensure!(rule.secrets(manifest).is_empty(), RuleError::AnyHostWithSecret);
        }
        OriginSource::Fixed(_) => {}
    }
    Ok(())
}

fn validate_binding(manifest: &Manifest, template: &Template) -> ValidationResult {
    let has_secret = template.variables().any(|name| manifest.is_secret(name));
    ensure!(!has_secret, RuleError::SecretInBinding(template.to_string()));
    validate_template(manifest, template)
}

fn validate_template(manifest: &Manifest, template: &Template) -> ValidationResult {
    template.variables().try_for_each(|name| match name.strip_prefix("destination.") {
        Some(variable) => {
            let is_declared = manifest.destination.iter().flat_map(Template::variables).any(|name| name == variable);
            ensure!(is_declared, RuleError::UnknownDestinationVariable(variable.into()));
            Ok(())
        }
        None if is_recipient_variable(name) || (name == DRAFT_VARIABLE && manifest.has_drafts()) => Ok(()),
        None => validate_config_reference(manifest, name),
    })
}

fn is_recipient_variable(name: &str) -> bool {
    matches!(name, "destination" | "thread") || name.starts_with("destination.")
}

fn validate_config_reference(manifest: &Manifest, name: &str) -> ValidationResult {
    ensure!(manifest.has_config_field(name), ConfigFieldError::Unknown(name.into()));
    Ok(())
}

fn validate_header_name(name: &str) -> ValidationResult {
    ensure!(HeaderName::from_bytes(name.as_bytes()).is_ok(), ValidationError::InvalidHeaderName(name.into()));
    Ok(())
}
