//! The host's log. Records that exceed its rate limit are dropped.

use crate::bindings::chanbox::connector::host::{Level, log};

/// Logs diagnostic detail for the connector's author.
pub fn debug(message: &str) {
    log(Level::Debug, message);
}

/// Logs a routine event for the operator.
pub fn info(message: &str) {
    log(Level::Info, message);
}

/// Logs a recoverable failure.
pub fn warn(message: &str) {
    log(Level::Warn, message);
}

/// Logs a failure that requires the operator.
pub fn error(message: &str) {
    log(Level::Error, message);
}
