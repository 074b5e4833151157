//! Access control: a bearer token, and `Host` and `Origin` checks against DNS rebinding and cross-origin requests.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use chanbox_core::Secret;
use serde_json::json;
use subtle::ConstantTimeEq;

/// Access-control middleware for a set of routes.
#[derive(Clone, Debug)]
pub struct Access {
    token: Secret,
    allowed_hosts: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
enum AccessError {
    HostNotAllowed,
    CrossOrigin,
    InvalidToken,
}

impl Access {
    /// Allows requests with the bearer `token` whose `Host` is `localhost` or an IP address.
    pub fn new(token: Secret) -> Self {
        Self { token, allowed_hosts: vec!["localhost".into()] }
    }

    /// Also allows these host names, such as a reverse proxy's.
    #[must_use]
    pub fn with_hosts(mut self, names: impl IntoIterator<Item = String>) -> Self {
        self.allowed_hosts.extend(names);
        self
    }

    /// Applies the `Host`, `Origin` and token checks to `routes` and their fallback.
    pub fn require_token(&self, routes: Router) -> Router {
        self.add_middleware(routes, |access, headers| {
            access.check_host_and_origin(headers).and_then(|()| access.check_token(headers))
        })
    }

    /// Applies only the `Host` and `Origin` checks, for routes that serve no private data.
    pub fn require_same_origin(&self, routes: Router) -> Router {
        self.add_middleware(routes, Self::check_host_and_origin)
    }

    fn add_middleware(&self, routes: Router, check: fn(&Self, &HeaderMap) -> Result<(), AccessError>) -> Router {
        let middleware = move |State(access): State<Arc<Self>>, request: Request, next: Next| async move {
            match check(&access, request.headers()) {
                Ok(()) => next.run(request).await,
                Err(error) => error.into_response(),
            }
        };
        routes.layer(from_fn_with_state(Arc::new(self.clone()), middleware))
    }

    /// DNS rebinding requires a host name, so every IP literal is allowed.
    fn check_host_and_origin(&self, headers: &HeaderMap) -> Result<(), AccessError> {
        let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let is_allowed_host = |host: &Authority| {
            host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.allowed_hosts.iter().any(|name| name.eq_ignore_ascii_case(host.host()))
        };
        let host = host.filter(is_allowed_host).ok_or(AccessError::HostNotAllowed)?;
        let is_same_origin = |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| host == *authority);
        if headers.get_all(header::ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_same_origin)) {
            Ok(())
        } else {
            Err(AccessError::CrossOrigin)
        }
    }

    fn check_token(&self, headers: &HeaderMap) -> Result<(), AccessError> {
        let is_valid = |token: &str| token.as_bytes().ct_eq(self.token.expose().as_bytes()).into();
        if parse_bearer_token(headers).is_some_and(is_valid) { Ok(()) } else { Err(AccessError::InvalidToken) }
    }
}

pub(crate) fn parse_bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

impl IntoResponse for AccessError {
    fn into_response(self) -> Response {
        let to_json = |message: &str| Json(json!({ "error": message }));
        match self {
            Self::HostNotAllowed => {
                let message = "the Host header is not allowed; use localhost, or add the name to `hosts` in [serve]";
                (StatusCode::FORBIDDEN, to_json(message)).into_response()
            }
            Self::CrossOrigin => {
                (StatusCode::FORBIDDEN, to_json("the Origin header does not match Host")).into_response()
            }
            Self::InvalidToken => {
                let message = "the token is missing or invalid; send `Authorization: Bearer TOKEN`";
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], to_json(message)).into_response()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn create_access() -> Access {
        Access::new(Secret::new("t".repeat(32))).with_hosts(["bot.example".into()])
    }

    #[test]
    fn host_must_be_ip_address_or_allowed_name() {
        for host in ["127.0.0.1:8765", "[::1]:8765", "LocalHost:1", "bot.example"] {
            assert_eq!(create_access().check_host_and_origin(&build_headers(&[("host", host)])), Ok(()), "{host}");
        }
        for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example:8765", ""] {
            assert_eq!(
                create_access().check_host_and_origin(&build_headers(&[("host", host)])),
                Err(AccessError::HostNotAllowed),
                "{host}"
            );
        }
        assert_eq!(create_access().check_host_and_origin(&build_headers(&[])), Err(AccessError::HostNotAllowed));
    }

    #[test]
    fn origin_must_match_host() {
        let check = |origin| {
            create_access().check_host_and_origin(&build_headers(&[("host", "localhost:8765"), ("origin", origin)]))
        };
        assert_eq!(check("http://localhost:8765"), Ok(()));
        for origin in ["http://localhost:3000", "http://localhost", "https://other.example", "null", ""] {
            assert_eq!(check(origin), Err(AccessError::CrossOrigin), "{origin}");
        }
    }

    #[test]
    fn token_must_match_exactly_with_bearer_scheme() {
        let check = |scheme, length| {
            create_access()
                .check_token(&build_headers(&[("authorization", &format!("{scheme} {}", "t".repeat(length)))]))
                .is_ok()
        };
        assert!(check("Bearer", 32) && check("bearer", 32));
        assert!(!check("Bearer", 31) && !check("Bearer", 33) && !check("Bearer", 0) && !check("Basic", 32));
    }
}
