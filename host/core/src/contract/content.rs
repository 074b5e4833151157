use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The content that a channel supports in each direction. A direction that is omitted is undeclared, not unsupported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContentCapabilities {
    /// Content admitted as the agent's input.
    pub receive: Option<ReceiveCapabilities>,
    /// Content accepted for sending. The only direction that the dispatcher enforces.
    pub send: Option<SendCapabilities>,
    /// Content that the recipient can display.
    pub render: Option<RenderCapabilities>,
}

/// Content admitted as input.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReceiveCapabilities {
    /// The component that admits the input.
    pub via: ReceiveVia,
    /// True if a message may have text.
    pub text: bool,
    /// Exact media types, with no wildcards or parameters.
    pub file_media_types: Vec<String>,
    /// The maximum number of files in one message.
    pub max_files: Option<NonZeroU64>,
    /// The maximum size of one file, in bytes.
    pub max_file_bytes: Option<NonZeroU64>,
    /// The maximum total size of a message's files, in bytes.
    pub max_total_bytes: Option<NonZeroU64>,
}

/// Content accepted for sending. Limits only tighten the host's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SendCapabilities {
    /// True if a message may have text. It says nothing about text files.
    pub text: bool,
    /// Exact media types, with no wildcards or parameters.
    pub file_media_types: Vec<String>,
    /// The maximum number of files in one message.
    pub max_files: Option<NonZeroU64>,
    /// The maximum size of one file, in bytes.
    pub max_file_bytes: Option<NonZeroU64>,
    /// The maximum total size of a message's files, in bytes.
    pub max_total_bytes: Option<NonZeroU64>,
}

/// Content that the recipient can display.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RenderCapabilities {
    /// True if it displays text.
    pub text: bool,
    /// Exact media types, with no wildcards or parameters.
    pub file_media_types: Vec<String>,
    /// Support for audio and video.
    pub playback: Playback,
}

/// The component that admits a channel's input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReceiveVia {
    /// The channel's own listener.
    #[default]
    Listen,
    /// The host, as with the console.
    Host,
}

/// The recipient's support for audio and video.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Playback {
    /// No playback.
    #[default]
    None,
    /// Playback if the browser has the codec.
    BrowserDependent,
}
