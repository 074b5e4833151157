//! Credentials for outbound requests, and verification schemes for inbound webhook requests.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use super::template::Template;

/// A request field into which the gate injects a secret.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Credential {
    /// A header.
    Header {
        /// The header name.
        name: String,
        /// The header value.
        value: Template,
    },
    /// Basic authentication.
    Basic {
        /// The user name.
        username: Template,
        /// The password.
        password: Template,
    },
    /// A query parameter.
    Query {
        /// The parameter name.
        name: String,
        /// The parameter value.
        value: Template,
    },
    /// A signature of the request.
    Signature(SignatureScheme),
}

impl Credential {
    /// Returns the config fields that the credential references.
    pub(crate) fn config_fields(&self) -> Vec<&str> {
        match self {
            Self::Header { value, .. } | Self::Query { value, .. } => value.variables().collect(),
            Self::Basic { username, password } => username.variables().chain(password.variables()).collect(),
            Self::Signature(scheme) => vec![&scheme.secret],
        }
    }

    /// Returns the header that carries the credential, if any.
    pub(crate) fn header_name(&self) -> Option<&str> {
        match self {
            Self::Header { name, .. } => Some(name),
            Self::Basic { .. } => Some("authorization"),
            Self::Signature(scheme) => Some(&scheme.header),
            Self::Query { .. } => None,
        }
    }
}

/// The method by which the host authenticates a webhook request.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Verification {
    /// The request is signed.
    Signature(SignatureScheme),
    /// A header holds the secret itself.
    Token {
        /// The config field.
        secret: String,
        /// The header name.
        header: String,
    },
}

impl Verification {
    /// Returns the config field that holds the verification secret.
    pub fn secret(&self) -> &str {
        match self {
            Self::Signature(SignatureScheme { secret, .. }) | Self::Token { secret, .. } => secret,
        }
    }

    pub(crate) fn header_name(&self) -> &str {
        match self {
            Self::Signature(SignatureScheme { header, .. }) | Self::Token { header, .. } => header,
        }
    }
}

/// The parameters of an HMAC-SHA256 signature.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SignatureScheme {
    /// The config field that holds the key.
    pub secret: String,
    /// The format of the key in `secret`. If `None`, the key is the secret's raw bytes.
    pub key: Option<KeyFormat>,
    /// The signed message: a template of `{body}` and header names.
    pub signed: Template,
    /// The header that carries the signature.
    pub header: String,
    /// The text that precedes the signature in `header`.
    #[serde(default)]
    pub prefix: String,
    /// The encoding of the signature.
    pub encoding: Encoding,
    /// The signed header that limits replays.
    pub timestamp: Option<Timestamp>,
}

/// The text format of a signing key.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KeyFormat {
    /// The encoding of the key bytes.
    pub encoding: Encoding,
    /// An optional prefix, removed before decoding.
    #[serde(default)]
    pub prefix: String,
}

/// A binary-to-text encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// Hexadecimal.
    Hex,
    /// Standard Base64 with padding.
    Base64,
}

impl Encoding {
    pub(crate) fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Hex => hex::encode(bytes),
            Self::Base64 => BASE64_STANDARD.encode(bytes),
        }
    }

    pub(crate) fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64_STANDARD.decode(text).ok(),
        }
    }
}

/// A header that holds the time of signing, in seconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Timestamp {
    /// The header name.
    pub header: String,
    /// The maximum skew from the host's clock.
    #[serde(with = "humantime_serde")]
    pub tolerance: Duration,
}
