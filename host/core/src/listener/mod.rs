//! Assembles the components into a running host, and shuts it down.

mod builder;
mod error;
mod handle;
mod lifecycle;
mod status_publisher;

pub use self::{
    builder::{DEFAULT_CONCURRENCY, ListenerBuilder},
    error::ListenError,
    handle::Listener,
};
