//! Describes a config to the API and the agent, omitting secrets and their sources.

use std::path::Path;

use chanbox_core::{ChannelDescription, ChannelName, Configuration, ConnectorInfo};
use chanbox_sandbox::{Connector, Permissions};
use serde_json::{Value, json};

use crate::{
    bundled,
    config::{ChannelConfig, Config, ConnectorSource, SecretSource},
};

pub fn describe_config(config: &Config, revision: String) -> Configuration {
    let bundled_sources = bundled::NAMES.iter().map(|name| ConnectorSource::Bundled((*name).into()));
    Configuration {
        revision,
        channels: config
            .channels
            .iter()
            .map(|(name, table)| describe_channel(name, table, config.directory()))
            .collect(),
        connectors: bundled_sources
            .filter_map(|source| Some(describe_connector(&source, &source.read(config.directory()).ok()?)))
            .collect(),
    }
}

fn describe_channel(name: &ChannelName, table: &ChannelConfig, directory: &Path) -> ChannelDescription {
    let connector = table.read_approved_connector(directory);
    // If the manifest is unreadable, every field is treated as secret.
    let is_secret = |(field, value): &(String, Value)| {
        SecretSource::parse_reference(value).is_some()
            || connector.as_ref().map_or(true, |connector| connector.manifest().is_secret(field))
    };
    let (secrets, config): (Vec<_>, Vec<_>) = table.config.clone().into_iter().partition(is_secret);
    ChannelDescription {
        name: name.clone(),
        enabled: table.enabled,
        allow_from: table.allow_from.clone(),
        allow_chats: table.allow_chats.clone(),
        notices: table.notices,
        failure_notices: table.failure_notices,
        auto_reply: table.auto_reply,
        chat_approvals: table.chat_approvals,
        config: config.into_iter().collect(),
        secrets: secrets.into_iter().map(|(field, _)| field).collect(),
        connector: connector.as_ref().ok().map(|connector| describe_connector(&table.connector, connector)),
        problem: connector.err().map(|error| error.to_string()),
        status: None,
    }
}

fn describe_connector(source: &ConnectorSource, connector: &Connector) -> ConnectorInfo {
    let manifest = connector.manifest();
    ConnectorInfo {
        source: source.to_string(),
        name: manifest.name.clone(),
        version: manifest.version.clone(),
        description: manifest.description.clone(),
        sha256: connector.sha256().to_string(),
        config_schema: manifest.config.clone(),
        origin_fields: manifest.origin_fields().into_iter().map(String::from).collect(),
        permissions: json!(Permissions::from_manifest(manifest)),
    }
}
