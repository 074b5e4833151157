//! The components in `tests/guests`, built on first use.

use std::{path::Path, process::Command, sync::Once};

const TARGET_DIRECTORY: &str = env!("CHANBOX_GUEST_TARGET_DIR");
const SOURCE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/guests");

/// Returns the name of every test guest.
pub fn list_names() -> Vec<String> {
    let files = std::fs::read_dir(Path::new(SOURCE_DIRECTORY).join("examples")).unwrap();
    files.map(|file| file.unwrap().path().file_stem().unwrap().to_string_lossy().into()).collect()
}

/// Returns the component of the test guest `name`.
pub fn read_wasm(name: &str) -> Vec<u8> {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--locked", "--release", "--examples", "--target", "wasm32-wasip2"]);
        cargo.args(["--config", concat!(env!("CARGO_MANIFEST_DIR"), "/guest-build.toml")]);
        cargo
            .current_dir(SOURCE_DIRECTORY)
            .env("CARGO_TARGET_DIR", TARGET_DIRECTORY)
            .env("CARGO_BUILD_BUILD_DIR", TARGET_DIRECTORY);
        assert!(cargo.status().unwrap().success(), "the test guests did not build");
    });
    std::fs::read(format!("{TARGET_DIRECTORY}/wasm32-wasip2/release/examples/{name}.wasm")).unwrap()
}

/// Replaces each occurrence of `from` in the embedded manifest with `to`, which must have the same length.
pub fn patch_manifest(mut wasm: Vec<u8>, from: &str, to: &str) -> Vec<u8> {
    while let Some(index) = wasm.windows(from.len()).position(|window| window == from.as_bytes()) {
        wasm[index..index + from.len()].copy_from_slice(to.as_bytes());
    }
    wasm
}
