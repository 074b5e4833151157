use std::{fmt, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Outbound;

/// The result of a send or an action, as the host classified it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The service confirmed every part.
    Sent,
    /// The service rejected a request. Earlier parts may have been delivered.
    Refused,
    /// No side-effecting request was written, so a retry is safe.
    NotSent,
    /// The effect may have happened, so a retry could duplicate it.
    Unknown,
}

/// The cause of a failed channel call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The connector or its service failed. A later retry may succeed.
    Failed,
    /// A failure that needs the operator, such as a revoked token.
    Fatal,
    /// The channel does not support the operation.
    Unsupported,
    /// The caller's request is invalid, and the channel was not called.
    Invalid,
    /// The egress filter denied a request of the connector.
    Denied,
    /// A webhook request failed authentication.
    Unverified,
    /// The connector exceeded a resource limit.
    Limit(Limit),
    /// The connector crashed or violated the contract.
    Trapped,
    /// The caller cancelled.
    Cancelled,
}

/// A resource limit of a connector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Instructions executed.
    Fuel,
    /// The call's deadline, or a listener's share of the processor.
    Time,
    /// Linear memory and tables.
    Memory,
    /// Call depth.
    Stack,
    /// Host resources held at once.
    Handles,
    /// Bytes or nesting in one value that crosses the boundary.
    Size,
    /// The time for which a listener may receive no data from its source.
    Quiet,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fuel => "fuel",
            Self::Time => "time",
            Self::Memory => "memory",
            Self::Stack => "stack",
            Self::Handles => "handle",
            Self::Size => "size",
            Self::Quiet => "quiet",
        })
    }
}

/// A failed channel call.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ChannelError {
    /// The cause.
    pub kind: ErrorKind,
    /// A description that contains no credential.
    pub message: String,
    /// The state of the side effect. Never [`Outcome::Sent`].
    pub outcome: Outcome,
    /// The delay that the service requested before the next attempt.
    pub retry_after: Option<Duration>,
    /// Ids of the parts that were delivered before the failure.
    pub delivered: Vec<String>,
    /// The part of the message that provably did not arrive, if earlier parts did.
    pub undelivered: Option<Box<Outbound>>,
}

impl ChannelError {
    /// Creates an error with the outcome [`Outcome::NotSent`].
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            outcome: Outcome::NotSent,
            retry_after: None,
            delivered: Vec::new(),
            undelivered: None,
        }
    }

    /// Creates a transient error with the outcome [`Outcome::NotSent`].
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Creates an error for an invalid request.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Creates an error for an unsupported `operation`.
    pub fn unsupported(operation: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("this channel does not support {operation}"))
    }

    /// Replaces the outcome.
    #[must_use]
    pub fn with_outcome(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    /// Sets the service's requested delay.
    #[must_use]
    pub fn with_retry_after(self, delay: Duration) -> Self {
        Self { retry_after: Some(delay), ..self }
    }
}
