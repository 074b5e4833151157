//! The channel's config and status conditions.

use serde::de::DeserializeOwned;

use crate::{Connection, Context, Error, Result, bindings::chanbox::connector::host, connector::parse_json_object};

/// Returns the channel's config, with defaults applied and each secret replaced by a placeholder.
pub fn config<T: DeserializeOwned>() -> Result<T> {
    parse_json_object(&host::config())
        .map_err(|error| Error::fatal(format!("cannot parse the channel's config: {error}")))
}

/// Returns the result of `open`.
pub fn connection() -> Result<Connection> {
    host::current_connection().context("the channel is not open")
}

/// Sets the condition `key`, which `chanbox status` reports until it is replaced or cleared.
pub fn set_condition(key: &str, message: &str) {
    host::set_condition(key, Some(message));
}

/// Clears the condition `key`.
pub fn clear_condition(key: &str) {
    host::set_condition(key, None);
}

/// Converts `duration` to the contract's timeout in milliseconds, saturating.
pub(crate) fn to_millis(duration: std::time::Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}
