//! Lets a plain `cargo build` link the module on macOS, where the interpreter resolves Python's symbols at load time.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
