/// A request produced no response. The message contains no secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct NetworkError {
    pub kind: NetworkErrorKind,
    pub message: String,
}

/// Mirrors `network-error-kind` in the contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NetworkErrorKind {
    Denied,
    Unreachable,
    TimedOut,
    Broken,
    TooLarge,
}

impl NetworkError {
    pub fn new(kind: NetworkErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
}
