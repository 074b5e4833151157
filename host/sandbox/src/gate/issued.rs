//! The URLs that a channel's service has issued, such as upload, download and socket URLs.

use std::collections::BTreeSet;

use hashlink::LruCache;

use crate::manifest::origin::RequestUrl;

const CAPACITY: usize = 512;

type QueryParameters = BTreeSet<(String, String)>;

/// The most recently issued URLs, keyed by their name in `issues` and their text.
pub(super) struct IssuedUrls(LruCache<(String, String), IssuedUrl>);

struct IssuedUrl {
    url: RequestUrl,
    /// Parsed once, since each request is compared with every entry.
    parameters: QueryParameters,
}

impl IssuedUrls {
    pub fn new() -> Self {
        Self(LruCache::new(CAPACITY))
    }

    /// Records `text` under `name`, evicting the oldest entry at capacity. Ignores a URL that no request could match.
    pub fn record_url(&mut self, name: &str, text: &str) {
        let Ok(url) = text.parse::<RequestUrl>() else { return };
        let Some(parameters) = parse_parameters(&url) else { return };
        self.0.insert((name.to_owned(), text.to_owned()), IssuedUrl { url, parameters });
    }

    /// Returns the newest URL issued under `name` that `requested` equals, apart from additional query parameters.
    pub fn find_match(&self, name: &str, requested: &RequestUrl) -> Option<&RequestUrl> {
        let requested_parameters = parse_parameters(requested)?;
        self.0.iter().rev().find_map(|((issued_name, _), issued)| {
            let is_match = issued_name == name
                && issued.url.origin == requested.origin
                && issued.url.path == requested.path
                && issued.parameters.is_subset(&requested_parameters);
            is_match.then_some(&issued.url)
        })
    }
}

/// Returns `None` if `url` has more parameters than the gate allows in a request.
fn parse_parameters(url: &RequestUrl) -> Option<QueryParameters> {
    let is_within_limit = url.query_pairs().nth(RequestUrl::MAX_QUERY_PARAMETERS).is_none();
    is_within_limit.then(|| url.query_pairs().into_owned().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contains_query(issued: &IssuedUrls, query: &str) -> bool {
        issued.find_match("next", &format!("https://chat.test/a?{query}").parse().unwrap()).is_some()
    }

    fn matches_query(issued_query: &str, requested_query: &str) -> bool {
        let mut issued = IssuedUrls::new();
        issued.record_url("next", &format!("https://chat.test/a?{issued_query}"));
        contains_query(&issued, requested_query)
    }

    #[test]
    fn request_must_include_each_issued_parameter() {
        assert!(matches_query("a=1&b=2", "c=3&b=%32&a=1"));
        assert!(!matches_query("a=1&b=2", "a=1&b=3"));
    }

    #[test]
    fn url_with_too_many_parameters_never_matches() {
        let at_limit = "a&".repeat(RequestUrl::MAX_QUERY_PARAMETERS);
        let over_limit = "a&".repeat(RequestUrl::MAX_QUERY_PARAMETERS + 1);
        assert!(matches_query(&at_limit, &at_limit));
        assert!(!matches_query(&over_limit, "a") && !matches_query("a", &over_limit));
    }

    #[test]
    fn least_recently_issued_url_is_evicted() {
        let mut issued = IssuedUrls::new();
        for id in (0..CAPACITY).chain([0, CAPACITY]) {
            issued.record_url("next", &format!("https://chat.test/a?id={id}"));
        }
        assert!(contains_query(&issued, "id=0") && contains_query(&issued, "id=2"));
        assert!(!contains_query(&issued, "id=1"));
    }
}
