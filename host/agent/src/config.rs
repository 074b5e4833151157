//! The model agent's settings.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use chanbox_core::{Escaped, INPUT_TYPES, JsonObject, ReplyMode, Secret};
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use url::{Host, Url};

pub(crate) const ANTHROPIC_HOST: &str = "api.anthropic.com";
const OPENAI_HOST: &str = "api.openai.com";

/// Request fields that the agent sets, and that [`ModelConfig::request`] must not override.
const RESERVED_FIELDS: [&str; 7] = ["model", "stream", "messages", "input", "system", "instructions", "tools"];

/// The protocol of a model server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Api {
    /// OpenAI Chat Completions, at `/chat/completions`.
    Chat,
    /// OpenAI Responses, at `/responses`.
    Responses,
    /// Anthropic Messages, at `/messages`.
    Messages,
}

impl Api {
    /// Every API.
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    /// Returns the default API for `base_url`: the native one of OpenAI or Anthropic, otherwise Chat Completions.
    pub fn infer_from_url(base_url: &str) -> Self {
        let Ok(url) = Url::parse(base_url) else { return Self::Chat };
        let host = url.host_str().unwrap_or_default();
        if host == ANTHROPIC_HOST {
            Self::Messages
        } else if host == OPENAI_HOST || host.ends_with(&format!(".{OPENAI_HOST}")) {
            Self::Responses
        } else {
            Self::Chat
        }
    }

    /// Returns the value of the `api` setting.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl FromStr for Api {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}

/// Returns true if the host of `url` is `localhost` or a loopback address.
pub fn is_loopback_url(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}

/// The endpoint, request options and limits of a [`ModelAgent`](crate::ModelAgent).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelConfig {
    /// The URL prefix of the API's path, such as `https://api.openai.com/v1`.
    pub base_url: String,
    /// The server's protocol. `None` selects [`Api::infer_from_url`].
    pub api: Option<Api>,
    /// The server's name for the model.
    pub model: String,
    /// Sent as a bearer token, or as `x-api-key` for [`Api::Messages`].
    pub api_key: Option<Secret>,
    /// Selects whether the model's final text is sent to the originating chat.
    pub reply: ReplyMode,
    /// Has the host resend, a bounded number of times, a message that provably did not arrive.
    pub resend: bool,
    /// Prepended to the host's instructions.
    pub system_prompt: Option<String>,
    /// Additional top-level fields of each request, such as `temperature`.
    pub request: JsonObject,
    /// Additional HTTP headers. They override the agent's own.
    pub headers: BTreeMap<String, String>,
    /// Additional HTTP headers whose values are redacted like `api_key`.
    pub secret_headers: BTreeMap<String, Secret>,
    /// The IANA time zone in which the model sees the time of each input. `None` keeps UTC.
    pub timezone: Option<String>,
    /// The maximum number of model responses in one run. A run that needs more fails.
    pub max_steps: u32,
    /// The maximum number of retries of one model request. Tool calls are never retried.
    pub retries: u32,
    /// The maximum time without a received byte. A whole response may take ten times as long.
    pub timeout: Duration,
    /// The context size in tokens at which a session is compacted after a run.
    pub compact_at_tokens: u64,
    /// The media types that the operator may upload; all of [`INPUT_TYPES`] by default.
    pub upload_types: Vec<String>,
}

impl ModelConfig {
    /// Creates a config with 25 steps, 2 retries, a timeout of 3 minutes, and compaction at 64,000 tokens.
    pub fn new(base_url: impl Into<String>, model: impl Into<String>) -> Self {
        Self {
            base_url: base_url.into(),
            api: None,
            model: model.into(),
            api_key: None,
            reply: ReplyMode::Tool,
            resend: true,
            system_prompt: None,
            request: JsonObject::new(),
            headers: BTreeMap::new(),
            secret_headers: BTreeMap::new(),
            timezone: None,
            max_steps: 25,
            retries: 2,
            timeout: Duration::from_secs(180),
            compact_at_tokens: 64_000,
            upload_types: INPUT_TYPES.map(String::from).into(),
        }
    }

    pub(crate) fn resolve_api(&self) -> Api {
        self.api.unwrap_or_else(|| Api::infer_from_url(&self.base_url))
    }

    pub(crate) fn list_secrets(&self) -> impl Iterator<Item = &Secret> {
        self.api_key.iter().chain(self.secret_headers.values())
    }

    /// Checks the settings that are not parsed elsewhere.
    pub(crate) fn validate(&self) -> Result<(), SetupError> {
        let settings = [
            ("model", self.model.trim().is_empty()),
            ("max_steps", self.max_steps == 0),
            ("timeout", self.timeout.is_zero()),
            ("compact_at_tokens", self.compact_at_tokens == 0),
        ];
        if let Some((name, _)) = settings.into_iter().find(|(_, is_empty)| *is_empty) {
            return Err(SetupError::Empty(name));
        }
        if !self.upload_types.iter().all(|media_type| INPUT_TYPES.contains(&media_type.as_str())) {
            return Err(SetupError::UploadType);
        }
        match RESERVED_FIELDS.into_iter().find(|field| self.request.contains_key(*field)) {
            Some(field) => Err(SetupError::ReservedField(field)),
            None => Ok(()),
        }
    }
}

/// An invalid setting in a [`ModelConfig`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The URL is malformed, or contains a credential.
    #[error("`base_url` must be an http or https URL with no user or password, such as https://api.openai.com/v1")]
    BaseUrl,
    /// The key is not a valid header value.
    #[error("`api_key` contains a line break or another control character")]
    ApiKey,
    /// A media type is not one of [`INPUT_TYPES`].
    #[error("`upload_types` may hold only {}", INPUT_TYPES.join(", "))]
    UploadType,
    /// The named setting is empty or zero.
    #[error("`{0}` must not be empty or zero")]
    Empty(&'static str),
    /// `request` contains the named field, which the agent sets.
    #[error("`request` must not contain `{0}`, which the agent sets")]
    ReservedField(&'static str),
    /// The named header has an invalid name or value.
    #[error("`headers` has an invalid name or value in `{}`", Escaped::truncated(.0, 64))]
    Header(String),
    /// The time zone database has no such zone.
    #[error("`timezone` must be an IANA name such as \"Europe/Berlin\", not `{}`", Escaped::truncated(.0, 64))]
    Timezone(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_api_depends_on_the_exact_host() {
        for (base_url, expected) in [
            ("https://api.openai.com/v1", Api::Responses),
            ("https://eu.api.openai.com/v1/", Api::Responses),
            ("https://api.anthropic.com/v1", Api::Messages),
            ("https://api.openai.com.example.org/v1", Api::Chat),
            ("https://example.org/api.anthropic.com/v1", Api::Chat),
            ("http://127.0.0.1:11434/v1", Api::Chat),
        ] {
            assert_eq!(Api::infer_from_url(base_url), expected, "{base_url}");
        }
    }
}
