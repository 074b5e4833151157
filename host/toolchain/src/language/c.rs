use std::path::{Path, PathBuf};

use chanbox_sandbox::CONTRACT_VERSION;
use include_dir::{Dir, include_dir};

use super::{COMPILED_PATH, SDK_DIRECTORY, Toolchain};
use crate::{Error, Result, contract::Contract, files::FileSet, tool::Tool};

pub(super) static TOOLCHAIN: Toolchain = Toolchain {
    name: "c",
    marker_file: "connector.c",
    main_source_path: "connector.c",
    template: &include_dir!("$CARGO_MANIFEST_DIR/embedded/templates/c"),
    collect_sdk_files,
    compile,
};

const INSTALL_COMMAND: &str =
    "apt install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32 (or put wasi-sdk's bin on the PATH)";
const COMPILERS: [Tool; 2] = [
    Tool { program: "clang-19", local_bin_directory: None, install_command: INSTALL_COMMAND },
    Tool { program: "clang", local_bin_directory: None, install_command: INSTALL_COMMAND },
];
const TARGET_FLAG: &str = "--target=wasm32-wasi";

fn collect_sdk_files() -> FileSet {
    static SOURCES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/c");
    let shorten_name = |name| (format!("chanbox:connector/{name}@{CONTRACT_VERSION}"), format!("wit_{name}"));
    let options = wit_bindgen_c::Opts {
        no_object_file: true,
        rename_world: Some("wit".into()),
        rename: ["types", "host", "inbox", "scratch", "files", "http", "websocket"].map(shorten_name).into(),
        ..Default::default()
    };
    let bindings = Contract::load().generate_bindings(options.build());
    let sources = FileSet::default().with_directory("", &SOURCES);
    bindings
        .into_iter()
        .fold(sources, |files, (name, text)| files.with_file(format!("generated/{name}"), text.into_bytes()))
}

fn compile(directory: &Path) -> Result<PathBuf> {
    let has_runtime = |clang: &&Tool| {
        clang.prints_existing_path(directory, &[TARGET_FLAG, "-print-libgcc-file-name"]).unwrap_or(false)
    };
    let missing_error = Error::MissingTool { tool: "clang for WebAssembly", install_command: INSTALL_COMMAND };
    let clang = COMPILERS.iter().find(has_runtime).ok_or(missing_error)?;
    // Every project has a compile_flags.txt, so that the build, an editor and clang-tidy use the same flags.
    let mut command = clang.build_command(directory, &["@compile_flags.txt", "-o", COMPILED_PATH]);
    command.args(["-mexec-model=reactor", "-Wl,--strip-debug,--stack-first"]);
    clang.run_command(command.args(list_sources(directory)?).args(list_sources(&directory.join(SDK_DIRECTORY))?))?;
    Ok(directory.join(COMPILED_PATH))
}

fn list_sources(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = directory.read_dir().map_err(Error::io("read", directory))?.flatten().map(|entry| entry.path());
    let mut sources: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|extension| extension == "c")).collect();
    sources.sort();
    Ok(sources)
}
