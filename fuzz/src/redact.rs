#[path = "../../host/core/src/redact/matcher/mod.rs"]
mod matcher;
#[path = "../../host/core/src/redact/stream_masker.rs"]
mod stream_masker;

pub use self::matcher::CredentialGuard;
pub(crate) use self::stream_masker::StreamMasker;
