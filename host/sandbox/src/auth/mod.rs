//! The operator's grant and the credentials in it: placeholders, template rendering and signatures.

mod grant;
mod settings;
pub(crate) mod signature;

pub use grant::Grant;
pub(crate) use settings::{Recipient, SecretMode, Settings, SettingsError, TemplateContext, scalar_to_string};
