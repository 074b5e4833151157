//! Signs outbound requests and verifies inbound webhook requests, using a manifest's signature scheme.

use std::{
    slice,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use chanbox_core::WebhookRequest;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::settings::{SecretMode, Settings};
use crate::manifest::{Credential, Encoding, Manifest, SignatureScheme, Token, Verification};

type Headers = [(String, String)];

/// A signature cannot be computed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SigningError {
    #[error("the config field `{0}` is not set")]
    MissingSecret(String),
    #[error("the secret `{field}` must be `{prefix}` followed by {encoding:?}")]
    MalformedKey { field: String, prefix: String, encoding: Encoding },
    #[error("the request must have exactly one `{0}` header")]
    MissingOrRepeatedHeader(String),
}

/// A webhook request is not authentic.
#[derive(Debug, thiserror::Error)]
pub(crate) enum VerificationError {
    #[error("the timestamp in `{header}` is invalid or more than {tolerance:?} from the host's clock")]
    Timestamp { header: String, tolerance: Duration },
    #[error("the signature does not match")]
    SignatureMismatch,
    #[error("the token does not match")]
    TokenMismatch,
    #[error(transparent)]
    Signing(#[from] SigningError),
}

/// Detects a malformed signing key when the channel is created, instead of at the first request.
pub(crate) fn validate_keys(manifest: &Manifest, settings: &Settings) -> Result<(), SigningError> {
    let outbound = manifest.credentials.values().filter_map(|credential| match credential {
        Credential::Signature(scheme) => Some(scheme),
        _ => None,
    });
    let inbound = manifest.webhook.iter().filter_map(|verification| match verification {
        Verification::Signature(scheme) => Some(scheme),
        Verification::Token { .. } => None,
    });
    for scheme in outbound.chain(inbound).filter(|scheme| get_secret(settings, &scheme.secret).is_ok()) {
        decode_key(scheme, settings)?;
    }
    Ok(())
}

/// Returns the value of the signature header for a request.
pub(crate) fn sign_request(
    scheme: &SignatureScheme,
    settings: &Settings,
    headers: &Headers,
    body: &[Bytes],
) -> Result<String, SigningError> {
    let tag = compute_mac(scheme, settings, headers, body)?.finalize().into_bytes();
    Ok(format!("{}{}", scheme.prefix, scheme.encoding.encode(&tag)))
}

/// Adds the headers that an authentic sender would. A missing signed header is set to `now`, which also suits an id.
pub(crate) fn sign_webhook(
    verification: &Verification,
    settings: &Settings,
    request: &mut WebhookRequest,
    now: SystemTime,
) -> Result<(), SigningError> {
    let WebhookRequest { headers, body } = request;
    headers.retain(|(name, _)| !name.eq_ignore_ascii_case(verification.header_name()));
    let value = match verification {
        Verification::Token { secret, .. } => get_secret(settings, secret)?.to_owned(),
        Verification::Signature(scheme) => {
            for name in scheme.signed.variables().filter(|&name| name != "body") {
                if get_unique_header(headers, name).is_err() {
                    headers.push((name.to_lowercase(), to_unix_seconds(now).to_string()));
                }
            }
            sign_request(scheme, settings, headers, slice::from_ref(body))?
        }
    };
    headers.push((verification.header_name().to_lowercase(), value));
    Ok(())
}

pub(crate) fn verify_webhook(
    verification: &Verification,
    settings: &Settings,
    request: &WebhookRequest,
    now: SystemTime,
) -> Result<(), VerificationError> {
    match verification {
        Verification::Signature(scheme) => verify_signature(scheme, settings, request, now),
        Verification::Token { secret, header } => {
            let actual = get_unique_header(&request.headers, header)?;
            let is_authentic = bool::from(actual.as_bytes().ct_eq(get_secret(settings, secret)?.as_bytes()));
            if is_authentic { Ok(()) } else { Err(VerificationError::TokenMismatch) }
        }
    }
}

fn verify_signature(
    scheme: &SignatureScheme,
    settings: &Settings,
    request: &WebhookRequest,
    now: SystemTime,
) -> Result<(), VerificationError> {
    let signatures = get_unique_header(&request.headers, &scheme.header)?;
    if let Some(timestamp) = &scheme.timestamp {
        let tolerance = timestamp.tolerance;
        let signed_at = get_unique_header(&request.headers, &timestamp.header)?.parse::<u64>();
        if !signed_at.is_ok_and(|signed_at| signed_at.abs_diff(to_unix_seconds(now)) <= tolerance.as_secs()) {
            return Err(VerificationError::Timestamp { header: timestamp.header.clone(), tolerance });
        }
    }
    let mac = compute_mac(scheme, settings, &request.headers, slice::from_ref(&request.body))?;
    let is_authentic = signatures
        .split(' ')
        .filter_map(|signature| scheme.encoding.decode(signature.strip_prefix(&scheme.prefix)?))
        .any(|tag| mac.clone().verify_slice(&tag).is_ok());
    if is_authentic { Ok(()) } else { Err(VerificationError::SignatureMismatch) }
}

fn decode_key(scheme: &SignatureScheme, settings: &Settings) -> Result<Vec<u8>, SigningError> {
    let secret = get_secret(settings, &scheme.secret)?;
    let Some(format) = &scheme.key else { return Ok(secret.into()) };
    let key = format.encoding.decode(secret.trim_prefix(&format.prefix));
    key.filter(|key| !key.is_empty()).ok_or_else(|| SigningError::MalformedKey {
        field: scheme.secret.clone(),
        prefix: format.prefix.clone(),
        encoding: format.encoding,
    })
}

fn compute_mac(
    scheme: &SignatureScheme,
    settings: &Settings,
    headers: &Headers,
    body: &[Bytes],
) -> Result<Hmac<Sha256>, SigningError> {
    let key = decode_key(scheme, settings)?;
    let mut mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC accepts a key of any length");
    for token in scheme.signed.tokens() {
        match token {
            Token::Literal(text) => mac.update(text.as_bytes()),
            Token::Variable(name) if name == "body" => body.iter().for_each(|chunk| mac.update(chunk)),
            Token::Variable(name) => mac.update(get_unique_header(headers, name)?.as_bytes()),
        }
    }
    Ok(mac)
}

fn to_unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn get_secret<'a>(settings: &'a Settings, field: &str) -> Result<&'a str, SigningError> {
    settings.get_value(field, SecretMode::Plaintext).ok_or_else(|| SigningError::MissingSecret(field.to_owned()))
}

/// Rejects a repeated header, because the connector could read the copy that was not verified.
fn get_unique_header<'a>(headers: &'a Headers, name: &str) -> Result<&'a str, SigningError> {
    let mut matches = headers.iter().filter(|(header_name, _)| header_name.eq_ignore_ascii_case(name));
    match (matches.next(), matches.next()) {
        (Some((_, value)), None) => Ok(value),
        _ => Err(SigningError::MissingOrRepeatedHeader(name.to_owned())),
    }
}
