use crate::{contract::ChannelName, store::StoreError};

/// An operator's request failed, and changed nothing.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AdminError {
    /// No tool call is waiting under that id.
    #[error("approval not found; it may have been decided or have timed out")]
    NoSuchApproval,
    /// The settings have no such channel.
    #[error("there is no channel `{0}`")]
    NoSuchChannel(ChannelName),
    /// The store does not admit that sender.
    #[error("the channel has no admitted sender with that id")]
    NoSuchSender,
    /// The settings have changed since they were read.
    #[error("the configuration has changed since that `revision`; read it again")]
    StaleRevision,
    /// The request is invalid, for the given reason.
    #[error("{0}")]
    Invalid(String),
    /// The requester may not make that change, for the given reason.
    #[error("{0}")]
    Forbidden(String),
    /// The host failed, for the given reason.
    #[error("{0}")]
    Failed(String),
    /// The listener is stopping or has stopped.
    #[error("the host is stopping")]
    Stopped,
    /// The store rejected the request, or failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}
