//! The properties of the parsers outside the gate.

mod masker;
mod splitter;
mod templates;

pub use self::{masker::check_masker, splitter::check_splitter, templates::check_templates};
