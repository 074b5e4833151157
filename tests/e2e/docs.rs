//! The docs cite a test for each guarantee, so those tests must exist.

use std::{fs, path::Path};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn read_rust_sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(directory) if !path.ends_with("target") => {
            directory.map(|entry| read_rust_sources(&entry.unwrap().path())).collect()
        }
        _ if path.extension().is_some_and(|extension| extension == "rs") => fs::read_to_string(path).unwrap(),
        _ => String::new(),
    }
}

#[test]
fn tests_cited_by_docs_exist() {
    let source = ["host", "tests"].map(|directory| read_rust_sources(&Path::new(ROOT).join(directory))).concat();
    for page in ["security", "guarantees"] {
        let text = fs::read_to_string(format!("{ROOT}/docs/{page}.md")).unwrap();
        let names: Vec<_> = text.split('`').skip(1).step_by(2).filter(|code| code.matches('_').count() >= 2).collect();
        let missing: Vec<_> = names.iter().filter(|name| !source.contains(&format!("fn {name}("))).collect();
        assert!(names.len() > 40 && missing.is_empty(), "{page}: {missing:?}");
    }
}
