//! The caller's side of a send or an action: its authority, and its record.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::drafts::DraftSlot;
use crate::{
    contract::{Channel, ChannelError, ChannelName, Delivery, Outbound},
    model::{CallOrigin, Chat, SendId},
    util::JsonObject,
};

/// The caller of a send, an action or a tool. The default is unrestricted and unrecorded.
#[derive(Clone, Default)]
pub struct CallContext {
    /// Cancels the call, which still returns and settles its record: as `not_sent` if the channel had not been called,
    /// and otherwise as the channel reports or `unknown`. Dropping the future instead leaves the record unsettled.
    pub cancel: CancellationToken,
    /// The only chat that may be listed or sent to.
    pub owner: Option<Chat>,
    /// Records each attempt.
    pub recorder: Option<Arc<dyn Recorder>>,
    /// The tool call, if a run made it.
    pub invocation: Invocation,
    /// The run's visible draft, which a send may replace.
    pub draft: Option<Arc<DraftSlot>>,
}

/// Proof that a run's tool call is in progress. Only a run creates one, and it expires when the call returns.
#[derive(Clone, Debug, Default)]
pub struct Invocation(Weak<CallOrigin>);

impl Invocation {
    /// Creates an invocation that is valid for as long as `origin` is alive.
    pub(crate) fn new(origin: &Arc<CallOrigin>) -> Self {
        Self(Arc::downgrade(origin))
    }

    /// The position of the call, until it returns.
    pub fn origin(&self) -> Option<CallOrigin> {
        self.0.upgrade().as_deref().cloned()
    }
}

/// Records each send and action before its request is written, so that a crash leaves the outcome `unknown`.
#[async_trait]
pub trait Recorder: Send + Sync {
    /// Called once the attempt has passed validation. `Ok` must mean that the record is durable.
    /// After an error the channel is not called.
    async fn record(&self, attempt: Attempt<'_>) -> Result<SendId, ChannelError>;

    /// Called with the ids of the messages that were sent (none for an action), or with the error. Both are masked.
    async fn settle(&self, id: SendId, attempt: Attempt<'_>, result: Result<&[String], &ChannelError>);
}

/// A validated send or action. It contains no configured secret.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    /// The channel.
    pub channel: &'a ChannelName,
    /// The conversation; empty for an action that is not bound to one.
    pub destination: &'a str,
    /// The operation.
    pub effect: Effect<'a>,
}

/// The operation of an [`Attempt`].
#[derive(Clone, Copy, Debug)]
pub enum Effect<'a> {
    /// Sends this message.
    Send(&'a Outbound),
    /// Runs an action.
    Action {
        /// The action's name.
        name: &'a str,
        /// Its validated arguments.
        arguments: &'a JsonObject,
    },
}

/// A channel that stores its messages inside the host, and so needs the caller's authority.
#[async_trait]
pub trait LocalDelivery: Channel {
    /// Replaces [`Channel::send`]. It is not cancelled, so that the outcome is always known.
    async fn deliver(&self, message: &Outbound, invocation: &Invocation) -> Result<Delivery, ChannelError>;
}
