//! Parses `chanbox.toml`, and builds the channels and the agent that it describes.
//!
//! Loading reads only that file. Secrets and connectors are read lazily, so a command that uses one channel does not
//! require the environment variables of the others.

#[cfg(feature = "agent")]
mod acp;
#[cfg(feature = "agent")]
mod agent;
mod build;
mod channel;
#[cfg(all(feature = "agent", feature = "server"))]
pub(crate) mod cleanup;
mod connector;
mod diagnostics;
pub mod edit;
mod error;
pub(crate) mod live;
#[cfg(feature = "agent")]
mod mcp;
#[cfg(feature = "agent")]
mod process;
pub mod review;
mod secret;
mod secret_file;
mod sender_ids;
mod senders;
mod serve;

use std::{
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    num::NonZeroUsize,
    path::{self, Path, PathBuf},
    time::Duration,
};

#[cfg(feature = "agent")]
pub use agent::AgentConfig;
use bytesize::ByteSize;
use chanbox_core::ChannelName;
pub use channel::ChannelConfig;
pub use connector::ConnectorSource;
pub use error::{ChannelConfigError, ConfigError};
#[cfg(feature = "agent")]
pub use mcp::{McpServerConfig, McpServerLocation};
#[cfg(feature = "agent")]
pub use process::ProgramConfig;
pub use secret::{SecretError, SecretSource};
use serde::{Deserialize, Deserializer, de::Error as _};
pub use serve::ServeConfig;

/// The default config path, relative to the working directory.
pub const DEFAULT_PATH: &str = "chanbox.toml";

/// The default value of `webhook_address`.
pub const DEFAULT_WEBHOOK_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8787));

/// A parsed `chanbox.toml`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The absolute path of the config file. Relative paths in the config are resolved against its directory.
    #[serde(skip)]
    pub path: PathBuf,
    /// The `chanbox` executable, through which an ACP agent calls the channel tools. By default it is found in `PATH`.
    #[serde(skip)]
    pub executable: PathBuf,
    #[serde(skip)]
    source_text: diagnostics::SourceText,
    /// The path of the SQLite database.
    pub database: PathBuf,
    /// The number of queued and running items at which backpressure applies to sources.
    pub inbox_limit: NonZeroUsize,
    /// The id of a session that all chats share, unless the host is routed. If unset, each chat has its own session.
    pub session: Option<String>,
    /// The age at which finished items, transcript rows and files are deleted. If unset, they are kept.
    #[serde(deserialize_with = "deserialize_retention")]
    pub retention: Option<Duration>,
    /// The total memory of all connectors. If unset, it follows the memory of the cgroup or the machine.
    #[serde(deserialize_with = "deserialize_guest_memory")]
    pub guest_memory: Option<ByteSize>,
    /// The directory whose files the agent may attach.
    pub workspace: Option<PathBuf>,
    /// The address of the webhook server. If unset, the default address is bound only if a channel receives webhooks.
    pub webhook_address: Option<SocketAddr>,
    /// The address for `/metrics` and `/health`. If unset, they are not served.
    pub monitor_address: Option<SocketAddr>,
    /// The built-in agent.
    #[cfg(feature = "agent")]
    pub agent: Option<AgentConfig>,
    #[cfg(not(feature = "agent"))]
    #[serde(rename = "agent")]
    _agent: serde::de::IgnoredAny,
    /// The settings of a routed host.
    pub serve: ServeConfig,
    /// The channels, by name.
    pub channels: BTreeMap<ChannelName, ChannelConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            path: DEFAULT_PATH.into(),
            executable: "chanbox".into(),
            source_text: diagnostics::SourceText::default(),
            database: "chanbox.db".into(),
            inbox_limit: const { NonZeroUsize::new(1000).unwrap() },
            session: None,
            retention: None,
            guest_memory: None,
            workspace: None,
            webhook_address: None,
            monitor_address: None,
            #[cfg(feature = "agent")]
            agent: None,
            #[cfg(not(feature = "agent"))]
            _agent: serde::de::IgnoredAny,
            serve: ServeConfig::default(),
            channels: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Reads and parses a config file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Self::parse(&fs::read_to_string(path).map_err(|cause| ConfigError::from_read_error(path, cause))?, path)
    }

    /// Parses `text` as the content of the file at `path`.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let mut config: Self =
            toml::from_str(text).map_err(|error| ConfigError::at_span(path, text, error.span(), error.message()))?;
        config.path = path::absolute(path).map_err(|cause| ConfigError::from_read_error(path, cause))?;
        config.source_text = diagnostics::SourceText(text.into());
        config.database = config.directory().join(&config.database);
        config.workspace = config.workspace.as_ref().map(|workspace| config.directory().join(workspace));
        Ok(config)
    }

    /// Returns the directory against which relative paths are resolved.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// Returns the `[channels.NAME]` table for `name`.
    pub fn get_channel_config(&self, name: &ChannelName) -> Result<&ChannelConfig, ConfigError> {
        self.channels.get(name).ok_or_else(|| ConfigError::NoSuchChannel {
            name: name.clone(),
            known: self.channels.keys().cloned().collect(),
        })
    }
}

fn deserialize_retention<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let max_age: Duration = humantime_serde::deserialize(deserializer)?;
    if max_age.is_zero() {
        return Err(D::Error::custom("`retention` must be greater than zero; remove it to keep everything"));
    }
    Ok(Some(max_age))
}

fn deserialize_guest_memory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ByteSize>, D::Error> {
    let size = ByteSize::deserialize(deserializer)?;
    if size < ByteSize::mib(16) {
        return Err(D::Error::custom(format!("`guest_memory` is {size}; use at least 16MiB, such as \"1GiB\"")));
    }
    Ok(Some(size))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHANNEL_TABLE: &str = "[channels.chat]\nconnector = \"telegram\"\n";

    fn get_parse_error(text: &str) -> String {
        Config::parse(text, "chanbox.toml").unwrap_err().to_string()
    }

    #[test]
    fn paths_are_relative_to_the_config_directory() {
        let config = Config::parse("workspace = \"files\"", "/srv/bot/chanbox.toml").unwrap();
        assert_eq!(config.database, Path::new("/srv/bot/chanbox.db"));
        assert_eq!(config.workspace.unwrap(), Path::new("/srv/bot/files"));
    }

    #[test]
    fn bom_crlf_and_numeric_ids_are_accepted() {
        let text = format!("\u{feff}{CHANNEL_TABLE}allow_from = [100200300, -1001, \"@test:example.org\"]\n");
        let config = Config::parse(&text.replace('\n', "\r\n"), "chanbox.toml").unwrap();
        assert_eq!(config.channels["chat"].allow_from, ["100200300", "-1001", "@test:example.org"]);
    }

    #[test]
    fn errors_include_line_and_column() {
        for (text, expected) in [
            ("\ninbox_limt = 5", "chanbox.toml:2:1: unknown field `inbox_limt`, expected one of"),
            ("inbox_limit = 0", "chanbox.toml:1:15: invalid value: integer `0`"),
            (CHANNEL_TABLE, "chanbox.toml:1:1: missing field `allow_from`"),
            (&format!("{CHANNEL_TABLE}allow_from = [1.5]"), "chanbox.toml:3:15: invalid type: floating point"),
            (&format!("{CHANNEL_TABLE}allow_from = true"), "chanbox.toml:3:14: invalid type: boolean"),
            ("[channels.\"a b\"]", "`a b` is not a channel name"),
        ] {
            assert!(get_parse_error(text).contains(expected), "{}", get_parse_error(text));
        }
    }

    #[test]
    fn single_sender_id_is_accepted_without_an_array() {
        for (value, expected) in [("7001", "7001"), ("-7001", "-7001"), ("\" 7001 \"", "7001"), ("\"*\"", "*")] {
            let config = Config::parse(&format!("{CHANNEL_TABLE}allow_from = {value}"), "chanbox.toml").unwrap();
            assert_eq!(config.channels["chat"].allow_from, [expected]);
        }
    }

    #[test]
    fn comma_separated_sender_ids_are_rejected() {
        for value in ["[\"7001, 7002\"]", "\"7001,7002\""] {
            let message = get_parse_error(&format!("{CHANNEL_TABLE}allow_from = {value}"));
            assert!(message.starts_with("chanbox.toml:3:") && message.contains("contains a comma"), "{message}");
        }
    }

    #[test]
    fn type_errors_show_the_accepted_form() {
        let channel = format!("{CHANNEL_TABLE}allow_from = []\n");
        for (text, expected) in [
            ("inbox_limit = \"1000\"", "a positive integer without quotes"),
            ("serve.approval_timeout = 180", "with a unit, such as \"180s\""),
            ("serve.approval_timeout = \"180\"", "with a unit, such as \"180s\""),
            ("serve.hosts = \"bot.example\"", "an array, such as ["),
            ("guest_memory = 512", "use at least 16MiB, such as \"1GiB\""),
            ("serve = 1", "expected a table"),
            ("monitor_address = 9187", "such as \"127.0.0.1:8765\""),
            ("monitor_address = \"localhost:9187\"", "such as \"127.0.0.1:8765\""),
            (&format!("{channel}notices = \"true\""), "true or false, without quotes"),
            (&format!("{channel}limits.send_timeout = 10"), "with a unit, such as \"180s\""),
            (&format!("{channel}limits.fuel = \"1000\""), "a non-negative integer without quotes"),
            #[cfg(feature = "agent")]
            ("agent.timeout = 180", "with a unit, such as \"180s\""),
        ] {
            let message = get_parse_error(text);
            let location = format!("chanbox.toml:{}:", text.lines().count());
            assert!(message.starts_with(&location) && message.contains(expected), "{message}");
        }
    }

    #[test]
    fn debug_output_omits_inline_secrets() {
        let text = format!("{CHANNEL_TABLE}allow_from = []\nconfig.token = \"inline-value\"");
        assert!(!format!("{:?}", Config::parse(&text, "chanbox.toml").unwrap()).contains("inline-value"));
    }

    #[test]
    fn syntax_error_does_not_echo_the_source_line() {
        let message = get_parse_error(&format!("{CHANNEL_TABLE}config = {{ token = unquoted-credential }}"));
        assert!(message.starts_with("chanbox.toml:3:") && !message.contains("unquoted-credential"), "{message}");
    }
}
