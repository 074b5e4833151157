//! Resolves each rule's origin for one channel, from its config and origin overrides.

use std::collections::BTreeMap;

use super::dial::AddressPolicy;
use crate::{
    auth::{SecretMode, Settings},
    manifest::{
        Manifest, OriginSource,
        origin::{OriginPattern, RequestUrl, UrlError},
    },
};

/// A configured base URL or an origin override is invalid.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AdminError {
    #[error("config: `{field}` is not a URL: {error}")]
    InvalidBaseUrl { field: String, error: UrlError },
    #[error("config: the default for `{0}` is not https; set the field explicitly to allow plain HTTP")]
    InsecureDefault(String),
    #[error("origins: `{url}` is not a URL: {error}")]
    InvalidOverride { url: String, error: UrlError },
    #[error("origins: `{0}` may not have a query")]
    OverrideWithQuery(String),
    #[error("origins: the connector does not use `{origin}`; its origins are: {}", known_origins.join(", "))]
    UnknownOrigin { origin: String, known_origins: Vec<String> },
}

/// A rule with its resolved origin.
pub(super) struct Route {
    pub rule_index: usize,
    pub origin: OriginPattern,
    /// The configured URL to which the rule's path and query are appended.
    pub base_url: Option<RequestUrl>,
    /// The operator's replacement for `origin`.
    pub override_url: Option<RequestUrl>,
    pub address_policy: AddressPolicy,
}

/// Returns a route for each rule whose origin is known. Effects sort first, so the strictest overlapping rule applies.
pub(super) fn resolve_routes(
    manifest: &Manifest,
    settings: &Settings,
    origin_overrides: &BTreeMap<String, String>,
) -> Result<Vec<Route>, AdminError> {
    let mut routes = Vec::new();
    for (rule_index, rule) in manifest.rules.values().enumerate() {
        routes.extend(resolve_route(rule_index, &rule.url.origin, settings)?);
    }
    for (origin, url) in origin_overrides {
        let pattern = origin.trim_end_matches('/').parse::<OriginPattern>().ok();
        let override_url =
            url.parse::<RequestUrl>().map_err(|error| AdminError::InvalidOverride { url: url.clone(), error })?;
        if !override_url.query.is_empty() {
            return Err(AdminError::OverrideWithQuery(url.clone()));
        }
        // Ignoring a misspelled override would send a test's requests to the real service.
        if !routes.iter().any(|route| Some(&route.origin) == pattern.as_ref()) {
            let known_origins = manifest.origins().into_iter().map(str::to_owned).collect();
            return Err(AdminError::UnknownOrigin { origin: origin.clone(), known_origins });
        }
        for route in routes.iter_mut().filter(|route| Some(&route.origin) == pattern.as_ref()) {
            route.override_url = Some(override_url.clone());
            route.address_policy = AddressPolicy::Any;
        }
    }
    routes.sort_by_key(|route| manifest.rules[route.rule_index].kind);
    Ok(routes)
}

/// Returns `None` if the origin is a config field that is not set.
fn resolve_route(rule_index: usize, source: &OriginSource, settings: &Settings) -> Result<Option<Route>, AdminError> {
    let field = match source {
        OriginSource::Config(field) => field,
        OriginSource::Fixed(origin) => {
            let origin = origin.clone();
            let address_policy = AddressPolicy::PublicOnly;
            return Ok(Some(Route { rule_index, origin, base_url: None, override_url: None, address_policy }));
        }
    };
    let Some(url) = settings.get_value(field, SecretMode::Placeholder) else { return Ok(None) };
    let base_url =
        url.parse::<RequestUrl>().map_err(|error| AdminError::InvalidBaseUrl { field: field.clone(), error })?;
    let address_policy =
        if settings.is_set_by_operator(field) { AddressPolicy::Any } else { AddressPolicy::PublicOnly };
    if address_policy == AddressPolicy::PublicOnly && !base_url.origin.is_secure {
        return Err(AdminError::InsecureDefault(field.clone()));
    }
    let origin = OriginPattern::Exact(base_url.origin.clone());
    Ok(Some(Route { rule_index, origin, base_url: Some(base_url), override_url: None, address_policy }))
}
