//! The inbound path: keeps each channel open and listening, and admits what it receives to the inbox.

mod admission;
mod control;
mod handle;
mod instance;
mod intake_limiter;
mod pairing;
mod policy;
mod registry;
mod senders;
mod supervisor;
mod task;
mod validation;
mod webhooks;

pub(crate) use self::{
    admission::{Admitter, InboxLimits},
    control::{CommandExecutor, CommandReply},
    handle::ChannelHandle,
    instance::ChannelInstance,
    pairing::Pairing,
    registry::{ChannelFailure, ChannelRegistry},
    senders::SenderDirectory,
    supervisor::{StartError, Supervisor},
    validation::encode_message,
    webhooks::receive_webhook,
};
pub use self::{
    policy::{AllowFrom, ChannelPolicy},
    validation::find_validation_error,
    webhooks::WebhookError,
};
