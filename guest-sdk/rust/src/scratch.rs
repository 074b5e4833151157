//! An in-memory key-value cache that the channel's instances share. It evicts the oldest entries when full, and is lost
//! when the host exits.

use crate::{Error, Result, bindings::chanbox::connector::scratch};

/// Returns the value of `key`.
pub fn get(key: &str) -> Option<String> {
    scratch::get(key)
}

/// Sets `key` to `value`. Fails only if the entry exceeds the cache's total capacity.
pub fn set(key: &str, value: &str) -> Result<()> {
    scratch::set(key, Some(value)).map_err(Error::failed)
}

/// Removes `key`.
pub fn remove(key: &str) -> Result<()> {
    scratch::set(key, None).map_err(Error::failed)
}
