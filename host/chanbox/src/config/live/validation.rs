//! Authorizes a channel change. No change may read an environment variable or a file, or expose a stored secret to a
//! new origin or to the connector.

use chanbox_core::{AdminError, ChangeSource, ChannelChange, ChannelName, Escaped, JsonObject};
use chanbox_sandbox::{Connector, Digest, Manifest};

use crate::config::{ChannelConfig, Config, ConfigError, ConnectorSource, SecretSource, review};

/// The effects of an authorized change.
pub struct ValidatedChange {
    /// The new connector and its digest, if the change replaces the connector.
    pub connector: Option<(ConnectorSource, Option<Digest>)>,
    /// The channel's new `config`, without the secrets that the change sets or clears.
    pub config: JsonObject,
}

pub fn validate_change(
    config: &Config,
    name: &ChannelName,
    change: &ChannelChange,
    change_source: ChangeSource,
) -> Result<ValidatedChange, AdminError> {
    let old_channel = config.channels.get(name);
    let old_connector = old_channel.and_then(|channel| channel.read_approved_connector(config.directory()).ok());
    let old_fields = old_channel.map(|channel| channel.config.clone()).unwrap_or_default();
    let replacement = resolve_new_connector(name, old_channel, change, change_source)?;
    let connector = match (&replacement, &old_connector) {
        (Some((source, digest)), _) => source
            .read_pinned(config.directory(), digest.as_ref())
            .map_err(|error| ConfigError::from_channel_error(name, error))?,
        (None, Some(connector)) => connector.clone(),
        // A channel whose connector file is missing can still be disabled.
        (None, None) if change.config.is_none() && change.secrets.is_empty() => {
            return Ok(ValidatedChange { connector: None, config: old_fields });
        }
        (None, None) => {
            return Err(AdminError::Invalid("the channel's connector cannot be read; set `connector` too".into()));
        }
    };
    let manifest = connector.manifest();
    let fields = merge_fields(manifest, &old_fields, change)?;

    let is_changed = |field: &&str| fields.get(*field) != old_fields.get(*field) || change.secrets.contains_key(*field);
    let changed_origin_field = manifest.origin_fields().into_iter().find(is_changed);
    if let (Some(field), ChangeSource::Agent) = (changed_origin_field, change_source) {
        return Err(AdminError::Forbidden(format!("`{field}` is an origin field, so only the operator can set it")));
    }
    // Unlike `chanbox add`, a change cannot accept an upgrade flag: its requester may not know the stored secret.
    let old_manifest = old_connector.as_ref().map(|connector| connector.manifest());
    let mut stored_fields = fields.iter().filter(|(field, _)| change.config.is_none() || manifest.is_secret(field));
    let exposed_field = stored_fields.find(|&(field, value)| {
        let stored = JsonObject::from_iter([(field.clone(), value.clone())]);
        (changed_origin_field.is_some() && manifest.is_secret(field))
            || !manifest.list_upgrade_flags(old_manifest, &stored).is_empty()
    });
    if let Some((field, _)) = exposed_field {
        let field = Escaped::truncated(field, 64);
        return Err(AdminError::Forbidden(format!(
            "this change would expose the stored `{field}` to a new origin, request field or connector; set it again or clear it in `secrets`, or edit the config file"
        )));
    }
    if replacement.is_some() {
        check_flags(&connector, &change.accept)?;
    }
    Ok(ValidatedChange { connector: replacement, config: fields })
}

/// Returns the connector that `change` names, or `None` if the channel already uses it.
fn resolve_new_connector(
    name: &ChannelName,
    old_channel: Option<&ChannelConfig>,
    change: &ChannelChange,
    change_source: ChangeSource,
) -> Result<Option<(ConnectorSource, Option<Digest>)>, AdminError> {
    let source = change.connector.clone().map(ConnectorSource::from).or_else(|| Some(old_channel?.connector.clone()));
    let source = source
        .ok_or_else(|| AdminError::Invalid(format!("channel `{name}` does not exist; set `connector` to add it")))?;
    let digest = change.sha256.as_deref().map(str::parse::<Digest>).transpose();
    let digest = digest.map_err(|error| AdminError::Invalid(format!("`sha256`: {error}")))?;
    if old_channel.is_some_and(|channel| channel.connector == source && (digest.is_none() || digest == channel.sha256))
    {
        return Ok(None);
    }
    if change_source == ChangeSource::Agent && (old_channel.is_some() || matches!(source, ConnectorSource::File(_))) {
        return Err(AdminError::Forbidden(
            "only the operator can grant a connector file or replace a connector".into(),
        ));
    }
    Ok(Some((source, digest)))
}

fn check_flags(connector: &Connector, accepted_names: &[String]) -> Result<(), AdminError> {
    let flags = review::list_required_flags(connector);
    let names = review::list_unaccepted_names(&flags, accepted_names);
    if names.is_empty() {
        return Ok(());
    }
    Err(AdminError::Forbidden(format!(
        "the connector's grant is flagged; review it with `chanbox inspect`, and list these names in `accept`: {}",
        names.join(", ")
    )))
}

fn merge_fields(
    manifest: &Manifest,
    old_fields: &JsonObject,
    change: &ChannelChange,
) -> Result<JsonObject, AdminError> {
    let mut fields = old_fields.clone();
    if let Some(plain_fields) = &change.config {
        fields.retain(|field, _| manifest.is_secret(field));
        for (field, value) in plain_fields.iter().filter(|(_, value)| !value.is_null()) {
            let field_name = Escaped::truncated(field, 64);
            if SecretSource::parse_reference(value).is_some() {
                return Err(AdminError::Forbidden(format!(
                    "`{field_name}` references a variable or a file, which is allowed only in the config file"
                )));
            }
            if manifest.is_secret(field) {
                return Err(AdminError::Invalid(format!("`{field_name}` is a secret; set it in `secrets`")));
            }
            fields.insert(field.clone(), value.clone());
        }
    }
    for (field, value) in &change.secrets {
        if !manifest.is_secret(field) && !value.expose().is_empty() {
            return Err(AdminError::Invalid(format!(
                "the connector has no secret `{}`",
                Escaped::truncated(field, 64)
            )));
        }
        fields.remove(field);
    }
    Ok(fields)
}
