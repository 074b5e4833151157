//! Guests that try to access the host system, other channels, or the operator's terminal.

use std::assert_matches;

use chanbox::{Channel, ErrorKind, Outcome, is_displayable, sandbox::LoadError};
use serde_json::json;

use crate::context::{
    assert_error, build_wat_component, embed_minimal_manifest, invoke_action, run_hostile_test, send_text,
};

#[track_caller]
fn assert_no_control_characters(text: &str) {
    assert!(text.chars().all(is_displayable), "{text:?}");
}

#[test]
fn guest_has_no_files_sockets_or_environment() {
    run_hostile_test(async |context| {
        let report =
            invoke_action(&*context.load_guest("probes_wasi").await, &context.forbidden_server.address().to_string())
                .await
                .unwrap();
        let expected = json!({
            "variables": 0, "directories": 0, "read": false, "wrote": false,
            "tcp": false, "udp": false, "lookup": false,
        });
        assert_eq!(report, expected);
    });
}

#[test]
fn scratch_is_per_channel_and_memory_is_per_call() {
    run_hostile_test(async |context| {
        let first_channel = context.load_guest("reads_residual_state").await;
        let second_channel = context.load_guest("reads_residual_state").await;
        assert_eq!(invoke_action(&first_channel, "").await.unwrap(), json!({ "scratch": null, "earlier_calls": 0 }));
        assert_eq!(
            invoke_action(&first_channel, "").await.unwrap(),
            json!({ "scratch": "residual value", "earlier_calls": 0 })
        );
        assert_eq!(invoke_action(&second_channel, "").await.unwrap(), json!({ "scratch": null, "earlier_calls": 0 }));
    });
}

#[test]
fn control_characters_are_escaped_in_logs_errors_and_status() {
    run_hostile_test(async |context| {
        let channel = context.load_guest("injects_terminal_escapes").await;
        assert_no_control_characters(&assert_error(channel.open().await, ErrorKind::Trapped, Outcome::NotSent));
        assert_no_control_characters(&assert_error(
            send_text(&channel, "hi").await,
            ErrorKind::Failed,
            Outcome::NotSent,
        ));
        let (key, condition) = channel.health().conditions.pop_first().unwrap();
        assert_no_control_characters(&(key + &condition));
        assert_eq!(context.get_log_lines().iter().filter(|line| line.contains("[2J")).count(), 2);
        assert_no_control_characters(&context.get_log_lines().concat());
    });
}

#[test]
fn control_characters_in_manifest_are_rejected_and_escaped() {
    run_hostile_test(async |context| {
        for line in [r#"source = "\u001b[2J""#, r#"source = "a\nb""#, r#""\u202e" = 1"#, "source = '\x1b[2J'"] {
            let error = embed_minimal_manifest(&build_wat_component("", ""), line).unwrap_err();
            assert_matches!(error, LoadError::Manifest(_));
            assert_no_control_characters(&error.to_string());
        }
        context.assert_request_count(0);
    });
}

#[test]
fn import_outside_the_contract_is_rejected() {
    run_hostile_test(async |context| {
        let wasm = build_wat_component("", r#"(import "evil:host/shell" (instance (export "run" (func))))"#);
        let result = context.load_wasm(embed_minimal_manifest(&wasm, "").unwrap(), |_| ()).await;
        assert_matches!(result.err(), Some(LoadError::Compile(error)) if error.to_string().contains("evil:host/shell"));
    });
}

#[test]
fn wasi_0_3_import_is_rejected_with_its_version() {
    let wasm = build_wat_component("", r#"(import "wasi:clocks/monotonic-clock@0.3.0" (instance))"#);
    let message = embed_minimal_manifest(&wasm, "").unwrap_err().to_string();
    assert!(message.contains("`wasi:clocks/monotonic-clock@0.3.0`, which is part of WASI 0.3"), "{message}");
}
