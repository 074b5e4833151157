use std::io;

use chanbox_sandbox::LoadError;

/// An error that prevented a check from running. A connector that fails a trial is reported in the
/// [`Report`](crate::Report) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    /// A step makes a call that the manifest does not declare, or has invalid arguments.
    #[error("step {number} of the scenario: {reason}")]
    InvalidStep {
        /// The step's position in the scenario, starting at 1.
        number: usize,
        /// The validation error.
        reason: String,
    },
    /// The scenario's `[open]` or `[close]` table is invalid.
    #[error("{0}")]
    InvalidLifecycle(String),
    /// The sandbox rejected the scenario's `config` or `limits`.
    #[error("invalid `config` or `limits` in the scenario: {0}")]
    InvalidGrant(LoadError),
    /// The sandbox failed to load the connector.
    #[error(transparent)]
    Load(LoadError),
    /// The mock server failed to bind a loopback port.
    #[error("cannot start the mock server: {0}")]
    MockServer(io::Error),
}

/// A syntax or validation error in a scenario. Its message includes the line and column.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ParseScenarioError(pub(crate) toml::de::Error);
