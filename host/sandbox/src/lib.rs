//! Runs an untrusted connector as a [`Channel`](chanbox_core::Channel).
//!
//! A [`Connector`] is a `.wasm` file and its [`Manifest`], parsed without running any code. A [`Sandbox`] binds it to
//! the operator's [`Grant`], runs each call under [`Limits`], and passes all traffic through one egress gate.
//!
//! This crate owns wasmtime and the network. It depends on `chanbox-core` and on no other part of chanbox.
//!
//! Each module imports only the modules listed before it:
//!
//! | Module | Responsibility |
//! |---|---|
//! | `manifest` | Parses and validates `connector.toml`, and describes the permissions that it requests |
//! | `component` | Inspects a `.wasm` file without compiling it, and defines its resource limits |
//! | `auth` | The operator's grant, secrets and their placeholders, and signatures |
//! | `gate` | Authorizes and performs egress, and classifies the outcome of each call |
//! | `runtime` | The wasmtime engine, compilation, and fuel, CPU and memory metering |
//! | `imports` | The host functions that a guest can call |
//! | `channel` | The `Channel` implementation, and the `Sandbox` that creates it |

mod auth;
mod channel;
mod component;
mod gate;
mod imports;
pub mod manifest;
mod runtime;

pub use auth::Grant;
pub use channel::{Sandbox, SandboxOptions, SandboxedChannel};
pub use component::{
    CONTRACT_VERSION, CompileError, Connector, Digest, InvalidDigest, Limits, LoadError, embed_manifest,
};
pub use manifest::{
    Manifest, ManifestError,
    permissions::{Permission, Permissions},
    review::{Change, Flag, GrantSummary},
};
pub use runtime::{CompileLimits, PROGRESS_TARGET};
