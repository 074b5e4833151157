//! A few lines that state where each secret can go and what can reach people.

use std::{collections::BTreeMap, fmt};

use chanbox_core::Escaped;
use serde::Serialize;

use super::{flags::is_bound, secret_routes::list_secret_routes};
use crate::manifest::{Field, Manifest, Rule};

/// The summary of a grant. All of its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GrantSummary {
    /// One line for each secret, with the hosts and request fields that receive it.
    pub secrets: Vec<String>,
    /// One line for each class of rule that can carry the connector's data to a service.
    pub effects: Vec<String>,
}

impl GrantSummary {
    /// Summarizes the grant that `manifest` requests.
    pub fn from_manifest(manifest: &Manifest) -> Self {
        let escape_lines = |lines: Vec<String>| lines.iter().map(|line| Escaped::new(line).to_string()).collect();
        Self { secrets: escape_lines(summarize_secrets(manifest)), effects: escape_lines(summarize_effects(manifest)) }
    }
}

fn summarize_secrets(manifest: &Manifest) -> Vec<String> {
    let routes = list_secret_routes(manifest);
    let lines = manifest.secret_fields().map(|secret| {
        let mut slots_by_host = BTreeMap::<_, Vec<_>>::new();
        for route in routes.iter().filter(|route| route.secret == secret) {
            slots_by_host.entry(&route.host).or_default().push(route.slot.as_str());
        }
        let hosts: Vec<_> =
            slots_by_host.iter().map(|(host, slots)| format!("{host} ({})", slots.join(", "))).collect();
        format!("{secret}: {}", if hosts.is_empty() { "never leaves the host".into() } else { hosts.join("; ") })
    });
    lines.collect()
}

fn summarize_effects(manifest: &Manifest) -> Vec<String> {
    let format_rules = |label: &str, is_listed: &dyn Fn(&Rule) -> bool| {
        let names: Vec<_> =
            manifest.rules.iter().filter(|(_, rule)| is_listed(rule)).map(|(name, _)| name.as_str()).collect();
        (!names.is_empty()).then(|| format!("{label}: {}", names.join(", ")))
    };
    let lines = [
        format_rules("only the chat that the host addresses", &|rule| {
            rule.kind.is_user_visible() && is_bound(manifest, rule)
        }),
        format_rules("any recipient that the connector chooses", &|rule| {
            rule.kind.is_user_visible() && !is_bound(manifest, rule)
        }),
        format_rules("declared invisible, but with parameters that the connector chooses", &|rule| {
            !rule.kind.is_user_visible() && has_free_parameters(rule)
        }),
    ];
    lines.into_iter().flatten().collect()
}

fn has_free_parameters(rule: &Rule) -> bool {
    let has_free_body = match &rule.fields {
        Some(fields) => fields.iter().any(|pointer| !rule.bind.contains_key(&Field::Body(pointer.clone()))),
        None => rule.method.allows_body(),
    };
    has_free_body
        || !rule.frames.is_empty()
        || rule.query.iter().any(|name| !rule.bind.contains_key(&Field::Query(name.clone())))
}

impl fmt::Display for GrantSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (heading, lines) in [("Where each secret can go", &self.secrets), ("What can reach people", &self.effects)]
        {
            writeln!(f, "{heading}{}", if lines.is_empty() { ": none" } else { "" })?;
            lines.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        Ok(())
    }
}
