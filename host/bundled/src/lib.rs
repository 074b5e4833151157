//! The connectors in `connectors/`, built as components. They run in the sandbox like third-party connectors.
//!
//! This crate has no dependencies, but building it from the repository requires Rust's `wasm32-wasip2` target.

include!(concat!(env!("OUT_DIR"), "/bundled.rs"));

/// Returns the component of the connector `name`, which is one of [`NAMES`].
pub fn get_component(name: &str) -> Option<&'static [u8]> {
    NAMES.iter().position(|candidate| *candidate == name).map(|index| COMPONENTS[index])
}

/// Returns the `scenario.toml` of the connector `name`, which `chanbox check` runs.
pub fn get_scenario(name: &str) -> Option<&'static str> {
    NAMES.iter().position(|candidate| *candidate == name).and_then(|index| SCENARIOS[index])
}
