//! An uncommitted edit of the config file. Comments are preserved, and new secrets go to separate files.

use std::{fs, io, path::PathBuf};

use chanbox_core::{AdminError, ChannelChange, ChannelName, Escaped, JsonObject};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::validation::ValidatedChange;
use crate::config::{ChannelConfig, Config, ConfigError, SecretSource, diagnostics::SourceText, edit, secret_file};

pub struct Draft {
    pub config: Config,
    text: String,
    /// Deleted if the draft is dropped without a commit.
    secret_files: Vec<NamedTempFile>,
}

impl Draft {
    pub fn apply_change(
        base: &Config,
        name: &ChannelName,
        change: &ChannelChange,
        validated: &ValidatedChange,
    ) -> Result<Self, AdminError> {
        let mut fields = validated.config.clone();
        let mut secret_files = Vec::new();
        for (field, secret) in change.secrets.iter().filter(|(_, secret)| !secret.expose().is_empty()) {
            let file = secret_file::create(&base.path, secret).map_err(|cause| {
                AdminError::Failed(format!("cannot write a secret file in the config's directory: {cause}"))
            })?;
            fields.insert(field.clone(), json!({ "file": file.path().file_name().and_then(|name| name.to_str()) }));
            secret_files.push(file);
        }
        let old_channel = base.channels.get(name);
        let mut document = parse_document(base)?;
        let table = get_or_insert_table(get_or_insert_table(document.as_table_mut(), "channels"), name.as_str());
        if let Some((source, digest)) = &validated.connector {
            set_value(table, "connector", &source.to_string().into())?;
            set_value(table, "sha256", &json!(digest.map(|digest| digest.to_string())))?;
        }
        let settings = [
            ("allow_from", json!(change.allow_from.as_deref().or(old_channel.is_none().then_some(&[])))),
            ("allow_chats", json!(change.allow_chats)),
            ("enabled", json!(change.enabled)),
            ("notices", json!(change.notices)),
            ("auto_reply", json!(change.auto_reply)),
            ("failure_notices", json!(change.failure_notices)),
            ("chat_approvals", json!(change.chat_approvals)),
        ];
        for (key, value) in settings.iter().filter(|(_, value)| !value.is_null()) {
            set_value(table, key, value)?;
        }
        update_fields(get_or_insert_table(table, "config"), old_channel.map(|channel| &channel.config), &fields)?;
        Self::new(base, &document, secret_files)
    }

    pub fn remove_channel(base: &Config, name: &ChannelName) -> Result<Self, AdminError> {
        let mut document = parse_document(base)?;
        if get_or_insert_table(document.as_table_mut(), "channels").remove(name.as_str()).is_none() {
            return Err(AdminError::NoSuchChannel(name.clone()));
        }
        Self::new(base, &document, Vec::new())
    }

    fn new(base: &Config, document: &DocumentMut, secret_files: Vec<NamedTempFile>) -> Result<Self, AdminError> {
        let text = document.to_string();
        // Errors must not cite line numbers of text that is not on disk.
        let mut config = Config::parse(&text, &base.path).map_err(|error| match error {
            ConfigError::Invalid { message, .. } => AdminError::Invalid(Escaped::new(&message).to_string()),
            error => error.into(),
        })?;
        config.source_text = SourceText::default();
        Ok(Self { config, text, secret_files })
    }

    /// Replaces the config file, and deletes the managed secret files that only `old_config` references.
    pub fn commit(mut self, old_config: &Config) -> io::Result<()> {
        edit::replace_file(&self.config.path, self.text.as_bytes())?;
        self.secret_files.iter_mut().for_each(|file| file.disable_cleanup(true));
        let referenced_paths = list_managed_secret_files(&self.config);
        for path in list_managed_secret_files(old_config).iter().filter(|path| !referenced_paths.contains(path)) {
            let _ = fs::remove_file(old_config.directory().join(path));
        }
        Ok(())
    }
}

fn list_managed_secret_files(config: &Config) -> Vec<PathBuf> {
    let sources = config.channels.values().flat_map(ChannelConfig::list_secret_references);
    let paths = sources.filter_map(|source| match source {
        SecretSource::File(path) if path.to_str().is_some_and(secret_file::is_managed) => Some(path),
        _ => None,
    });
    paths.collect()
}

fn parse_document(config: &Config) -> Result<DocumentMut, AdminError> {
    Ok(edit::parse_document(&config.source_text.0, &config.path)?)
}

/// The document has been validated as a config, so an existing item at `key` is a table or an inline table.
fn get_or_insert_table<'a>(parent: &'a mut dyn TableLike, key: &str) -> &'a mut dyn TableLike {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    parent.get_mut(key).and_then(Item::as_table_like_mut).expect("the config has been validated")
}

/// Modifies only the fields that differ between `old` and `new`.
fn update_fields(table: &mut dyn TableLike, old: Option<&JsonObject>, new: &JsonObject) -> Result<(), AdminError> {
    for removed_field in old.into_iter().flat_map(JsonObject::keys).filter(|field| !new.contains_key(*field)) {
        table.remove(removed_field);
    }
    let mut changed_fields = new.iter().filter(|(field, value)| old.and_then(|old| old.get(*field)) != Some(value));
    changed_fields.try_for_each(|(field, value)| set_value(table, field, value))
}

/// A null `value` removes the key.
fn set_value(table: &mut dyn TableLike, key: &str, value: &Value) -> Result<(), AdminError> {
    if value.is_null() {
        table.remove(key);
        return Ok(());
    }
    let toml_value =
        toml::Value::try_from(value).ok().and_then(|value| value.to_string().parse::<toml_edit::Value>().ok());
    let Some(toml_value) = toml_value else {
        return Err(AdminError::Invalid(format!(
            "`{}` is not representable in TOML: it contains a null, an out-of-range number or excessive nesting",
            Escaped::truncated(key, 64)
        )));
    };
    edit::set_value_preserving_comments(table.entry(key).or_insert(Item::None), toml_value);
    Ok(())
}
