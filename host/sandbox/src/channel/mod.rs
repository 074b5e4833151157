//! The `Channel` implementation for a sandboxed connector, and the [`Sandbox`] that creates it.

mod call;
mod exports;
mod program;
mod restart;
mod sandbox;
mod sandboxed_channel;

pub use sandbox::{Sandbox, SandboxOptions};
pub use sandboxed_channel::SandboxedChannel;
