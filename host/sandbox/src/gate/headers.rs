//! Checks a guest's request headers, and builds the outbound headers with credentials injected.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use chanbox_core::Escaped;
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{ACCEPT_ENCODING, CONTENT_TYPE, USER_AGENT},
};

use crate::{
    auth::{
        SecretMode, TemplateContext,
        signature::{SigningError, sign_request},
    },
    manifest::{Credential, Rule, UnboundVariable, headers::IGNORED_HEADERS},
};

const MAX_HEADERS: usize = 32;
const MAX_VALUE_BYTES: usize = 8192;

const ALWAYS_ALLOWED_HEADERS: [&str; 3] = ["accept", "content-type", "user-agent"];

type Header = (String, String);

/// A request's headers violate a rule, or its credentials cannot be rendered.
#[derive(Debug, thiserror::Error)]
pub(super) enum HeaderError {
    #[error("a request is limited to {MAX_HEADERS} headers of {MAX_VALUE_BYTES} bytes each")]
    TooLarge,
    #[error("the header `{}` is repeated", Escaped::truncated(.0, 64))]
    Repeated(String),
    #[error("the header `{}` must hold the placeholder, or be omitted", Escaped::truncated(.0, 64))]
    SlotMismatch(String),
    #[error("the header `{}` is not in `headers`", Escaped::truncated(.0, 64))]
    NotAllowed(String),
    #[error("the header `{0}` contains an invalid character")]
    InvalidCharacter(String),
    #[error(transparent)]
    Template(#[from] UnboundVariable),
    #[error(transparent)]
    Signing(#[from] SigningError),
}

pub(super) fn get_content_type(headers: &[Header]) -> &str {
    headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type")).map_or("", |(_, value)| value)
}

/// Checks the guest's `headers` against `rule`, and returns those that are forwarded unchanged.
pub(super) fn check_headers<'h>(
    rule: &Rule,
    context: TemplateContext<'_>,
    headers: &'h [Header],
) -> Result<Vec<&'h Header>, HeaderError> {
    if headers.len() > MAX_HEADERS || headers.iter().any(|(_, value)| value.len() > MAX_VALUE_BYTES) {
        return Err(HeaderError::TooLarge);
    }
    let mut forwarded = Vec::new();
    for (index, header @ (name, value)) in headers.iter().enumerate() {
        let matches_name = |other: &str| name.eq_ignore_ascii_case(other);
        if headers[..index].iter().any(|(earlier, _)| matches_name(earlier)) {
            return Err(HeaderError::Repeated(name.clone()));
        }
        let credential =
            get_credentials(rule, context).find(|credential| credential.header_name().is_some_and(matches_name));
        if let Some(credential) = credential {
            if render_credential(credential, context, SecretMode::Placeholder)?.as_ref() != Some(value) {
                return Err(HeaderError::SlotMismatch(name.clone()));
            }
        } else if ALWAYS_ALLOWED_HEADERS.into_iter().chain(rule.headers.iter().map(String::as_str)).any(matches_name) {
            forwarded.push(header);
        } else if !IGNORED_HEADERS.into_iter().any(matches_name) {
            return Err(HeaderError::NotAllowed(name.clone()));
        }
    }
    Ok(forwarded)
}

/// Returns the outbound headers, including credentials. `implied_type` is the content type of the body's encoding.
pub(super) fn build_headers(
    rule: &Rule,
    context: TemplateContext<'_>,
    headers: &[Header],
    body: &[Bytes],
    implied_type: Option<&str>,
) -> Result<HeaderMap, HeaderError> {
    let mut outbound = HeaderMap::with_capacity(8);
    outbound.insert(USER_AGENT, HeaderValue::from_static(concat!("chanbox/", env!("CARGO_PKG_VERSION"))));
    // A secret in a compressed response would bypass masking.
    outbound.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for (name, value) in check_headers(rule, context, headers)? {
        insert_header(&mut outbound, name, value, false)?;
    }
    if let Some(content_type) = implied_type
        && (content_type.starts_with("multipart/") || !outbound.contains_key(CONTENT_TYPE))
    {
        insert_header(&mut outbound, CONTENT_TYPE.as_str(), content_type, false)?;
    }
    for credential in get_credentials(rule, context) {
        let value = match credential {
            Credential::Signature(scheme) => Some(sign_request(scheme, context.settings, headers, body)?),
            _ => render_credential(credential, context, SecretMode::Plaintext)?,
        };
        if let Some((name, value)) = credential.header_name().zip(value) {
            insert_header(&mut outbound, name, &value, true)?;
        }
    }
    Ok(outbound)
}

fn get_credentials<'a>(rule: &'a Rule, context: TemplateContext<'a>) -> impl Iterator<Item = &'a Credential> {
    rule.credentials.iter().map(|name| &context.manifest.credentials[name])
}

/// Returns the header value of a templated credential, or `None` for other kinds.
fn render_credential(
    credential: &Credential,
    context: TemplateContext<'_>,
    mode: SecretMode,
) -> Result<Option<String>, UnboundVariable> {
    match credential {
        Credential::Header { value, .. } => context.render_template(value, mode).map(Some),
        Credential::Basic { username, password } => {
            let username = context.render_template(username, mode)?;
            let password = context.render_template(password, mode)?;
            Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}")))))
        }
        Credential::Query { .. } | Credential::Signature(_) => Ok(None),
    }
}

fn insert_header(headers: &mut HeaderMap, name: &str, value: &str, is_secret: bool) -> Result<(), HeaderError> {
    let invalid_character = || HeaderError::InvalidCharacter(name.to_owned());
    let mut value = HeaderValue::from_str(value).map_err(|_| invalid_character())?;
    value.set_sensitive(is_secret);
    headers.insert(HeaderName::from_bytes(name.as_bytes()).map_err(|_| invalid_character())?, value);
    Ok(())
}
