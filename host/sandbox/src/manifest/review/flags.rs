//! The risks in a grant that an operator must accept by name.

use std::{collections::BTreeSet, fmt};

use chanbox_core::{Escaped, JsonObject};
use serde::Serialize;

use super::{
    overlap::can_overlap,
    secret_routes::{SecretRoute, list_secret_routes},
};
use crate::manifest::{Manifest, Method, OriginSource, Rule, RuleKind};

/// One risk that an unattended installation refuses unless the operator names it. All of its text is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Flag {
    /// The name to accept it by, such as `secret:token:example.net` or `unbound:post`.
    pub name: String,
    /// A description of the risk.
    pub reason: String,
}

impl Flag {
    fn new(name: &str, reason: &str) -> Self {
        Self { name: Escaped::new(name).to_string(), reason: Escaped::new(reason).to_string() }
    }

    fn from_route(route: &SecretRoute<'_>, reason: &str) -> Self {
        Self::new(&format!("secret:{}:{}", route.secret, route.host), reason)
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.reason)
    }
}

impl Manifest {
    /// Returns the risks of installing this manifest.
    pub fn list_flags(&self) -> Vec<Flag> {
        let routes = list_secret_routes(self);
        let mut flags = Vec::new();
        for route @ SecretRoute { secret, host, .. } in &routes {
            let same_secret = routes.iter().filter(|other| other.secret == *secret);
            let site_count = same_secret.map(|other| &other.site).collect::<BTreeSet<_>>().len();
            if site_count > 1 {
                flags.push(Flag::from_route(route, &format!("`{secret}` goes to {host}, one of {site_count} sites")));
            } else if route.is_open_wildcard {
                flags.push(Flag::from_route(route, &format!("`{secret}` goes to any site that matches {host}")));
            }
        }
        flags.dedup();
        flags.extend(self.rules.iter().flat_map(|(name, rule)| list_rule_flags(self, name, rule)));
        flags
    }

    /// Returns the risks of passing the `saved_config` of a channel from the manifest `previous` to this one.
    ///
    /// Without `previous`, every route of a saved secret is new, and every saved text may be a secret.
    pub fn list_upgrade_flags(&self, previous: Option<&Self>, saved_config: &JsonObject) -> Vec<Flag> {
        let previous_routes = previous.map(list_secret_routes).unwrap_or_default();
        let routes = list_secret_routes(self);
        let new_routes = routes.difference(&previous_routes).filter(|route| saved_config.contains_key(route.secret));
        let route_flags = new_routes.map(|route @ SecretRoute { secret, host, slot, .. }| {
            Flag::from_route(route, &format!("the saved secret `{secret}` would newly go to {host} ({slot})"))
        });
        let exposed_fields = saved_config.iter().filter(|(field, value)| {
            !self.is_secret(field) && previous.map_or(value.is_string(), |previous| previous.is_secret(field))
        });
        let exposure_flags = exposed_fields.map(|(field, _)| {
            let reason =
                format!("`{field}` is not a secret in this version, so the connector would read its saved value");
            Flag::new(&format!("exposed:{field}"), &reason)
        });
        route_flags.chain(exposure_flags).collect()
    }
}

pub(in crate::manifest) fn list_rule_flags(manifest: &Manifest, name: &str, rule: &Rule) -> Vec<Flag> {
    let create_flag = |prefix: &str, reason: &str| Flag::new(&format!("{prefix}:{name}"), reason);
    let mut flags = Vec::new();
    if rule.kind.is_user_visible() {
        if !is_bound(manifest, rule) {
            flags.push(create_flag("unbound", "unbound: the connector, not the host, chooses the recipient"));
        }
        let is_preview = rule.kind == RuleKind::Draft && rule.draft_id.is_none() && !rule.binds_draft();
        if is_preview && manifest.rules.values().any(|other| other.kind == RuleKind::Effect && can_overlap(rule, other))
        {
            let reason = "the rule is declared as a preview, but overlaps an effect, so each update can post a message";
            flags.push(create_flag("overlap", reason));
        }
        return flags;
    }
    if let Some((effect, _)) =
        manifest.rules.iter().find(|(_, other)| other.kind.is_user_visible() && can_overlap(rule, other))
    {
        let reason = format!(
            "the rule is declared as having no visible effect, but overlaps `{effect}`, \
             so the connector can use it to post unrecorded messages"
        );
        flags.push(create_flag("overlap", &reason));
    }
    let can_write = matches!(rule.method, Method::Put | Method::Patch | Method::Delete)
        || (rule.method == Method::Post && rule.fields.is_none());
    if rule.kind == RuleKind::Read && can_write {
        flags.push(create_flag("writable", "the rule is declared as `read`, but allows requests that can write"));
    }
    flags
}

/// Returns `true` if the host or the operator chooses the recipient of the rule's requests.
pub(super) fn is_bound(manifest: &Manifest, rule: &Rule) -> bool {
    let url = &rule.url;
    let is_operator_url = matches!(&url.origin, OriginSource::Config(field)
        if url.segments.is_empty() && !url.is_open_ended && manifest.config["properties"][field].get("default").is_none());
    rule.binds_destination() || is_operator_url
}
