//! Builds the bundled connectors, always in release mode, and writes the table that embeds them.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Each name is a directory in `connectors/` that contains a package of the same name.
const NAMES: &[&str] = &[
    "telegram", //
    "slack", "discord", "matrix", "github", "webhook",
];

const TARGET: &str = "wasm32-wasip2";
const TARGET_DIR_VARIABLE: &str = "CHANBOX_GUEST_TARGET_DIR";
const SHARED_SOURCES: &[&str] =
    &["wit", "guest-sdk/rust/Cargo.toml", "guest-sdk/rust/src", "connectors/Cargo.toml", "connectors/Cargo.lock"];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = bundle_connectors() {
        println!("cargo::error={error}");
    }
}

fn bundle_connectors() -> Result<()> {
    let package_directory = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let output_directory = PathBuf::from(env::var("OUT_DIR")?);
    // Only a packaged crate has this file. It lacks the connector sources, so `make dist` adds prebuilt components.
    let is_packaged = package_directory.join("Cargo.toml.orig").exists();
    let component_directory = if is_packaged {
        package_directory.join("prebuilt")
    } else {
        build_from_source(&package_directory.join("../.."), &output_directory)?
    };
    let scenario_directory =
        if is_packaged { package_directory.join("prebuilt") } else { package_directory.join("../../connectors") };

    let mut components = String::new();
    let mut scenarios = Vec::new();
    for name in NAMES {
        // Copied because other builds also write to the guest target directory.
        let file = format!("{}.wasm", name.replace('-', "_"));
        fs::copy(component_directory.join(&file), output_directory.join(&file))
            .map_err(|error| format!("{}/{file}: {error}", component_directory.display()))?;
        components += &format!("include_bytes!({file:?}), ");
        scenarios.push(fs::read_to_string(scenario_directory.join(name).join("scenario.toml")).ok());
    }
    let table = format!(
        "/// The bundled names that `connector` accepts in `chanbox.toml`.\n\
         pub const NAMES: &[&str] = &{NAMES:?};\n\
         static COMPONENTS: &[&[u8]] = &[{components}];\n\
         static SCENARIOS: &[Option<&str>] = &{scenarios:?};\n"
    );
    Ok(fs::write(output_directory.join("bundled.rs"), table)?)
}

/// Returns the directory that contains the components.
fn build_from_source(root: &Path, output_directory: &Path) -> Result<PathBuf> {
    let target_dir = env::var_os(TARGET_DIR_VARIABLE).map_or_else(|| output_directory.join("guests"), PathBuf::from);

    println!("cargo::rerun-if-env-changed={TARGET_DIR_VARIABLE}");
    let connectors = NAMES.iter().map(|name| root.join("connectors").join(name));
    for source in SHARED_SOURCES.iter().map(|path| root.join(path)).chain(connectors) {
        println!("cargo::rerun-if-changed={}", source.display());
    }

    require_target()?;
    run_cargo_build(&root.join("connectors"), &target_dir)?;
    Ok(target_dir.join(TARGET).join("release"))
}

fn require_target() -> Result<()> {
    let output = Command::new(env::var("RUSTC")?).args(["--print", "target-libdir", "--target", TARGET]).output()?;
    if Path::new(str::from_utf8(&output.stdout)?.trim()).is_dir() {
        return Ok(());
    }
    Err(format!("the bundled connectors need Rust's {TARGET} target; run `rustup target add {TARGET}`").into())
}

fn run_cargo_build(workspace: &Path, target_dir: &Path) -> Result<()> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(workspace).args(["build", "--release", "--target", TARGET]);
    cargo.args(NAMES.iter().flat_map(|name| ["--package", name]));

    // The host's build settings must not affect the guest build. An empty value also overrides cargo's config files.
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if ["CARGO_BUILD_", "CARGO_PROFILE_", "CLIPPY_", "RUSTFLAGS"].iter().any(|prefix| name.starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.envs(["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WRAPPER", "RUSTC_WORKSPACE_WRAPPER"].map(|name| (name, "")));
    // The outer build holds the lock on its own target and build directories.
    cargo.env("CARGO_TARGET_DIR", target_dir).env("CARGO_BUILD_BUILD_DIR", target_dir);

    if cargo.status()?.success() { Ok(()) } else { Err("cannot build the bundled connectors".into()) }
}
