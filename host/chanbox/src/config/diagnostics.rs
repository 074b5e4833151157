//! Adds a source location and the accepted form to the errors of serde and the sandbox.

use std::{fmt, sync::Arc};

use chanbox_core::{ChannelName, Escaped};
use chanbox_sandbox::{LoadError, Manifest};
use toml_edit::{Document, Item};

use super::{Config, ConfigError};

const SOCKET_ADDRESS_FORM: &str = r#"an IP address and a port, such as "127.0.0.1:8765""#;

/// The text that a config was parsed from. `Debug` omits it, because it may contain inline secrets.
#[derive(Clone, Default)]
pub(super) struct SourceText(pub Arc<str>);

impl fmt::Debug for SourceText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceText").finish_non_exhaustive()
    }
}

/// Rewrites a serde error message in terms of TOML syntax instead of Rust types.
pub(super) fn explain_parse_error(message: &str) -> String {
    if message == "missing field `allow_from`" {
        return format!(r#"{message}; list the sender ids to allow, or write ["*"] to allow every sender"#);
    }
    if message == "invalid socket address syntax" {
        return format!("{message}, expected {SOCKET_ADDRESS_FORM}");
    }
    let Some((actual, expected_type)) = message.rsplit_once(", expected ") else { return message.into() };
    let expected_form = match expected_type {
        // A number without a unit is rejected: other tools read one as seconds or as milliseconds.
        "a duration" => r#"a duration as a string with a unit, such as "180s" or "5m""#,
        "a nonzero usize" | "a nonzero u32" | "a nonzero u64" => "a positive integer without quotes, such as 1000",
        "usize" | "u32" | "u64" => "a non-negative integer without quotes, such as 1000",
        "a boolean" => "true or false, without quotes",
        "a sequence" => r#"an array, such as ["first", "second"]"#,
        "a map" => "a table",
        "socket address" => SOCKET_ADDRESS_FORM,
        _ if expected_type.starts_with("struct ") => "a table",
        _ => expected_type,
    };
    format!("{actual}, expected {expected_form}")
}

impl Config {
    /// Locates a grant error at the key that its message quotes, or else at the channel's table.
    pub(super) fn locate_grant_error(&self, name: &ChannelName, manifest: &Manifest, error: LoadError) -> ConfigError {
        let error = ConfigError::from_channel_error(name, error);
        let text = &*self.source_text.0;
        let Ok(document) = Document::parse(text) else { return error };
        let channels = document.get("channels").and_then(Item::as_table_like);
        let Some((mut key, channel)) = channels.and_then(|channels| channels.get_key_value(name.as_str())) else {
            return error;
        };
        let mut message = error.to_string();
        let reason = message.trim_start_matches(&format!("channel `{name}`")).to_owned();
        let is_quoted = |field: &str| reason.contains(&format!("`{field}`")) || reason.contains(&format!("'{field}'"));
        if is_quoted("allow_from") {
            key = channel.as_table_like().and_then(|table| table.key("allow_from")).unwrap_or(key);
        }
        for section in ["config", "limits", "origins"] {
            let Some(table) = channel.get(section).and_then(Item::as_table_like) else { continue };
            let Some((field, _)) = table.iter().find(|(field, _)| is_quoted(field)) else { continue };
            key = table.key(field).unwrap_or(key);
            // A line appended to the file belongs to its last table, which is usually a channel's `config`.
            if section == "config" && !manifest.config_fields().any(|(declared, _)| declared == field) {
                message += &format!(
                    "; `{}` is in [channels.{name}.config], which accepts only the connector's fields, \
                     so move it if it is a channel key or a top-level key",
                    Escaped::truncated(field, 64)
                );
            }
            break;
        }
        ConfigError::at_span(&self.path, text, key.span(), &message)
    }
}

#[cfg(all(test, feature = "bundled"))]
mod tests {
    use chanbox_sandbox::Sandbox;

    use super::*;

    async fn get_load_error(channel_line: &str, config_lines: &str) -> String {
        let text = format!(
            "[channels.chat]\nconnector = \"telegram\"\nallow_from = []\n{channel_line}\n[channels.chat.config]\n{config_lines}"
        );
        let config = Config::parse(&text, "/bot/chanbox.toml").unwrap();
        let result = config.load_channel(&"chat".parse().unwrap(), &Sandbox::default()).await;
        result.err().expect("the grant is invalid").to_string()
    }

    #[tokio::test]
    async fn grant_errors_are_located_at_their_key() {
        let token_line = format!("token = \"1234:{}\"", "a".repeat(35));

        let message = get_load_error("", &format!("{token_line}\nnotices = true")).await;
        assert!(message.starts_with("/bot/chanbox.toml:7:1: channel `chat`"), "{message}");
        assert!(message.contains("`notices` is in [channels.chat.config]"), "{message}");

        let message = get_load_error("", &format!("{token_line}\nlink_previews = \"no\"")).await;
        assert!(message.starts_with("/bot/chanbox.toml:7:1:") && !message.contains("move it"), "{message}");

        let message = get_load_error("limits.call_timeout = \"0s\"", &token_line).await;
        assert!(message.starts_with("/bot/chanbox.toml:4:"), "{message}");

        let message = get_load_error("", "").await;
        assert!(message.starts_with("/bot/chanbox.toml:1:") && message.contains("token"), "{message}");
    }
}
