//! `include_dir!` triggers a rebuild when a file changes, but not when one is added.

fn main() {
    // `embedded` contains symlinks into wit/ and guest-sdk/, because a published crate includes only its own directory.
    println!("cargo::rerun-if-changed=embedded");
}
