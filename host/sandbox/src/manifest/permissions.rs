//! A readable description of the permissions that a manifest requests, for the operator who grants them.
//!
//! Each manifest type is destructured exhaustively: a new field does not compile until it is described.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
};

use chanbox_core::Escaped;
use serde::Serialize;
use serde_json::json;

use super::{
    Action, Credential, DraftSettings, Export, FrameRule, IssuedFrom, KeyFormat, Manifest, OriginSource, Rule,
    RuleKind, Segment, SignatureScheme, Timestamp, Verification, origin::OriginPattern, review::list_rule_flags,
};

/// All permissions that a connector requests. Manifests that grant different access have different permissions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Permissions(Vec<Permission>);

/// One requested permission. All of its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Permission {
    /// The heading under which the permission is listed.
    pub group: &'static str,
    /// The name of the manifest entry.
    pub name: String,
    /// A one-line description.
    pub summary: String,
    /// The parameters and restrictions.
    pub details: Vec<String>,
    /// The risks that the operator should review.
    pub warnings: Vec<String>,
}

impl Permissions {
    /// Describes the permissions that `manifest` requests.
    pub fn from_manifest(manifest: &Manifest) -> Self {
        let Manifest {
            // Metadata grants nothing.
            format: _,
            name: _,
            version: _,
            description: _,
            source: _,
            sender_id: _,
            document_json: _,
            // Described by `describe_config`, and with each rule that uses a credential.
            config: _,
            credentials: _,
            capabilities,
            content,
            parts,
            destination,
            activity_interval,
            drafts,
            actions,
            rules,
            webhook,
            recovers_missed_events,
        } = manifest;
        let capability_names = capabilities.iter().map(|capability| fmt::from_fn(move |f| capability.serialize(f)));
        let declarations = [
            ("capabilities", format_list("declared", capability_names)),
            ("content", content.as_ref().map(|content| json!(content).to_string())),
            ("parts", parts.map(|size| format!("long text is split into messages of {size}"))),
            ("destination", destination.as_ref().map(|pattern| format!("parsed as {}", quote_value(pattern)))),
            ("activity_interval", activity_interval.map(|interval| format!("`activity` repeats every {interval:?}"))),
            ("drafts", drafts.map(describe_drafts)),
            ("recovers_missed_events", recovers_missed_events.then(|| "`listen` runs beside the webhook".to_owned())),
        ];
        let mut rules: Vec<_> = rules.iter().collect();
        rules.sort_by_key(|(_, rule)| rule.kind);

        let mut permissions = describe_config(manifest);
        for (name, summary) in declarations {
            permissions.extend(summary.map(|summary| Permission::new("Capabilities", name, &summary, [])));
        }
        permissions.extend(webhook.iter().map(describe_webhook));
        permissions.extend(actions.iter().map(|(name, action)| describe_action(name, action)));
        permissions.extend(rules.into_iter().map(|(name, rule)| describe_rule(manifest, name, rule)));
        Self(permissions)
    }

    /// Iterates over the permissions, ordered by group.
    pub fn iter(&self) -> impl Iterator<Item = &Permission> {
        self.0.iter()
    }
}

impl Permission {
    fn new(group: &'static str, name: &str, summary: &str, details: impl IntoIterator<Item = Option<String>>) -> Self {
        Self {
            group,
            name: name.into(),
            summary: Escaped::new(summary).to_string(),
            details: details.into_iter().flatten().map(|detail| Escaped::new(&detail).to_string()).collect(),
            warnings: Vec::new(),
        }
    }
}

fn describe_config(manifest: &Manifest) -> Vec<Permission> {
    let mut origins_by_secret = BTreeMap::<_, BTreeSet<_>>::new();
    for rule in manifest.rules.values() {
        for secret in rule.secrets(manifest) {
            origins_by_secret.entry(secret).or_default().insert(rule.url.origin_text());
        }
    }
    let permissions = manifest.config_fields().map(|(name, schema)| {
        let summary = if manifest.is_secret(name) {
            "a secret; the connector receives only a placeholder"
        } else if manifest.origin_fields().contains(name) {
            "a base URL for requests"
        } else {
            "visible to the connector"
        };
        let origins = origins_by_secret.remove(name).unwrap_or_default();
        // A template can put a default in a path or a bound field, so the default is part of the grant.
        let details = [format_list("default", schema.get("default")), format_list("sent by the host to", origins)];
        Permission::new("Config", name, summary, details)
    });
    permissions.collect()
}

fn describe_drafts(settings: DraftSettings) -> String {
    let DraftSettings { interval: _, max_per_minute: _, size } = settings;
    let limits = settings.to_limits();
    let size = size.map(|size| format!(", with a length of up to {size}")).unwrap_or_default();
    format!(
        "a draft is updated every {:?}, and all drafts {} times a minute{size}",
        limits.interval, limits.max_per_minute
    )
}

fn describe_webhook(verification: &Verification) -> Permission {
    let method = match verification {
        Verification::Signature(scheme) => describe_signature_scheme(scheme),
        Verification::Token { secret, header } => format!("the secret `{secret}` in header {header}"),
    };
    Permission::new("Webhooks", "deliveries", &format!("verified by {method}"), [])
}

fn describe_signature_scheme(scheme: &SignatureScheme) -> String {
    let SignatureScheme { secret, key, signed, header, prefix, encoding, timestamp } = scheme;
    let mut parameters = vec![format!("secret `{secret}`"), format!("{encoding:?} encoding")];
    if !prefix.is_empty() {
        parameters.push(format!("prefix {prefix:?}"));
    }
    if let Some(KeyFormat { encoding, prefix }) = key {
        parameters.push(format!("{encoding:?} key with prefix {prefix:?}"));
    }
    if let Some(Timestamp { header, tolerance }) = timestamp {
        parameters.push(format!("timestamp in {header} within {tolerance:?}"));
    }
    format!("a signature of {} in header {header} ({})", quote_value(signed), parameters.join("; "))
}

fn describe_action(name: &str, action: &Action) -> Permission {
    // The description and the parameter schema inform the model, and do not affect what the gate allows.
    let Action { description: _, parameters: _, destination, thread, effects } = action;
    let summary = match destination {
        Some(argument) => format!("up to {effects} effect(s) on the chat in argument {}", quote_value(argument)),
        None => format!("up to {effects} effect(s), with no destination argument"),
    };
    let details = [format_list("thread argument", thread.iter().map(quote_value))];
    Permission::new("Actions for the model", name, &summary, details)
}

fn describe_credential(credential: &Credential) -> String {
    match credential {
        Credential::Header { name, value } => format!("header {}", format_binding((name, value))),
        Credential::Query { name, value } => format!("query parameter {}", format_binding((name, value))),
        Credential::Basic { username, password } => {
            format!("Basic authentication as {} with password {}", quote_value(username), quote_value(password))
        }
        Credential::Signature(scheme) => describe_signature_scheme(scheme),
    }
}

fn describe_rule(manifest: &Manifest, name: &str, rule: &Rule) -> Permission {
    let Rule {
        kind,
        method,
        url,
        exports,
        credentials,
        query,
        headers,
        fields,
        uploads,
        bind,
        success,
        draft_id,
        issues,
        issued,
        frames,
    } = rule;
    let group = match kind {
        RuleKind::Draft => "Drafts (visible to users)",
        RuleKind::Effect => "Effects (visible to users)",
        RuleKind::Prepare => "Uploads (not yet visible to users)",
        RuleKind::Ack => "Acknowledgements",
        RuleKind::Read => "Reads",
    };
    let base_url_field = match &url.origin {
        OriginSource::Config(field) => manifest.config_fields().find(|(name, _)| name == field),
        OriginSource::Fixed(_) => None,
    };
    let default_base_url = base_url_field.and_then(|(_, schema)| schema.get("default"));
    let issues = issues.iter().map(|(name, source)| match source {
        IssuedFrom::Location => format!("{} from the Location header", quote_value(name)),
        IssuedFrom::Field(pointer) => format!("{} from field {}", quote_value(name), quote_value(pointer)),
    });
    let details = [
        format_list("exports", exports),
        format_list("default base URL", default_base_url),
        format_list("credentials", credentials.iter().map(|name| describe_credential(&manifest.credentials[name]))),
        format_list("bound fields", bind.iter().map(format_binding)),
        fields.as_deref().map(format_allowed_fields),
        format_list("file-only fields", uploads.iter().map(quote_value)),
        format_list("query parameters", query.iter().map(quote_value)),
        format_list("headers", headers.iter().map(quote_value)),
        format_list("success field", success.iter().map(quote_value)),
        format_list("begins a message whose id is in field", draft_id.iter().map(quote_value)),
        format_list("restricted to URLs issued as", issued.iter().map(quote_value)),
        format_list("issues URLs", issues),
    ];
    let frames = frames.iter().map(|(name, frame)| Some(describe_frame(name, frame)));
    Permission {
        warnings: collect_warnings(manifest, name, rule, default_base_url.is_some()),
        ..Permission::new(group, name, &format!("{method} {url}"), details.into_iter().chain(frames))
    }
}

fn describe_frame(name: &str, frame: &FrameRule) -> String {
    let FrameRule { fields, bind, slots } = frame;
    let clauses = [
        Some(format_allowed_fields(fields)),
        format_list("bound fields", bind.iter().map(format_binding)),
        format_list("secret slots", slots.iter().map(format_binding)),
    ];
    format!("frame `{name}` ({})", clauses.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

fn collect_warnings(manifest: &Manifest, name: &str, rule: &Rule, has_default_base_url: bool) -> Vec<String> {
    let url = &rule.url;
    let has_operator_origin = matches!(url.origin, OriginSource::Config(_)) && !has_default_base_url;
    let is_issued = rule.issued.is_some();
    let has_secret = !rule.secrets(manifest).is_empty();
    let ends_in_wildcard = url.is_open_ended || url.segments.last() == Some(&Segment::Wildcard);
    let allows_unbound_body = rule.fields.is_none() && rule.method.allows_body() && !rule.binds_destination();
    let has_broad_path = (url.is_open_ended && url.segments.len() < 2) || (ends_in_wildcard && allows_unbound_body);
    let can_read_messages = rule.exports.iter().any(|export| !matches!(export, Export::Open | Export::Close));
    let checks = [
        (
            url.origin == OriginSource::Fixed(OriginPattern::AnySecure),
            "broad: the rule matches any public host in a service-issued URL",
        ),
        (
            matches!(url.origin, OriginSource::Fixed(OriginPattern::SubdomainsOf(_))) && !is_issued,
            "broad: the rule matches any subdomain",
        ),
        (has_broad_path && !is_issued, "broad: the wildcard path matches many of the service's operations"),
        (
            !has_secret && !is_issued && !has_operator_origin && can_read_messages,
            "the request carries no configured secret, so it may reach an account that is not yours",
        ),
    ];
    let warnings = checks.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned());
    list_rule_flags(manifest, name, rule).into_iter().map(|flag| flag.reason).chain(warnings).collect()
}

/// Quotes `value` if it could be mistaken for several values. Every separator in a description contains a space.
fn quote_value(value: impl Display) -> String {
    let text = value.to_string();
    let is_ambiguous =
        text.is_empty() || text.contains(|character: char| character.is_whitespace() || character == '"');
    if is_ambiguous { format!("{text:?}") } else { text }
}

fn format_binding((field, value): (impl Display, impl Display)) -> String {
    format!("{} = {}", quote_value(field), quote_value(value))
}

fn format_allowed_fields(fields: &[impl Display]) -> String {
    format_list("allowed fields", fields.iter().map(quote_value)).unwrap_or_else(|| "no fields allowed".into())
}

/// Returns `label: item, item`, or `None` if `items` is empty.
fn format_list(label: &str, items: impl IntoIterator<Item: Display>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| format!("{label}: {}", items.join(", ")))
}

impl Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.summary)?;
        self.details.iter().try_for_each(|detail| write!(f, "\n      {detail}"))?;
        self.warnings.iter().try_for_each(|warning| write!(f, "\n      WARNING, {warning}"))
    }
}

impl Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for group in self.0.chunk_by(|previous, next| previous.group == next.group) {
            writeln!(f, "{}", group[0].group)?;
            group.iter().try_for_each(|permission| writeln!(f, "  {permission}"))?;
        }
        match self.iter().map(|permission| permission.warnings.len()).sum::<usize>() {
            0 => writeln!(f, "No other request can leave the sandbox."),
            warning_count => writeln!(f, "{warning_count} warning(s) above. No other request can leave the sandbox."),
        }
    }
}
