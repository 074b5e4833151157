//! Assembles a host from a [`Config`](crate::Config).
//!
//! [`Config::listener`](crate::Config::listener) assembles the channels, the store, and the webhook and monitoring
//! servers. With the features `agent` and `server`, `HostBuilder` adds the agent, routing and an operator interface,
//! as the commands `run`, `serve`, `tui` and `mcp` do.

#[cfg(all(feature = "agent", feature = "server"))]
mod builder;
#[cfg(all(feature = "agent", feature = "server"))]
mod ignored_settings;
mod listener;
#[cfg(all(feature = "agent", feature = "server"))]
mod running;
#[cfg(feature = "server")]
mod servers;
#[cfg(all(test, feature = "agent", feature = "server"))]
mod tests;

#[cfg(all(feature = "agent", feature = "server"))]
pub use self::{
    builder::{HostBuilder, Interface, PreparedHost},
    running::{Host, HostError},
};
