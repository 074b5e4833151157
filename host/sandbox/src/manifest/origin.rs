//! Strict parsing of origins and request URLs, and the origin patterns that rules match.

use std::{fmt, str::FromStr};

use url::Host;

/// An origin, origin pattern or request URL is malformed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum UrlError {
    #[error("the scheme must be https://, wss://, http:// or ws://")]
    InvalidScheme,
    #[error("the authority may contain only an ASCII host name and a port")]
    InvalidAuthority,
    #[error("the port must be a number up to 65535")]
    InvalidPort,
    #[error("invalid host: {0}")]
    InvalidHost(url::ParseError),
    #[error("`*.` must be followed by a domain such as example.com")]
    InvalidWildcard,
    #[error("the URL is longer than {} bytes", RequestUrl::MAX_LENGTH)]
    TooLong,
    #[error("spaces, `#`, `\\` and non-ASCII characters must be percent-encoded")]
    UnescapedCharacter,
}

/// A scheme, host and port. `wss` is equivalent to `https`, and `ws` to `http`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub is_secure: bool,
    pub host: Host,
    pub port: u16,
}

impl FromStr for Origin {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (is_secure, authority) = match text.split_once("://") {
            Some(("https" | "wss", authority)) => (true, authority),
            Some(("http" | "ws", authority)) => (false, authority),
            _ => return Err(UrlError::InvalidScheme),
        };
        // Other syntax, such as userinfo or percent-encoding, allows parser differentials.
        if !authority.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte)) {
            return Err(UrlError::InvalidAuthority);
        }
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| UrlError::InvalidPort)?),
            None => (authority, get_default_port(is_secure)),
        };
        Ok(Self { is_secure, host: Host::parse(host).map_err(UrlError::InvalidHost)?, port })
    }
}

fn get_default_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}

impl Origin {
    pub fn scheme(&self) -> &'static str {
        if self.is_secure { "https" } else { "http" }
    }

    /// Returns the host, with the port unless it is the scheme's default.
    pub fn authority(&self) -> String {
        if self.port == get_default_port(self.is_secure) {
            self.host.to_string()
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.authority())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OriginPattern {
    Exact(Origin),
    SubdomainsOf(Origin),
    AnySecure,
}

impl OriginPattern {
    pub fn matches(&self, origin: &Origin) -> bool {
        match self {
            Self::Exact(exact) => exact == origin,
            Self::AnySecure => origin.is_secure && origin.port == 443,
            Self::SubdomainsOf(parent) => {
                let Host::Domain(name) = &origin.host else { return false };
                let Host::Domain(suffix) = &parent.host else { return false };
                let subdomain = name.strip_suffix(suffix.as_str()).and_then(|rest| rest.strip_suffix('.'));
                origin.is_secure == parent.is_secure
                    && origin.port == parent.port
                    && subdomain.is_some_and(|subdomain| !subdomain.is_empty())
            }
        }
    }

    pub fn is_secure(&self) -> bool {
        match self {
            Self::Exact(origin) | Self::SubdomainsOf(origin) => origin.is_secure,
            Self::AnySecure => true,
        }
    }
}

impl FromStr for OriginPattern {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        if matches!(text, "https://*" | "wss://*") {
            return Ok(Self::AnySecure);
        }
        let Some((scheme, domain)) = text.split_once("://*.") else { return text.parse().map(Self::Exact) };
        match format!("{scheme}://{domain}").parse::<Origin>()? {
            parent if matches!(&parent.host, Host::Domain(name) if name.trim_matches('.').contains('.')) => {
                Ok(Self::SubdomainsOf(parent))
            }
            _ => Err(UrlError::InvalidWildcard),
        }
    }
}

impl fmt::Display for OriginPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(origin) => origin.fmt(f),
            Self::SubdomainsOf(parent) => write!(f, "{}://*.{}", parent.scheme(), parent.authority()),
            Self::AnySecure => f.write_str("https://*"),
        }
    }
}

/// A parsed request URL. The path and query are not normalized, so the gate checks exactly the bytes that it sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RequestUrl {
    pub origin: Origin,
    /// Starts with a slash.
    pub path: String,
    pub query: String,
}

impl RequestUrl {
    pub const MAX_LENGTH: usize = 8192;
    pub const MAX_QUERY_PARAMETERS: usize = 64;

    pub fn query_pairs(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.query.as_bytes())
    }

    /// Returns the path without trailing slashes, for use as a prefix of longer paths.
    pub fn path_prefix(&self) -> &str {
        self.path.trim_end_matches('/')
    }

    pub fn to_uri(&self, scheme: &str) -> Result<http::Uri, http::uri::InvalidUri> {
        let separator = if self.query.is_empty() { "" } else { "?" };
        format!("{scheme}://{}{}{separator}{}", self.origin.authority(), self.path, self.query).try_into()
    }
}

impl FromStr for RequestUrl {
    type Err = UrlError;

    fn from_str(url: &str) -> Result<Self, UrlError> {
        if url.len() > Self::MAX_LENGTH {
            return Err(UrlError::TooLong);
        }
        if !url.bytes().all(|byte| byte.is_ascii_graphic() && !b"#\\".contains(&byte)) {
            return Err(UrlError::UnescapedCharacter);
        }
        let (location, query) = url.split_once('?').unwrap_or((url, ""));
        let (origin, path) = split_origin(location);
        let path = if path.is_empty() { "/" } else { path };
        Ok(Self { origin: origin.parse()?, path: path.to_owned(), query: query.to_owned() })
    }
}

/// Splits `url` before the slash that starts its path.
pub(super) fn split_origin(url: &str) -> (&str, &str) {
    let authority_start = url.find("://").map_or(0, |scheme_length| scheme_length + 3);
    url.split_at(url[authority_start..].find('/').map_or(url.len(), |offset| authority_start + offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches_pattern(pattern: &str, url: &str) -> bool {
        url.parse::<RequestUrl>().is_ok_and(|target| pattern.parse::<OriginPattern>().unwrap().matches(&target.origin))
    }

    #[test]
    fn exact_pattern_compares_scheme_host_and_port() {
        assert!(matches_pattern("https://chat.example", "https://CHAT.example:443/a"));
        assert!(matches_pattern("http://[::1]:81", "ws://[::1]:81"));
        for url in ["http://chat.example", "https://chat.example:444", "https://chat.example.evil.example"] {
            assert!(!matches_pattern("https://chat.example", url), "{url}");
        }
    }

    #[test]
    fn wildcard_pattern_requires_a_whole_label() {
        assert!(matches_pattern("wss://*.chat.example", "wss://a.b.chat.example/"));
        for url in ["wss://chat.example", "wss://evilchat.example", "wss://.chat.example", "ws://a.chat.example"] {
            assert!(!matches_pattern("wss://*.chat.example", url), "{url}");
        }
        assert!("https://*.com".parse::<OriginPattern>().is_err());
    }

    #[test]
    fn ambiguous_urls_are_rejected() {
        for url in ["https://a.example@b.example/", "https://a.example\\@b.example", "https://a%2eexample", "//a", ""] {
            assert!(url.parse::<RequestUrl>().is_err(), "{url}");
        }
    }

    #[test]
    fn numeric_host_is_parsed_as_an_ip_address() {
        assert_eq!("https://0x7f.1".parse::<Origin>().unwrap().to_string(), "https://127.0.0.1");
    }
}
