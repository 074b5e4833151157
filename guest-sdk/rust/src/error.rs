use std::{fmt, time::Duration};

use crate::{ErrorKind, bindings::chanbox::connector::types};

/// The result of a connector's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error of a connector call. `?` converts any [`std::error::Error`] to a [transient](Error::failed) one.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    /// The category, which determines how the host handles the error.
    pub kind: ErrorKind,
    /// The cause, and the corrective action if there is one.
    pub message: String,
    /// The retry delay that the service requested.
    pub retry_after: Option<Duration>,
    /// The message ids of the parts that were delivered before the failure.
    pub delivered: Vec<String>,
}

impl Error {
    /// Creates an error of the given `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, delivered: Vec::new() }
    }

    /// Creates a transient error: a later attempt may succeed.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Creates an error that requires the operator. It parks the channel.
    pub fn fatal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Fatal, message)
    }

    /// Creates an error for a response that does not show whether the effect was applied. The host classifies timeouts,
    /// connection resets and 5xx responses itself.
    pub fn outcome_unknown(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::OutcomeUnknown, message)
    }

    /// Creates an error for an unsupported `operation`.
    pub fn unsupported(operation: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("this connector does not support {operation}"))
    }

    /// Sets the retry `delay` that the service requested, if any.
    #[must_use]
    pub fn with_retry_after(self, delay: impl Into<Option<Duration>>) -> Self {
        Self { retry_after: delay.into(), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::failed(error.to_string())
    }
}

impl From<Error> for types::Error {
    fn from(error: Error) -> Self {
        Self {
            kind: error.kind,
            message: error.message,
            retry_after_ms: error.retry_after.map(|delay| delay.as_millis().try_into().unwrap_or(u64::MAX)),
            delivered: error.delivered,
            metadata: String::new(),
        }
    }
}

/// Adds a description of the failed operation to an error or a missing value.
pub trait Context<T> {
    /// Prefixes the error's message with `context`. For an `Option`, `context` is the whole message.
    fn context(self, context: &str) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, context: &str) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { message: format!("{context}: {error}"), ..error }
        })
    }
}

impl<T> Context<T> for Option<T> {
    fn context(self, context: &str) -> Result<T> {
        self.ok_or_else(|| Error::failed(context))
    }
}
