//! Language-specific build steps, with one module for each language.

mod c;
mod go;
mod js;
mod python;
mod rust;

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use include_dir::Dir;

use crate::{Result, files::FileSet};

// Paths relative to the project directory. The templates also refer to them.
pub(crate) const SDK_DIRECTORY: &str = ".chanbox/sdk";
const WIT_DIRECTORY: &str = ".chanbox/sdk/wit";
const BINDINGS_DIRECTORY: &str = ".chanbox/bindings";
const COMPILED_PATH: &str = ".chanbox/compiled.wasm";

/// A language that has an SDK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Built by cargo.
    Rust,
    /// Built by componentize-py.
    Python,
    /// JavaScript or TypeScript, built by jco.
    Js,
    /// Built by the standard Go compiler.
    Go,
    /// Built by clang.
    C,
}

pub(crate) struct Toolchain {
    name: &'static str,
    /// The file whose presence identifies a project in this language.
    marker_file: &'static str,
    main_source_path: &'static str,
    pub template: &'static Dir<'static>,
    pub collect_sdk_files: fn() -> FileSet,
    /// Compiles the project in an absolute directory, and returns the path of its component or core module.
    pub compile: fn(&Path) -> Result<PathBuf>,
}

impl Language {
    /// Every language.
    pub const ALL: [Self; 5] = [Self::Rust, Self::Python, Self::Js, Self::Go, Self::C];

    /// Returns the value of `--lang` for this language.
    pub fn name(self) -> &'static str {
        self.toolchain().name
    }

    /// Returns the relative path of the main source file in a new project.
    pub fn main_source_path(self) -> &'static str {
        self.toolchain().main_source_path
    }

    pub(crate) fn marker_file(self) -> &'static str {
        self.toolchain().marker_file
    }

    pub(crate) fn detect(directory: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|language| directory.join(language.marker_file()).is_file())
    }

    pub(crate) fn toolchain(self) -> &'static Toolchain {
        match self {
            Self::Rust => &rust::TOOLCHAIN,
            Self::Python => &python::TOOLCHAIN,
            Self::Js => &js::TOOLCHAIN,
            Self::Go => &go::TOOLCHAIN,
            Self::C => &c::TOOLCHAIN,
        }
    }
}

/// The parsed string is not the [name](Language::name) of a language.
#[derive(Debug, thiserror::Error)]
#[error("unknown language; expected one of {}", Language::ALL.map(Language::name).join(", "))]
pub struct UnknownLanguage;

impl FromStr for Language {
    type Err = UnknownLanguage;

    fn from_str(name: &str) -> Result<Self, UnknownLanguage> {
        Self::ALL.into_iter().find(|language| language.name() == name).ok_or(UnknownLanguage)
    }
}
