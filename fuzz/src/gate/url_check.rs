//! The `url` crate must read every authorized URL as the gate does, and find that it matches the rule.

use std::{collections::BTreeMap, sync::LazyLock};

use percent_encoding::percent_decode_str;
use url::Url;

use super::{
    fixture::{PLACEHOLDER_PREFIX, SECRET, create_fixture},
    issued::IssuedUrls,
    policy::Policy,
    request::{Body, Request},
    route::resolve_routes,
};
use crate::{
    auth::{Recipient, SecretMode, Settings, TemplateContext},
    manifest::{Export, Manifest, Method, OriginSource, Segment, UrlPattern},
};

const RULES: &str = r#"
[rules.get]
kind = "read"
method = "GET"
url = "https://chat.test"
exports = ["send"]
query = ["size", "to"]
bind."?to" = "{thread}"
credentials = ["key"]
"#;

static FIXTURE: LazyLock<(Manifest, Settings)> = LazyLock::new(|| create_fixture(RULES));

/// `input` has three lines: a URL pattern, a URL in which `TOKEN` expands to the placeholder, and a destination.
pub fn check_url_patterns(input: &[u8]) {
    let Ok(input) = str::from_utf8(input) else { return };
    let [source, guest_url, destination] = input.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let Ok(pattern) = UrlPattern::try_from(source.to_owned()) else { return };
    assert_eq!(pattern.to_string(), source);

    let (manifest, settings) = &*FIXTURE;
    let mut manifest = manifest.clone();
    manifest.rules[0].url = pattern.clone();
    let Ok(routes) = resolve_routes(&manifest, settings, &BTreeMap::new()) else { return };
    let context = TemplateContext { manifest: &manifest, settings, recipient: &Recipient::new(destination, "") };
    let policy = Policy { routes: &routes, context, export: Export::Send, placeholder_prefix: PLACEHOLDER_PREFIX };
    let url = guest_url.replace("TOKEN", settings.get_value("token", SecretMode::Placeholder).unwrap());
    let request =
        Request { method: "GET".into(), url, headers: Vec::new(), body: Body::Bytes("".into()), timeout: None };
    let Ok(matched) = policy.match_request(Method::Get, &request, &IssuedUrls::new()) else { return };
    // The gate denies a URL that hyper rejects.
    let Ok(uri) = matched.url.to_uri(matched.url.origin.scheme()) else { return };

    let url = Url::parse(&uri.to_string()).unwrap();
    assert_eq!(url.host().unwrap().to_owned(), matched.url.origin.host);
    assert_eq!(url.port_or_known_default(), Some(matched.url.origin.port));
    assert!(url.scheme() == "https" && url.username().is_empty() && url.fragment().is_none(), "{url}");
    assert_origin_matches(&url, &pattern);
    assert_eq!(decode_segments(url.path()), decode_segments(&matched.url.path));
    assert_path_matches(&url, &pattern, context);
    let mut pairs: Vec<_> = url.query_pairs().collect();
    assert_eq!(pairs.pop(), Some(("key".into(), SECRET.into())));
    assert!(pairs.len() <= 1 && pairs.iter().all(|(name, _)| name == "size"), "{url}");
}

fn decode_segments(path: &str) -> Vec<Vec<u8>> {
    path.split('/').skip(1).map(|segment| percent_decode_str(segment).collect()).collect()
}

fn assert_origin_matches(url: &Url, pattern: &UrlPattern) {
    let origin = pattern.origin_text().replace("{server}", "https://server.test").replacen("wss://", "https://", 1);
    if origin == "https://*" {
        return;
    }
    let expected = Url::parse(&origin.replacen("*.", "", 1)).unwrap();
    assert_eq!(url.port(), expected.port());
    if origin.contains("*.") {
        assert!(url.domain().unwrap().ends_with(&format!(".{}", expected.domain().unwrap())), "{url}");
    } else {
        assert_eq!(url.host(), expected.host());
    }
}

fn assert_path_matches(url: &Url, pattern: &UrlPattern, context: TemplateContext<'_>) {
    let path = match pattern.origin {
        OriginSource::Config(_) => url.path().strip_prefix("/base").unwrap(),
        OriginSource::Fixed(_) => url.path(),
    };
    let segments = decode_segments(path);
    assert!(segments.len() >= pattern.segments.len(), "{url}");
    assert!(pattern.is_open_ended || segments.len() == pattern.segments.len() || path == "/", "{url}");
    for (index, segment) in segments.iter().enumerate() {
        if let Some(Segment::Template(template)) = pattern.segments.get(index) {
            assert_eq!(segment, context.render_template(template, SecretMode::Plaintext).unwrap().as_bytes());
        } else {
            assert!(!segment.contains(&b'/') && !segment.contains(&b'\\'), "{url}");
        }
    }
}
