use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};

use super::{BINDINGS_DIRECTORY, COMPILED_PATH, SDK_DIRECTORY, Toolchain, WIT_DIRECTORY};
use crate::{Result, contract::WORLD, files::FileSet, tool::Tool};

pub(super) static TOOLCHAIN: Toolchain = Toolchain {
    name: "js",
    marker_file: "package.json",
    main_source_path: "connector.js",
    template: &include_dir!("$CARGO_MANIFEST_DIR/embedded/templates/js"),
    collect_sdk_files,
    compile,
};

const JCO: Tool = Tool {
    program: "jco",
    local_bin_directory: Some("node_modules/.bin"),
    install_command: "npm install (in the connector's directory, with Node.js 26 or later)",
};

fn collect_sdk_files() -> FileSet {
    static SOURCES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/js");
    FileSet::default().with_directory("", &SOURCES)
}

fn compile(directory: &Path) -> Result<PathBuf> {
    // The generated types are only for editors and type checkers.
    JCO.run(
        directory,
        &["guest-types", WIT_DIRECTORY, "--world-name", WORLD, "--out-dir", BINDINGS_DIRECTORY, "--quiet"],
    )?;
    let entry = format!("{SDK_DIRECTORY}/entry.ts");
    let bundle_config = format!("{SDK_DIRECTORY}/rolldown.config.mjs");
    let mut command = JCO
        .build_command(directory, &["componentize", &entry, "--bundle-config", &bundle_config, "--out", COMPILED_PATH]);
    JCO.run_command(command.args(["--wit", WIT_DIRECTORY, "--world-name", WORLD, "--disable", "fetch-event"]))?;
    Ok(directory.join(COMPILED_PATH))
}
