use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::util::Escaped;

const MAX_LENGTH: usize = 64;

/// A channel's configured name. It needs no escaping in a header, a log line or a URL path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = "^[A-Za-z0-9][A-Za-z0-9_.-]*$", "maxLength" = MAX_LENGTH))]
pub struct ChannelName(Arc<str>);

/// The text is not a [`ChannelName`].
#[derive(Debug, thiserror::Error)]
#[error(
    "`{}` is not a channel name: use 1 to {MAX_LENGTH} letters, digits, `_`, `-` or `.`, starting with a letter or digit",
    Escaped::truncated(.0, MAX_LENGTH)
)]
pub struct InvalidName(String);

impl ChannelName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ChannelName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        let is_valid = name.len() <= MAX_LENGTH
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if is_valid { Ok(Self(name.into())) } else { Err(InvalidName(name.to_owned())) }
    }
}

impl TryFrom<String> for ChannelName {
    type Error = InvalidName;

    fn try_from(name: String) -> Result<Self, InvalidName> {
        name.parse()
    }
}

impl Borrow<str> for ChannelName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
