//! The contract's WIT, and the bindings that are generated in process, without an external tool.

use chanbox_sandbox::CONTRACT_VERSION;
use include_dir::{Dir, include_dir};
use wit_bindgen_core::{
    Files, WorldGenerator,
    wit_parser::{Resolve, SourceMap, WorldId},
};

pub(crate) static WIT: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/wit");

pub(crate) const WORLD: &str = "connector";

pub(crate) const EARLIER_VERSIONS: [&str; 1] = ["1.0.0"];

/// The parsed contract and its world.
pub(crate) struct Contract {
    pub resolve: Resolve,
    pub world: WorldId,
}

impl Contract {
    /// Parses the embedded WIT. The world has every export.
    pub fn load() -> Self {
        Self::load_as_version(CONTRACT_VERSION)
    }

    /// Like [`load`](Self::load), with the names of an earlier minor `version`, of which the contract is a superset.
    pub fn load_as_version(version: &str) -> Self {
        let mut sources = SourceMap::new();
        for file in WIT.files() {
            let text = file.contents_utf8().expect("the WIT files are UTF-8");
            sources.push(file.path(), text.replace(&format!("@{CONTRACT_VERSION};"), &format!("@{version};")));
        }
        let mut resolve = Resolve::new();
        let group = sources.parse().map_err(|(_, error)| error).expect("the contract parses");
        let package = resolve.push_group(group).expect("the contract resolves");
        let world = resolve.select_world(&[package], Some(WORLD)).expect("the contract defines the world");
        Self { resolve, world }
    }

    /// Retains the exported interfaces whose full names satisfy `predicate`.
    pub fn retain_exports(&mut self, predicate: impl Fn(&str) -> bool) {
        let mut exports = std::mem::take(&mut self.resolve.worlds[self.world].exports);
        exports.retain(|key, _| predicate(&self.resolve.name_world_key(key)));
        self.resolve.worlds[self.world].exports = exports;
    }

    /// Returns the name and text of each file that `generator` produces.
    pub fn generate_bindings(mut self, mut generator: Box<dyn WorldGenerator>) -> Vec<(String, String)> {
        let mut files = Files::default();
        generator.generate(&mut self.resolve, self.world, &mut files).expect("the generator supports the contract");
        files.iter().map(|(name, text)| (name.to_owned(), String::from_utf8_lossy(text).into_owned())).collect()
    }
}
