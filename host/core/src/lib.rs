//! The channel contract, and the trusted parts of the host: dispatcher, store, scheduler, runs and the operator's API.
//!
//! Nothing here depends on WebAssembly, HTTP or any one platform. Every other host crate depends on this one.
//!
//! Each module imports only those before it in this order: `util`, `redact`, `contract`, `model`, `store`, `dispatch`,
//! `agent`, `events`, `approvals`, `sessions`, `channels`, `scheduler`, `run`, `listener`, `admin`.

mod admin;
mod agent;
mod approvals;
mod channels;
mod contract;
mod dispatch;
mod events;
mod listener;
mod model;
mod redact;
mod run;
mod scheduler;
mod sessions;
mod store;
#[cfg(test)]
mod tests;
mod util;

pub use tokio_util::sync::CancellationToken;

pub use self::{
    admin::*, agent::*, channels::*, contract::*, dispatch::*, events::*, listener::*, model::*, redact::*, run::*,
    sessions::*, store::*, util::*,
};
