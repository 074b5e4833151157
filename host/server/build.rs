//! `include_dir!` tracks changes to existing files, but not new files.

fn main() {
    println!("cargo::rerun-if-changed=console");
}
