//! Detects changes to a config and to the secret files that it references, without retaining the secrets.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    path::Path,
};

use chanbox_core::{ChannelName, JsonObject};
use serde_json::Value;

use crate::config::{ChannelConfig, Config, SecretSource};

/// Computes hashes under a random key, because the hashed values may contain secrets.
#[derive(Default)]
pub struct Fingerprinter(RandomState);

/// Equal for two versions of a channel if a reload does not need to replace it.
#[derive(Clone, PartialEq)]
pub struct ChannelFingerprint {
    pub table: ChannelConfig,
    secret_hashes: Vec<u64>,
}

/// The hash of each setting that is read only at startup, by dotted key.
pub struct StartupFingerprint(BTreeMap<String, u64>);

impl Fingerprinter {
    pub fn compute_revision(&self, text: &str) -> String {
        format!("{:016x}", self.0.hash_one(text))
    }

    pub fn fingerprint_channels(&self, config: &Config) -> BTreeMap<ChannelName, ChannelFingerprint> {
        let fingerprint_channel = |table: &ChannelConfig| ChannelFingerprint {
            table: table.clone(),
            secret_hashes: table.config.values().map(|value| self.hash_secrets(value, config.directory())).collect(),
        };
        config.channels.iter().map(|(name, table)| (name.clone(), fingerprint_channel(table))).collect()
    }

    pub fn fingerprint_startup_settings(&self, config: &Config) -> StartupFingerprint {
        let hash_value = |value: &Value| self.0.hash_one((value, self.hash_secrets(value, config.directory())));
        let mut settings: JsonObject = toml::from_str(&config.source_text.0).unwrap_or_default();
        settings.remove("channels");
        let mut hashes = BTreeMap::new();
        for (key, value) in settings {
            match &value {
                Value::Object(table) => {
                    hashes.extend(table.iter().map(|(subkey, value)| (format!("{key}.{subkey}"), hash_value(value))));
                }
                _ => {
                    hashes.insert(key, hash_value(&value));
                }
            }
        }
        StartupFingerprint(hashes)
    }

    /// Hashes the current values of the secrets that `value` references. Returns 0 if it references none.
    fn hash_secrets(&self, value: &Value, directory: &Path) -> u64 {
        if let Some(source) = SecretSource::parse_reference(value) {
            return self.0.hash_one(source.read(directory).ok().as_ref().map(|secret| secret.expose()));
        }
        let children = value.as_object().into_iter().flat_map(JsonObject::values);
        children.map(|child| self.hash_secrets(child, directory)).fold(0, u64::wrapping_add)
    }
}

impl StartupFingerprint {
    /// Returns the keys that were added, removed or changed, in alphabetical order.
    pub fn list_changed_keys<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let keys: BTreeSet<_> = self.0.keys().chain(other.0.keys()).map(String::as_str).collect();
        keys.into_iter().filter(|key| self.0.get(*key) != other.0.get(*key)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn changed_startup_keys_are_listed_and_channel_keys_are_not() {
        let directory = tempfile::tempdir().unwrap();
        let fingerprinter = Fingerprinter::default();
        let fingerprint = |text: &str, token: &str| {
            fs::write(directory.path().join("token"), token).unwrap();
            let config = Config::parse(text, directory.path().join("chanbox.toml")).unwrap();
            fingerprinter.fingerprint_startup_settings(&config)
        };
        let text = "inbox_limit = 5\nsession = \"a\"\n[serve]\nconcurrency = 2\ntoken.file = \"token\"\n";
        let original = fingerprint(text, "old");

        let with_channel = format!("# A comment\n{text}[channels.chat]\nconnector = \"telegram\"\nallow_from = []");
        assert!(original.list_changed_keys(&fingerprint(&with_channel, "old")).is_empty());
        assert_eq!(original.list_changed_keys(&fingerprint(text, "new")), ["serve.token"]);
        let edited = text.replace("inbox_limit = 5", "workspace = \"files\"").replace("= 2", "= 3");
        assert_eq!(
            original.list_changed_keys(&fingerprint(&edited, "old")),
            ["inbox_limit", "serve.concurrency", "workspace"]
        );
    }
}
