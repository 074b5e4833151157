use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};

use super::{BINDINGS_DIRECTORY, COMPILED_PATH, SDK_DIRECTORY, Toolchain, WIT_DIRECTORY};
use crate::{
    Result,
    contract::WORLD,
    files::{self, FileSet},
    tool::Tool,
};

pub(super) static TOOLCHAIN: Toolchain = Toolchain {
    name: "python",
    marker_file: "connector.py",
    main_source_path: "connector.py",
    template: &include_dir!("$CARGO_MANIFEST_DIR/embedded/templates/python"),
    collect_sdk_files,
    compile,
};

const COMPONENTIZE: Tool = Tool {
    program: "componentize-py",
    local_bin_directory: Some(".venv/bin"),
    install_command: "pip install componentize-py==0.26.0",
};

fn collect_sdk_files() -> FileSet {
    static PACKAGE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/python");
    FileSet::default().with_directory("", &PACKAGE)
}

fn compile(directory: &Path) -> Result<PathBuf> {
    let run_componentize = |arguments: &[&str]| {
        let mut command =
            COMPONENTIZE.build_command(directory, &["--quiet", "--wit-path", WIT_DIRECTORY, "--world", WORLD]);
        let virtualenv = directory.join(".venv");
        // Makes the virtualenv's packages importable even if it is not activated.
        command.envs(virtualenv.exists().then_some(("VIRTUAL_ENV", virtualenv)));
        COMPONENTIZE.run_command(command.args(arguments))
    };
    // These bindings are only for editors and type checkers. `componentize` generates its own.
    files::remove_directory(&directory.join(BINDINGS_DIRECTORY))?;
    run_componentize(&["bindings", BINDINGS_DIRECTORY])?;
    let search_paths = ["--python-path", ".", "--python-path", SDK_DIRECTORY];
    run_componentize(&[&["componentize", "chanbox_entry"][..], &search_paths, &["--output", COMPILED_PATH]].concat())?;
    Ok(directory.join(COMPILED_PATH))
}
