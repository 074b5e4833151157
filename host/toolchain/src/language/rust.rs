use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::Toolchain;
use crate::{Error, Result, files::FileSet, tool::Tool};

pub(super) static TOOLCHAIN: Toolchain = Toolchain {
    name: "rust",
    marker_file: "Cargo.toml",
    main_source_path: "src/lib.rs",
    template: &include_dir!("$CARGO_MANIFEST_DIR/embedded/templates/rust"),
    collect_sdk_files,
    compile,
};

const TARGET: &str = "wasm32-wasip2";
const CARGO: Tool = Tool {
    program: "cargo",
    local_bin_directory: None,
    install_command: "rustup default stable (see https://rustup.rs)",
};
const RUSTC: Tool = Tool { program: "rustc", ..CARGO };

fn collect_sdk_files() -> FileSet {
    static SOURCES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/rust");
    let cargo_manifest: &[u8] = include_bytes!("../../embedded/rust.toml");
    FileSet::default().with_file("Cargo.toml", cargo_manifest).with_directory("src", &SOURCES)
}

/// One line of cargo's JSON output. Only artifact messages have `filenames`.
#[derive(Deserialize)]
struct CargoMessage {
    #[serde(default)]
    filenames: Vec<PathBuf>,
}

fn compile(directory: &Path) -> Result<PathBuf> {
    if !RUSTC.prints_existing_path(directory, &["--print", "target-libdir", "--target", TARGET])? {
        let install_command = "rustup target add wasm32-wasip2";
        return Err(Error::MissingTool { tool: "Rust's WebAssembly target", install_command });
    }
    let arguments = ["build", "--release", "--lib", "--target", TARGET, "--message-format=json-render-diagnostics"];
    let stdout = CARGO.run(directory, &arguments)?;
    // The package itself is built last.
    let messages = stdout.lines().rev().filter_map(|line| serde_json::from_str::<CargoMessage>(line).ok());
    let mut artifacts = messages.flat_map(|message| message.filenames);
    artifacts.find(|path| path.extension().is_some_and(|extension| extension == "wasm")).ok_or(Error::NoArtifact)
}
