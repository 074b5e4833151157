use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};

use super::{COMPILED_PATH, Toolchain};
use crate::{Result, contract::Contract, files::FileSet, tool::Tool};

pub(super) static TOOLCHAIN: Toolchain = Toolchain {
    name: "go",
    marker_file: "go.mod",
    main_source_path: "connector.go",
    template: &include_dir!("$CARGO_MANIFEST_DIR/embedded/templates/go"),
    collect_sdk_files,
    compile,
};

const GO: Tool = Tool {
    program: "go",
    local_bin_directory: None,
    install_command: "brew install go, or conda install -c conda-forge go-nocgo (1.25 or later; see https://go.dev/dl)",
};

const BINDINGS_PACKAGE: &str = "chanbox/internal/bindings";

fn collect_sdk_files() -> FileSet {
    static MODULE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/go");
    let options = wit_bindgen_go::Opts {
        format: wit_bindgen_go::Format::False,
        pkg_name: Some(BINDINGS_PACKAGE.into()),
        ..Default::default()
    };
    let bindings = Contract::load().generate_bindings(options.build());
    bindings.into_iter().fold(FileSet::default().with_directory("", &MODULE), |files, (name, text)| {
        files.with_file(
            format!("internal/bindings/{name}"),
            text.lines().map(rewrite_import).collect::<String>().into_bytes(),
        )
    })
}

/// Rewrites an import to the SDK's own runtime package, or to the package that implements every export.
fn rewrite_import(line: &str) -> String {
    match line.trim().strip_prefix(&format!("\"{BINDINGS_PACKAGE}/exports/export_")) {
        Some(interface) => format!("export_{} \"chanbox/internal/exports\"\n", interface.trim_end_matches('"')),
        None => line.replace("go.bytecodealliance.org/pkg/wit/", "chanbox/internal/wit/") + "\n",
    }
}

fn compile(directory: &Path) -> Result<PathBuf> {
    // The SDK's allocator needs one function that is private to Go's runtime.
    let arguments = ["build", "-buildmode=c-shared", "-ldflags=-checklinkname=0", "-trimpath", "-o", COMPILED_PATH];
    GO.run_command(GO.build_command(directory, &arguments).envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]))?;
    Ok(directory.join(COMPILED_PATH))
}
