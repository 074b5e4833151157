//! Generates and edits config text: a new file, a channel's table from its manifest, and a connector replacement.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use chanbox_core::{Capability, ChannelName, Escaped};
use chanbox_sandbox::{Connector, Manifest};
use serde_json::Value;
use tempfile::NamedTempFile;
use toml_edit::{DocumentMut, Item, Key};

use super::{ConfigError, ConnectorSource};

/// The default environment variable for the model's key in a new config.
pub const MODEL_KEY_VARIABLE: &str = "OPENAI_API_KEY";

const MAX_COMMENT_CHARS: usize = 200;

/// The `[agent]` settings of a new config.
#[derive(Clone, Copy, Debug)]
pub struct InitialAgent<'a> {
    /// The value of `base_url`.
    pub base_url: &'a str,
    /// The value of `api`. `None` leaves the default.
    pub api: Option<&'a str>,
    /// The value of `model`. `None` selects the echo agent, and writes the other settings as comments.
    pub model: Option<&'a str>,
    /// The environment variable that contains the key, if the server needs one.
    pub key_variable: Option<&'a str>,
}

/// Returns the text of a new config without channels.
pub fn build_initial_config(agent: InitialAgent<'_>) -> String {
    let mut lines = vec![format!("base_url = {}", quote_string(agent.base_url))];
    lines.extend(agent.api.map(|api| format!("api = {}", quote_string(api))));
    lines.push(format!("model = {}", quote_string(agent.model.unwrap_or("..."))));
    lines.extend(agent.key_variable.map(|variable| format!("api_key = {{ env = {} }}", quote_string(variable))));
    lines.push(
        r#"reply = "text" # Sends the model's final text. With "tool", only its channel_send calls are sent."#.into(),
    );
    let agent = if agent.model.is_some() {
        lines.join("\n")
    } else {
        let comment = "# Repeats each message. For a model, replace `kind` with the lines below it.";
        format!("{comment}\nkind = \"echo\"\n# {}", lines.join("\n# "))
    };
    format!("# Paths are relative to this file.\ndatabase = \"chanbox.db\"\n\n[agent]\n{agent}\n")
}

/// A config with one more channel, and the values that the operator must supply before that channel can run.
#[derive(Debug, Default)]
pub struct AddedChannel {
    /// The whole config.
    pub text: String,
    /// The environment variables that contain the channel's secrets.
    pub variables: Vec<String>,
    /// Required settings for which the connector has no default.
    pub unset_fields: Vec<String>,
    /// True if the service must be configured with the webhook URL.
    pub receives_webhooks: bool,
    /// True if a sender can send `/pair`.
    pub supports_pairing: bool,
}

/// Appends a table for `connector` to the config `text`. Its `allow_from` is empty.
pub fn add_channel(text: &str, name: &ChannelName, source: &ConnectorSource, connector: &Connector) -> AddedChannel {
    let manifest = connector.manifest();
    let table = format!("channels.{}", Key::new(name.as_str()));
    let mut lines =
        vec![String::new(), format!("[{table}]"), format!("connector = {}", quote_string(&source.to_string()))];
    // An untrusted connector chooses its field names, and must not select an existing variable such as OPENAI_API_KEY.
    let mut prefix = name.to_string();
    if matches!(source, ConnectorSource::File(_)) {
        lines.push(format!("sha256 = \"{}\"", connector.sha256()));
        prefix.insert_str(0, "chanbox_");
    }
    lines.push(
        "# Sender ids to admit, or [\"*\"] for everyone, in addition to those that `chanbox senders list` shows."
            .into(),
    );
    lines.push("allow_from = []".into());
    lines.push("# Under `chanbox serve`, a chat's session may answer that chat without your approval.".into());
    lines.extend(["auto_reply = true".into(), String::new(), format!("[{table}.config]")]);

    let mut added = AddedChannel {
        receives_webhooks: manifest.webhook.is_some(),
        supports_pairing: manifest.capabilities.contains(&Capability::Commands),
        ..AddedChannel::default()
    };
    for field in list_fields(manifest) {
        lines.extend(
            field.get_keyword("description").map(|text| format!("# {}", Escaped::truncated(text, MAX_COMMENT_CHARS))),
        );
        let value = if manifest.is_secret(field.name) {
            let mut variable =
                build_variable_name(&format!("{prefix}_{}", field.get_keyword("title").unwrap_or(field.name)));
            while text.contains(&variable) {
                variable.push_str("_2");
            }
            added.variables.extend(field.is_required.then(|| variable.clone()));
            format!("{{ env = \"{variable}\" }}")
        } else if field.is_required {
            // The host trusts a written value as the operator's, even a private address, so the author's is a comment.
            lines.extend(
                field
                    .format_example()
                    .map(|example| format!("# For example: {}", Escaped::truncated(&example, MAX_COMMENT_CHARS))),
            );
            added.unset_fields.push(field.name.to_owned());
            field.format_empty_value().into()
        } else {
            field.format_example().unwrap_or_else(|| field.format_empty_value().into())
        };
        let setting = format!("{} = {value}", Key::new(field.name));
        lines.push(if field.is_required { setting } else { format!("# {}", Escaped::new(&setting)) });
    }
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    added.text = format!("{}{newline}{}{newline}", text.trim_end(), lines.join(newline));
    added
}

/// Replaces an existing channel's connector, preserving its settings and every comment.
pub fn replace_connector(
    text: &str,
    path: &Path,
    name: &ChannelName,
    source: &ConnectorSource,
    connector: &Connector,
) -> Result<String, ConfigError> {
    let mut document = parse_document(text, path)?;
    let channel = &mut document["channels"][name.as_str()];
    set_value_preserving_comments(&mut channel["connector"], source.to_string());
    if matches!(source, ConnectorSource::File(_)) {
        set_value_preserving_comments(&mut channel["sha256"], connector.sha256().to_string());
    } else if let Some(table) = channel.as_table_like_mut() {
        table.remove("sha256");
    }
    Ok(document.to_string())
}

/// Writes `bytes` to `path`. An existing file is replaced atomically and keeps its permissions. Symlinks are followed.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let directory = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(directory)?;
    let Ok(metadata) = fs::metadata(&path) else { return fs::write(&path, bytes) };
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(metadata.permissions())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}

pub(super) fn parse_document(text: &str, path: &Path) -> Result<DocumentMut, ConfigError> {
    text.parse().map_err(|error: toml_edit::TomlError| ConfigError::at_span(path, text, error.span(), error.message()))
}

pub(super) fn set_value_preserving_comments(item: &mut Item, value: impl Into<toml_edit::Value>) {
    let mut value = value.into();
    if let Some(previous) = item.as_value() {
        *value.decor_mut() = previous.decor().clone();
    }
    *item = Item::Value(value);
}

/// A top-level property of a config schema.
struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    /// True if the schema requires the field and has no default for it.
    is_required: bool,
}

fn list_fields(manifest: &Manifest) -> impl Iterator<Item = Field<'_>> {
    // Of several `anyOf` alternatives, the first is used.
    let required = manifest.config.get("required").or_else(|| manifest.config.get("anyOf")?.pointer("/0/required"));
    let required = required.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    manifest.config_fields().map(move |(name, schema)| Field {
        name,
        schema,
        is_required: required.iter().any(|listed| listed == name) && schema.get("default").is_none(),
    })
}

impl Field<'_> {
    fn get_keyword(&self, keyword: &str) -> Option<&str> {
        self.schema.get(keyword)?.as_str()
    }

    fn format_example(&self) -> Option<String> {
        let example = ["/default", "/examples/0", "/enum/0"].iter().find_map(|pointer| self.schema.pointer(pointer));
        toml::Value::try_from(example?).ok().map(|value| value.to_string())
    }

    fn format_empty_value(&self) -> &'static str {
        match self.get_keyword("type") {
            Some("array") => "[]",
            Some("boolean") => "false",
            Some("integer" | "number") => "0",
            Some("object") => "{}",
            _ => "\"\"",
        }
    }
}

fn build_variable_name(label: &str) -> String {
    label
        .chars()
        .map(|character| if character.is_ascii_alphanumeric() { character.to_ascii_uppercase() } else { '_' })
        .collect()
}

fn quote_string(text: &str) -> String {
    toml_edit::Value::from(text).to_string()
}
