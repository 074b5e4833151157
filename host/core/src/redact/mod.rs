//! Keeps secrets out of messages, logs, events and notices.

mod argument_summary;
mod matcher;
mod secret_registry;
mod stream_masker;

pub use self::{argument_summary::Summary, matcher::CredentialGuard};
pub(crate) use self::{secret_registry::SecretRegistry, stream_masker::StreamMasker};
