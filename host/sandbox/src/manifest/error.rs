//! Errors from parsing and validating a manifest.

use std::str::Utf8Error;

use chanbox_core::{Escaped, InvalidContent, InvalidSchema};

use super::{drafts::DraftError, rule::Export};

/// A manifest is invalid. The message gives the location, and is safe to print.
#[derive(Debug, thiserror::Error)]
#[error("{}", Escaped::truncated(&self.0.to_string(), 600))]
pub struct ManifestError(Box<ParseError>);

impl From<ParseError> for ManifestError {
    fn from(error: ParseError) -> Self {
        Self(Box::new(error))
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error("the manifest is larger than {max_kib} KiB")]
    TooLarge { max_kib: usize },
    #[error(transparent)]
    Encoding(Utf8Error),
    #[error("line {line}: {message}")]
    Syntax { line: usize, message: String },
    #[error("the manifest must start with `format = {supported}`")]
    MissingFormat { supported: u32 },
    #[error("unsupported manifest format {actual}: this host reads format {supported}; upgrade chanbox")]
    UnsupportedFormat { actual: u64, supported: u32 },
    #[error("`{0}` contains a control character")]
    ControlCharacter(String),
    #[error(transparent)]
    Schema(InvalidSchema),
    #[error(transparent)]
    Invalid(ValidationError),
}

impl ParseError {
    /// Creates an error at the line of `text` that contains the byte `offset`.
    pub fn at_offset(text: &str, offset: usize, message: String) -> Self {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        Self::Syntax { line, message }
    }
}

/// A well-formed manifest violates a constraint.
#[derive(Debug, thiserror::Error)]
pub(super) enum ValidationError {
    #[error("{table}: {error}")]
    InTable { table: String, error: Box<ValidationError> },
    #[error("invalid name `{0}`: use 1 to 64 letters, digits, `_`, `-` or `.`")]
    InvalidIdentifier(String),
    #[error("invalid header name `{0}`")]
    InvalidHeaderName(String),
    #[error("only the host may set the header `{0}`")]
    ReservedHeader(String),
    #[error("`{key}` has more than {max} entries")]
    TooManyEntries { key: &'static str, max: usize },
    #[error("`{key}` must be {min} to {max} bytes long")]
    InvalidLength { key: &'static str, min: usize, max: usize },
    #[error("`{key}` must be at least {min}")]
    BelowMinimum { key: &'static str, min: String },
    #[error("`{key}` must be at most {max}")]
    AboveMaximum { key: &'static str, max: usize },
    #[error("content: {0}")]
    Content(InvalidContent),
    #[error("`parameters` has no property `{0}`")]
    UnknownParameter(String),
    #[error(transparent)]
    ConfigField(#[from] ConfigFieldError),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error(transparent)]
    Rule(#[from] RuleError),
    #[error(transparent)]
    Draft(#[from] DraftError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ConfigFieldError {
    #[error("unknown config field `{0}`")]
    Unknown(String),
    #[error("config: the name `{0}` is reserved for templates")]
    ReservedName(String),
    #[error("config: the secret `{0}` must have `type = \"string\"`")]
    NonStringSecret(String),
    #[error("config: the secret `{0}` may not have a default")]
    SecretWithDefault(String),
}

/// A credential or a webhook verification method is invalid.
#[derive(Debug, thiserror::Error)]
pub(super) enum CredentialError {
    #[error("the credential uses no `writeOnly` config field")]
    NoSecret,
    #[error("a webhook requires the capability `receive`")]
    MissingReceiveCapability,
    #[error("`secret` must name a `writeOnly` config field")]
    NotASecret,
    #[error("`signed` must contain `{{body}}` exactly once")]
    UnsignedBody,
    #[error("`signed` must contain the timestamp header")]
    UnsignedTimestamp,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RuleError {
    #[error("`exports` is empty")]
    NoExports,
    #[error("`{0}` may only read and acknowledge")]
    EffectWithoutRecipient(Export),
    #[error("an `ack` must list its `fields`")]
    AckWithoutFields,
    #[error("a `WEBSOCKET` rule must have the kind `read`")]
    WebsocketKind,
    #[error("only a `WEBSOCKET` rule may have `frames`")]
    FramesWithoutWebsocket,
    #[error("`[credentials.{0}]` is not defined")]
    UnknownCredential(String),
    #[error("no rule has `{0}` in `issues`")]
    UnknownIssuedName(String),
    #[error("the secret `{0}` cannot be an origin")]
    SecretOrigin(String),
    #[error("only an `issued` rule may match any host")]
    AnyHostWithoutIssued,
    #[error("a rule that matches any host cannot carry a secret")]
    AnyHostWithSecret,
    #[error("`bind` cannot reference a secret, as `{0}` does")]
    SecretInBinding(String),
    #[error("the top-level `destination` has no `{{{0}}}`")]
    UnknownDestinationVariable(String),
}
