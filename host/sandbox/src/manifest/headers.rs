//! Request headers that only the host may set.

/// Guest HTTP libraries add these automatically. The gate discards them and sets its own.
pub(crate) const IGNORED_HEADERS: [&str; 3] = ["accept-encoding", "connection", "content-length"];

/// These could change a request's routing, identity or semantics, or return a secret in a form that is not masked.
const RESERVED_HEADERS: [&str; 15] = [
    "accept-charset",
    "authorization",
    "content-encoding",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "range",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-original-url",
    "x-rewrite-url",
];
const RESERVED_PREFIXES: [&str; 5] = ["proxy-", "sec-websocket-", "x-forwarded-", "x-http-method", "x-method-override"];

/// Returns `true` if no rule may allow a connector to set the header `name`.
pub(super) fn is_reserved_header(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    RESERVED_HEADERS.iter().chain(&IGNORED_HEADERS).any(|reserved| *reserved == name)
        || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
