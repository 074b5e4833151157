//! The sources of secrets.

use std::{
    env, fmt, fs, io,
    path::{Path, PathBuf},
};

use chanbox_core::Secret;
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;

/// A secret, or a reference to one, in `chanbox.toml`. References are resolved lazily.
#[derive(Clone, Debug)]
pub enum SecretSource {
    /// `{ env = "NAME" }`
    Env(String),
    /// `{ file = "path" }`
    File(PathBuf),
    /// An inline string.
    Inline(Secret),
}

/// A secret could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SecretError {
    /// The variable is not set.
    #[error("the environment variable {0} is not set; export it and try again")]
    Unset(String),
    /// `env` is not a valid variable name. The message omits the value, which is probably the secret itself.
    #[error("`env` must be the name of an environment variable, such as \"BOT_TOKEN\", and not its value")]
    InvalidName,
    /// The value of the variable is not UTF-8.
    #[error("the environment variable {0} is not UTF-8")]
    NotUnicode(String),
    /// The file could not be read.
    #[error("cannot read {}: {cause}; write the secret to that file, as UTF-8", .path.display())]
    Unreadable {
        /// The path of the file.
        path: PathBuf,
        /// The I/O error.
        cause: io::Error,
    },
    /// The value is empty or only whitespace.
    #[error("{0} is empty; it must contain the secret")]
    Empty(String),
}

impl SecretSource {
    /// Parses `{ env = "..." }` and `{ file = "..." }`.
    pub(super) fn parse_reference(value: &Value) -> Option<Self> {
        let table = value.as_object().filter(|table| table.len() == 1)?;
        let get_string = |key| table.get(key).and_then(Value::as_str);
        get_string("env")
            .map(|name| Self::Env(name.into()))
            .or_else(|| get_string("file").map(|path| Self::File(path.into())))
    }

    /// Reads the secret and trims surrounding whitespace. A relative path is resolved against `directory`.
    pub fn read(&self, directory: &Path) -> Result<Secret, SecretError> {
        let untrimmed = match self {
            Self::Inline(secret) => secret.clone(),
            Self::Env(name) => Secret::new(env::var(name).map_err(|error| match error {
                env::VarError::NotUnicode(_) => SecretError::NotUnicode(name.clone()),
                env::VarError::NotPresent if is_variable_name(name) => SecretError::Unset(name.clone()),
                env::VarError::NotPresent => SecretError::InvalidName,
            })?),
            Self::File(path) => {
                let path = directory.join(path);
                Secret::new(fs::read_to_string(&path).map_err(|cause| SecretError::Unreadable { path, cause })?)
            }
        };
        match untrimmed.expose().trim_start_matches('\u{feff}').trim() {
            "" => Err(SecretError::Empty(self.to_string())),
            value => Ok(Secret::new(value)),
        }
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Describes the source, never the value.
impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the environment variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Inline(_) => f.write_str("the string"),
        }
    }
}

impl<'de> Deserialize<'de> for SecretSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self::Inline(Secret::new(text))),
            other => Self::parse_reference(&other)
                .ok_or_else(|| D::Error::custom(r#"expected { env = "NAME" }, { file = "path" } or a string"#)),
        }
    }
}
