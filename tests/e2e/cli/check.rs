//! `chanbox check`: the bundled connectors pass, and faulty ones fail with the expected reason.

use chanbox_tests::{guests, host::CommandOutput};

use super::create_host;

const MANIFEST: &str = r#"
format = 1
name = "guest"
version = "1.0.0"
description = "Test"
capabilities = [CAPABILITY]
config = { type = "object", properties.token = { type = "string", writeOnly = true } }
rules.read = { kind = "read", method = "GET", url = "https://chat.test/events/*", exports = ["listen"] }

[rules.post]
kind = "effect"
method = "POST"
url = "https://chat.test/bot{token}/post"
exports = ["send"]
bind = { chat = "{destination}" }
"#;

const SEND_SCENARIO: &str = r#"
[[step]]
send = { destination = "room", text = "hi" }
service = [{ request = "POST /bot*/post", with = { chat = "room", text = "hi" } }]
expect.message_ids = ["1"]
"#;

const LISTEN_SCENARIO: &str = r#"
limits.fuel = 50_000_000

[[step]]
listen = { cursor = "DEFECT" }
service = [{ request = "GET /events/next", reply = { id = 1 } }, { request = "GET /events/seen", ack = true }]
expect = { messages = [{ id = "1" }], cursor = "end" }
"#;

/// Runs `chanbox check` on a test guest whose manifest declares only `capability`.
async fn run_check(guest: &str, capability: &str, scenario: Option<&str>) -> CommandOutput {
    let mut wasm = guests::read_wasm(guest);
    let old_manifest = include_bytes!("../../guests/connector.toml");
    let new_manifest = format!("{:1$}", MANIFEST.replace("CAPABILITY", &format!("{capability:?}")), old_manifest.len());
    let index = wasm.windows(old_manifest.len()).position(|window| window == old_manifest).unwrap();
    wasm[index..][..old_manifest.len()].copy_from_slice(new_manifest.as_bytes());
    let host = create_host();
    host.write_file("built/guest.wasm", wasm);
    if let Some(scenario) = scenario {
        host.write_file("built/scenario.toml", scenario);
    }
    host.run(&["check", "built/guest.wasm"]).await
}

#[track_caller]
fn assert_check_fails(output: CommandOutput, substrings: &[&str]) {
    let has_reason = substrings.iter().all(|substring| output.stdout.contains(substring));
    assert!(output.code == Some(1) && has_reason, "{substrings:?}:\n{}{}", output.stdout, output.stderr);
}

#[tokio::test]
async fn bundled_connectors_pass_with_full_capability_coverage() {
    let host = create_host();
    let checks = chanbox::bundled::NAMES.iter().map(async |name| host.run(&["check", name]).await);
    let mut outputs = futures_util::future::join_all(checks).await;
    outputs.retain(|output| output.code != Some(0) || output.stdout.contains("note:"));
    assert!(
        outputs.is_empty(),
        "{}",
        outputs.into_iter().map(|output| output.stdout + &output.stderr).collect::<String>()
    );
}

#[tokio::test]
async fn correct_connector_passes_with_and_without_scenario() {
    for scenario in [Some(SEND_SCENARIO), None] {
        let report = run_check("well_behaved", "send_text", scenario).await.assert_success();
        let row = report.lines().find(|line| line.contains(" send ")).unwrap();
        assert!(row.starts_with("ok") && row.contains("7/7") && row.contains("MiB"), "{report}");
        assert_eq!(report.contains("were tested with faults only: send"), scenario.is_none(), "{report}");
    }
    run_check("faulty_listener", "receive", Some(LISTEN_SCENARIO)).await.assert_success();
}

#[tokio::test]
async fn faulty_sender_fails_without_scenario() {
    let cases = [
        ("reports_false_success", "send_text", "reported success, but its request failed"),
        ("retries", "send_text", "a send is attempted once"),
        ("changes_recipient", "send_text", "under the nearest rule, `post`"),
        ("grows_memory", "send_text", "at its memory limit"),
        ("retries", "fetch_attachment", "the manifest declares this call"),
    ];
    for (guest, capability, reason) in cases {
        assert_check_fails(run_check(guest, capability, None).await, &[reason]);
    }
}

#[tokio::test]
async fn fault_injection_detects_each_listener_defect() {
    let cases = [
        ("no_backoff", "the connector retried without backoff"),
        ("short_backoff", "returns 429 at GET /events/next\n  the connector retried within the 30 seconds"),
        ("drops_retry_after", "returns 429 at GET /events/next\n  the returned error omits the 30 seconds"),
        ("returns_ok", "refuses connections at GET /events/seen\n  `listen` returned success"),
        ("fatal_error", "times out at GET /events/next\n  the connector returned `fatal`"),
        ("spins", "the connector was stopped in `listen` at its fuel limit"),
        ("skips_cursor", "503 at GET /events/next\n  the connector stored the final cursor without"),
        ("panics_on_null", "with null fields at GET /events/next\n  the connector crashed"),
        ("missing_sender", "would quarantine a message: the message has no sender id"),
        ("acks_before_store", "the inbox write fails\n  the connector acknowledged events that were not stored"),
    ];
    let checks = cases.map(async |(defect, reason)| {
        assert_check_fails(
            run_check("faulty_listener", "receive", Some(&LISTEN_SCENARIO.replace("DEFECT", defect))).await,
            &[reason],
        );
    });
    let [first, rest @ ..] = checks;
    // The first check populates the compilation cache for the others.
    first.await;
    futures_util::future::join_all(rest).await;
}

#[tokio::test]
async fn panic_report_includes_connector_name_and_backtrace() {
    let substrings = ["[guest] WARN  down again", "  at <crashes_while_listening::Guest as chanbox_guest::"];
    assert_check_fails(run_check("crashes_while_listening", "receive", None).await, &substrings);
}

#[tokio::test]
async fn scenario_mismatch_reports_difference() {
    let cases = [
        (r#"chat = "room", text = "hi""#, r#"text = "ho""#, r#"in its body, `text` is "hi", not "ho""#),
        ("bot*/post", "other", "expected POST /other, but received POST /bot"),
        (r#"["1"]"#, r#"["2"]"#, r#"`message_ids[0]` is "1", not "2""#),
        ("} }]", "} }, { request = 'GET /more' }]", "expected GET /more, but it never occurred"),
        ("} }]", "}, status = 403 }]", "the call failed: status 403"),
    ];
    for (from, to, reason) in cases {
        assert_check_fails(
            run_check("well_behaved", "send_text", Some(&SEND_SCENARIO.replace(from, to))).await,
            &[reason, "> POST /bot"],
        );
    }
}

#[tokio::test]
async fn invalid_scenario_is_rejected_before_running() {
    run_check("well_behaved", "send_text", Some(&SEND_SCENARIO.replace("with", "body")))
        .await
        .assert_failure(&["line 4", "`body`"]);
    run_check("well_behaved", "send_text", Some(&format!("{SEND_SCENARIO}[[step]]")))
        .await
        .assert_failure(&["line 6", "exactly one of"]);
    run_check("well_behaved", "send_text", Some(LISTEN_SCENARIO)).await.assert_failure(&[
        "step 1",
        "declares no capability",
        "`listen`",
    ]);
    create_host()
        .run(&["check", "telegram", "--scenario", "absent.toml"])
        .await
        .assert_failure(&["cannot read absent.toml"]);
}
