//! `chanbox new` and `chanbox build` without any toolchain.

use std::fs;

use chanbox::sandbox::manifest::Export;
use chanbox_tests::host::Host;
use chanbox_toolchain::Language;

use super::{create_channel, read_built_connector};
use crate::cli::create_host;

/// Exports only `lifecycle`, whose `open` returns the account `wat`, and imports from WASI preview 1.
const MODULE: &str = r#"(module
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 8) "\40\00\00\00\03")
  (data (i32.const 64) "wat")
  (func (export "chanbox:connector/lifecycle@1.0.0#open") (result i32) (call $random (i32.const 128) (i32.const 8)))
  (func (export "chanbox:connector/lifecycle@1.0.0#close") (result i32) (i32.const 0)))"#;

const MANIFEST: &str = r#"
format = 1
name = "example"
version = "1.0.0"
description = "Written by hand"
capabilities = []
config = { type = "object", properties.token = { type = "string", writeOnly = true } }
"#;

fn create_module_project(manifest: &str, module: &str) -> Host {
    let host = create_host();
    host.write_file("example/connector.toml", manifest).write_file("module.wasm", wat::parse_str(module).unwrap());
    host
}

#[tokio::test]
async fn missing_tool_error_includes_install_command() {
    let host = create_host().env("PATH", "/nonexistent");
    let commands = ["rustup default", "pip install componentize-py", "npm install", "install go", "apt install clang"];
    for (language, command) in Language::ALL.map(Language::name).into_iter().zip(commands) {
        host.run(&["new", language, "--lang", language]).await.assert_success();
        host.run(&["build", language]).await.assert_failure(&["is missing", command]);
    }
}

#[tokio::test]
async fn python_and_javascript_templates_are_under_sixty_lines() {
    let host = create_host();
    for language in [Language::Python, Language::Js] {
        host.run(&["new", language.name(), "--lang", language.name()]).await.assert_success();
        assert!(host.read_file(&format!("{}/{}", language.name(), language.main_source_path())).lines().count() < 60);
    }
}

#[tokio::test]
async fn new_sets_connector_name_and_does_not_overwrite() {
    let host = create_host();
    host.run(&["new", "my-chat", "--lang", "python"]).await.assert_success();
    assert!(host.read_file("my-chat/connector.toml").contains("name = \"my-chat\""));
    host.write_file("my-chat/connector.py", "mine");
    host.run(&["new", "my-chat", "--lang", "python"]).await.assert_failure(&["my-chat is not empty"]);
    assert_eq!(host.read_file("my-chat/connector.py"), "mine");
    assert_eq!(host.run(&["new", "../up", "--lang", "python"]).await.code, Some(2));
}

#[tokio::test]
async fn build_restores_missing_or_modified_sdk() {
    let host = create_host().env("PATH", "/nonexistent");
    host.run(&["new", "example", "--lang", "c"]).await.assert_success();
    fs::remove_dir_all(host.path("example/.chanbox")).unwrap();
    for _ in 0..2 {
        host.run(&["build", "example"]).await.assert_failure(&["is missing"]);
        assert_eq!(host.read_file("example/.chanbox/sdk/wit/world.wit"), include_str!("../../../wit/world.wit"));
        host.write_file("example/.chanbox/sdk/wit/world.wit", "reformatted");
    }
}

#[tokio::test]
async fn core_module_with_partial_exports_builds_into_connector() {
    let host = create_module_project(MANIFEST, MODULE);
    host.run(&["build", "example", "--from", "module.wasm"]).await.assert_success();
    let connector = read_built_connector(&host);
    assert!(!connector.exports(Export::Send));
    assert_eq!(create_channel(&host, &connector).await.1.open().await.unwrap(), "wat");

    host.run(&["build", "example", "--from", "example/connector.wasm"]).await.assert_success();
    assert_eq!(read_built_connector(&host).sha256(), connector.sha256());
    assert!(host.run(&["check", "example"]).await.assert_success().contains("Checking example 1.0.0"));

    host.write_file("example/connector.toml", MANIFEST.replace("1.0.0", "1.0.1"));
    let rebuilt = host.run(&["build", "example", "--from", "example/connector.wasm"]).await;
    rebuilt.assert_failure(&["example/connector.wasm already embeds a different manifest"]);
}

#[tokio::test]
async fn failed_build_reports_reason_and_writes_nothing() {
    let send_manifest = MANIFEST.replace("[]", "[\"send_text\"]");
    let cases = [
        ("format = ", MODULE, "connector.toml is invalid"),
        (&send_manifest, MODULE, "requires `send`"),
        (MANIFEST, r#"(module (import "env" "missing" (func)))"#, "env::missing"),
    ];
    for (manifest, module, reason) in cases {
        let host = create_module_project(manifest, module);
        host.run(&["build", "example", "--from", "module.wasm"]).await.assert_failure(&[reason]);
        assert!(!host.path("example/connector.wasm").exists());
    }
    let host = create_module_project(MANIFEST, MODULE);
    host.run(&["build"]).await.assert_failure(&["no connector.toml in .", "chanbox new"]);
    host.run(&["build", "example"]).await.assert_failure(&["connector.py", "--from"]);
    host.run(&["build", "example", "--from", "example/connector.toml"]).await.assert_failure(&["not WebAssembly"]);
}

#[tokio::test]
async fn build_prints_a_load_error_once() {
    let host = create_module_project(&MANIFEST.replace("[]", "[\"send_text\"]"), MODULE);
    let output = host.run(&["build", "example", "--from", "module.wasm"]).await;
    assert_eq!(output.stderr.matches("which the component does not export").count(), 1, "{output:?}");
}
