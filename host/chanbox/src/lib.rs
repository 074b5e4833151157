//! Connects AI agents to chat platforms through sandboxed, untrusted connectors.
//!
//! This is the crate to depend on. The channel contract, dispatcher, store and listener are at the top level,
//! [`sandbox`] loads connectors, and [`Config`] builds all of them from a `chanbox.toml`.
//!
//! | Feature | Adds | Default |
//! |---|---|---|
//! | `agent` | The built-in agents, and the config's `[agent]` table | yes |
//! | `bundled` | The bundled connectors; building them requires the `wasm32-wasip2` target | yes |
//! | `server` | The servers, including the webhook server that [`Config::listener`] starts | yes |

pub mod config;
#[cfg(all(feature = "agent", feature = "server"))]
pub mod doctor;
pub mod host;

pub use async_trait::async_trait;
#[cfg(feature = "agent")]
pub use chanbox_agent as agent;
#[cfg(feature = "bundled")]
pub use chanbox_bundled as bundled;
pub use chanbox_core::*;
pub use chanbox_sandbox as sandbox;
#[cfg(feature = "server")]
pub use chanbox_server as server;
pub use config::{Config, ConfigError};

/// Reads a bundled connector by name, or a `.wasm` file by path, without executing it.
pub fn connector(source: &str) -> Result<sandbox::Connector, config::ChannelConfigError> {
    config::ConnectorSource::from(source.to_owned()).read("".as_ref())
}

#[cfg(not(feature = "bundled"))]
mod bundled {
    pub const NAMES: &[&str] = &[];

    pub fn get_component(_name: &str) -> Option<&'static [u8]> {
        None
    }
}
