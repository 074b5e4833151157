//! The chanbox connector SDK for Rust. Implement [`Connector`], call [`export!`], and build a `cdylib` for
//! `wasm32-wasip2`.
//!
//! ```no_run
//! use chanbox_guest::{Connector, Delivery, Outbound, Result, deliver, http};
//!
//! /// The channel's `config`. Each secret is a placeholder, which the host substitutes in outgoing requests.
//! #[derive(serde::Deserialize)]
//! struct Example {
//!     token: String,
//! }
//!
//! impl Connector for Example {
//!     fn send(&self, message: &Outbound) -> Result<Delivery> {
//!         let url = format!("https://chat.example.com/rooms/{}/messages", http::segment(&message.destination));
//!         deliver(&message.parts, |_, text| {
//!             let request = http::post(&url).bearer(&self.token).json(&serde_json::json!({ "text": text }));
//!             request.send()?.error_for_status()?.receipt()
//!         })
//!     }
//! }
//! ```
//!
//! The host splits text, encodes multipart bodies, refreshes the typing indicator and restarts `listen` with backoff.
//! Every call except `listen` runs in a new instance: share state through [`Connection`] or [`scratch`].

pub mod actions;
mod backlog;
#[doc(hidden)]
pub mod bindings;
pub mod cache;
pub mod catch_up;
mod command;
mod connector;
mod delivery;
mod draft;
mod error;
#[doc(hidden)]
pub mod export;
mod file;
pub mod host;
pub mod http;
pub mod inbox;
pub mod log;
#[cfg(feature = "markdown")]
pub mod markdown;
mod metadata;
pub mod notice;
pub mod scratch;
pub mod task_queue;
pub mod websocket;

pub use bindings::chanbox::connector::types::{
    ActivityState, Attachment, Command, Connection, Decision, Delivery, Entry, ErrorKind, ExecutionEvent, File, Format,
    Header, Message, Outbound, Phase, Reject, Verdict, WebhookRequest,
};
pub use command::HOST_COMMANDS;
pub use connector::{Action, Connector};
pub use delivery::{Piece, deliver, deliver_merged};
pub use error::{Context, Error, Result};
pub use metadata::{MAX_QUOTE_BYTES, MessageMetadata, Quote};
