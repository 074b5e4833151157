//! Reads a component's manifest sections and exported interfaces, and appends a manifest section.

use wasmparser::{Parser, Payload};

use super::{CONTRACT_VERSION, error::LoadError};

const MANIFEST_SECTION: &str = "chanbox-manifest";
const CONTRACT_PREFIX: &str = "chanbox:connector/";

pub(super) struct Sections<'a> {
    /// Collected at any depth, since a compiler puts a custom section into the core module that it emits.
    pub manifests: Vec<&'a [u8]>,
    /// The contract interfaces that the component exports.
    pub interfaces: Vec<String>,
}

impl<'a> Sections<'a> {
    pub fn parse(wasm: &'a [u8]) -> Result<Self, LoadError> {
        if !Parser::is_component(wasm) {
            let reason =
                if Parser::is_core_wasm(wasm) { "the file is a core module" } else { "the file is not WebAssembly" };
            return Err(LoadError::NotAComponent(reason.into()));
        }
        let mut sections = Self { manifests: Vec::new(), interfaces: Vec::new() };
        let mut depth = 0;
        for payload in Parser::new(0).parse_all(wasm) {
            match payload? {
                Payload::Version { .. } => depth += 1,
                Payload::End(_) => depth -= 1,
                Payload::CustomSection(section) if section.name() == MANIFEST_SECTION => {
                    sections.manifests.push(section.data());
                }
                Payload::ComponentImportSection(imports) if depth == 1 => {
                    for import in imports {
                        let name = import?.name.name;
                        parse_contract_interface(name)?;
                        if name.starts_with("wasi:") && name.contains("@0.3.") {
                            return Err(LoadError::WasiVersion(name.to_owned()));
                        }
                    }
                }
                Payload::ComponentExportSection(exports) if depth == 1 => {
                    for export in exports {
                        sections.interfaces.extend(parse_contract_interface(export?.name.name)?.map(str::to_owned));
                    }
                }
                _ => {}
            }
        }
        Ok(sections)
    }
}

/// Returns the interface in `name`, or `None` outside the contract. Fails on an unsupported contract version.
fn parse_contract_interface(name: &str) -> Result<Option<&str>, LoadError> {
    let Some(qualified) = name.strip_prefix(CONTRACT_PREFIX) else { return Ok(None) };
    let (interface, version) = qualified.split_once('@').unwrap_or((qualified, "(none)"));
    let parse_major_minor = |version: &str| {
        let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
        numbers.next().flatten().zip(numbers.next().flatten())
    };
    match parse_major_minor(version).zip(parse_major_minor(CONTRACT_VERSION)) {
        Some((required, supported)) if required.0 == supported.0 && required.1 <= supported.1 => Ok(Some(interface)),
        _ => Err(LoadError::ContractVersion(version.to_owned())),
    }
}

pub(super) fn append_manifest_section(wasm: &mut Vec<u8>, manifest: &str) {
    let section = wasm_encoder::CustomSection { name: MANIFEST_SECTION.into(), data: manifest.as_bytes().into() };
    wasm_encoder::ComponentSection::append_to_component(&section, wasm);
}
