//! Creates and builds connector projects: the library behind `chanbox new` and `chanbox build`.
//!
//! The contract, the SDKs and the templates are embedded in this crate, so a [`Project`] builds anywhere with only its
//! language's compiler. It depends on the sandbox to validate its output, and never runs a connector.

mod component;
mod contract;
mod error;
mod files;
mod language;
mod project;
mod tool;

pub use error::Error;
pub use language::{Language, UnknownLanguage};
pub use project::Project;

type Result<T, E = Error> = std::result::Result<T, E>;
