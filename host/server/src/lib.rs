//! The servers of chanbox: webhooks, monitoring, the HTTP API with its console, and MCP.
//!
//! Each server is a protocol adapter over `chanbox-core`, with no channel or session policy of its own.

pub mod access;
pub mod api;
pub mod claims;
pub mod console;
mod limiter;
pub mod mcp;
pub mod monitor;
pub mod openapi;
mod serve;
pub mod webhook;

pub use serve::serve_routes;
