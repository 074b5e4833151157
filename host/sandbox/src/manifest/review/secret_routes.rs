//! The origins and request fields to which a manifest's rules send each secret.

use std::collections::BTreeSet;

use url::Host;

use crate::manifest::{
    Credential, Manifest, OriginSource, Rule, Segment,
    origin::{OriginPattern, RequestUrl},
};

/// One position in outbound requests at which the gate injects a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SecretRoute<'a> {
    /// The config field.
    pub secret: &'a str,
    /// See [`format_host`].
    pub host: String,
    /// The part of the request, such as `header authorization`. A service may display one part and not another.
    pub slot: String,
    /// See [`get_site`].
    pub site: String,
    /// True if `host` is a wildcard that can match hosts of several owners.
    pub is_open_wildcard: bool,
}

pub(super) fn list_secret_routes(manifest: &Manifest) -> BTreeSet<SecretRoute<'_>> {
    let routes = manifest.rules.values().flat_map(|rule| {
        let slots = list_slots(manifest, rule).into_iter().filter(|(field, _)| manifest.is_secret(field));
        slots.map(move |(secret, slot)| SecretRoute {
            secret,
            host: format_host(manifest, rule),
            slot,
            site: get_site(rule),
            is_open_wildcard: is_open_wildcard(rule),
        })
    });
    routes.collect()
}

/// Returns each template variable that `rule` renders into a request, with a description of its position.
fn list_slots<'a>(manifest: &'a Manifest, rule: &'a Rule) -> Vec<(&'a str, String)> {
    let mut slots = Vec::new();
    let mut path = String::new();
    for segment in &rule.url.segments {
        match segment {
            Segment::Wildcard => path.push_str("/*"),
            Segment::Template(template) => {
                path.push_str(&format!("/{template}"));
                slots.extend(template.variables().map(|field| (field, format!("path {path}"))));
            }
        }
    }
    for credential in rule.credentials.iter().map(|name| &manifest.credentials[name]) {
        let slot = match credential {
            Credential::Header { name, .. } => format!("header {}", name.to_ascii_lowercase()),
            Credential::Basic { .. } => "header authorization".to_owned(),
            Credential::Query { name, .. } => format!("query parameter {name}"),
            Credential::Signature(_) => "signatures only".to_owned(),
        };
        slots.extend(credential.config_fields().into_iter().map(|field| (field, slot.clone())));
    }
    for (pointer, template) in rule.frames.values().flat_map(|frame| &frame.slots) {
        slots.extend(template.variables().map(|field| (field, format!("frame field {pointer}"))));
    }
    slots
}

/// Returns the rule's canonical host and port, or `{FIELD}` for a config field, followed by `=HOST` if it has a default.
fn format_host(manifest: &Manifest, rule: &Rule) -> String {
    match &rule.url.origin {
        OriginSource::Fixed(pattern) => pattern.to_string().trim_start_matches("https://").to_owned(),
        OriginSource::Config(field) => {
            let default = manifest.config["properties"][field]["default"].as_str();
            match default.and_then(|url| url.parse::<RequestUrl>().ok()) {
                Some(url) => format!("{{{field}}}={}", url.origin.authority()),
                None => format!("{{{field}}}"),
            }
        }
    }
}

/// Returns the registrable domain of the rule's host. A config field is a site of its own, since it can hold any URL.
pub(super) fn get_site(rule: &Rule) -> String {
    match &rule.url.origin {
        OriginSource::Config(field) => format!("{{{field}}}"),
        OriginSource::Fixed(OriginPattern::AnySecure) => "*".to_owned(),
        OriginSource::Fixed(OriginPattern::Exact(origin) | OriginPattern::SubdomainsOf(origin)) => {
            get_registrable_domain(&origin.host).map_or_else(|| origin.host.to_string(), str::to_owned)
        }
    }
}

/// Returns `None` for an IP address and for a public suffix, such as `co.uk` or `github.io`.
fn get_registrable_domain(host: &Host) -> Option<&str> {
    match host {
        Host::Domain(name) => psl::domain_str(name.trim_end_matches('.')),
        Host::Ipv4(_) | Host::Ipv6(_) => None,
    }
}

/// A service may delegate subdomains to its customers, so a wildcard is one site only if the service issues the URL.
fn is_open_wildcard(rule: &Rule) -> bool {
    let OriginSource::Fixed(OriginPattern::SubdomainsOf(parent)) = &rule.url.origin else { return false };
    rule.issued.is_none() || get_registrable_domain(&parent.host).is_none()
}
