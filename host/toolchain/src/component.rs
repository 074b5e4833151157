//! Converts a core module, the output of Go, C and most other compilers, into a component.

use std::fmt::Display;

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

use crate::{
    Error, Result,
    contract::{Contract, EARLIER_VERSIONS},
};

/// Wraps a core module with WASI's preview 1 adapter. Any other input is returned unchanged.
pub(crate) fn wrap_core_module(mut wasm: Vec<u8>) -> Result<Vec<u8>> {
    if !Parser::is_core_wasm(&wasm) {
        return Ok(wasm);
    }
    if let Some(Contract { resolve, world }) = infer_world(&wasm).map_err(to_module_error)? {
        let canonical_names = false;
        embed_component_metadata(&mut wasm, &resolve, world, StringEncoding::UTF8, canonical_names)
            .map_err(to_module_error)?;
    }
    let mut encoder = ComponentEncoder::default();
    encoder.validate(true).module(&wasm).map_err(to_module_error)?;
    encoder.adapter(ADAPTER_NAME, ADAPTER).map_err(to_module_error)?.encode().map_err(to_module_error)
}

/// Returns the contract restricted to the interfaces that `module` exports, or `None` if it embeds its own world.
fn infer_world(module: &[u8]) -> wasmparser::Result<Option<Contract>> {
    let mut exported = Vec::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::CustomSection(section) if section.name().starts_with("component-type") => return Ok(None),
            Payload::ExportSection(exports) => {
                for export in exports {
                    exported.extend(export?.name.split_once('#').map(|(interface, _function)| interface));
                }
            }
            _ => {}
        }
    }
    let is_exported = |version: &&str| exported.iter().any(|name| name.ends_with(&format!("@{version}")));
    let mut contract =
        EARLIER_VERSIONS.into_iter().find(is_exported).map_or_else(Contract::load, Contract::load_as_version);
    contract.retain_exports(|interface| exported.contains(&interface));
    Ok(Some(contract))
}

fn to_module_error(error: impl Display) -> Error {
    Error::Module(format!("{error:#}"))
}
