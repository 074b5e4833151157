use crate::{
    agent::ToolCollision,
    channels::StartError,
    contract::{ChannelError, ChannelName},
    dispatch::BindError,
    store::StoreError,
};

/// A listener did not start, or stopped without being asked to.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListenError {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A channel could not be added.
    #[error(transparent)]
    Bind(#[from] BindError),
    /// The registry already has a tool with the name of a channel tool.
    #[error(transparent)]
    Tool(#[from] ToolCollision),
    /// No channel was added.
    #[error("there are no channels to listen to; add one")]
    NoChannels,
    /// The inbox has input from a channel that this listener does not have. The input is still queued.
    #[error(
        "the inbox has {queued} queued from the channel `{channel}`, which is not configured; \
         restore the channel under that name, or discard its input with `chanbox inbox discard`"
    )]
    MissingChannel {
        /// The name that the input is stored under.
        channel: ChannelName,
        /// The number of queued items.
        queued: usize,
    },
    /// A channel failed, and either the listener was configured to stop on failure or no other source remained.
    #[error("the channel `{channel}` failed: {error}")]
    Channel {
        /// Its name.
        channel: ChannelName,
        /// Its error, with a message that is safe to print.
        error: ChannelError,
    },
    /// The listener is stopping or has stopped.
    #[error("the listener has stopped")]
    Stopped,
}

impl From<StartError> for ListenError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Bind(error) => Self::Bind(error),
            StartError::Stopped => Self::Stopped,
        }
    }
}
