//! The operator's API: sessions, input, approvals, senders, and changes to channels while the host runs.

mod channel_manager;
mod configuration;
mod error;
mod input;
mod router;
mod senders;
mod tools;

pub use self::{
    channel_manager::ChannelManager,
    configuration::{
        ChangeSource, ChannelChange, ChannelDescription, ChannelReplacement, Configuration, Configurator, ConnectorInfo,
    },
    error::AdminError,
    input::Input,
    router::{Router, Routing},
    senders::{Revocation, SenderManager},
};
