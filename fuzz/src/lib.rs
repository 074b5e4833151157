//! The properties that the fuzz targets check. `make fuzz` runs them.
//!
//! The parsers are private, and their crates depend on wasmtime and SQLite. This crate therefore compiles the parsers'
//! source files as its own modules, and supplies the few types that those files import from elsewhere.

#![allow(dead_code, unused_imports, unfulfilled_lint_expectations, reason = "the modules come from other crates")]

extern crate self as chanbox_core;

#[path = "../../host/sandbox/src/auth/mod.rs"]
mod auth;
mod checks;
mod contract;
mod gate;
#[path = "../../host/sandbox/src/manifest/mod.rs"]
mod manifest;
mod redact;
mod util;

mod component {
    pub type Limits = ();
}

pub use self::{
    checks::{check_masker, check_splitter, check_templates},
    gate::{check_json_scanner, check_url_patterns},
};
use self::{contract::*, redact::*, util::*};
