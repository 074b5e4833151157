use std::time::Duration;

use crate::store::StoreError;

/// The reason that a run did not complete. The text is logged and shown to the operator, never to a chat.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// The model is unavailable for any input. Before a side effect, the input stays queued.
    #[error("the model is unavailable: {message}")]
    Outage {
        /// The cause.
        message: String,
        /// The delay that the provider requested.
        retry_after: Option<Duration>,
    },
    /// The store failed. Before a side effect, the input stays queued.
    #[error("{0}")]
    Storage(String),
    /// The input becomes `failed`, and the next one runs.
    #[error("{0}")]
    Failed(String),
    /// The input expected a reply, and none was delivered or declined. The input becomes `unanswered`.
    #[error("{0}")]
    Unanswered(String),
    /// The agent crashed or disappeared, so the run's effects are unknown. The input becomes `interrupted`.
    #[error("{0}")]
    Interrupted(String),
    /// The run was cancelled.
    #[error("the run was cancelled")]
    Cancelled,
}

impl From<StoreError> for AgentError {
    fn from(error: StoreError) -> Self {
        Self::Storage(error.to_string())
    }
}
