//! `chanbox doctor`.

use std::net::TcpListener;

use chanbox_tests::{
    host::Host,
    model::{FakeModel, Request, Step},
    telegram::{BOT_ID, FakeTelegram, build_error, build_update},
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{ECHO_AGENT_CONFIG, create_host, create_telegram_host, edit_config, wait_for_done_items};

/// Returns the checks, after asserting that the exit status and the fixes agree with their statuses.
async fn run_doctor(host: &Host) -> Vec<Value> {
    let output = host.run(&["doctor", "--json"]).await;
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"));
    let checks = report["checks"].as_array().unwrap().clone();
    let has_failure = checks.iter().any(|check| check["status"] == "failed");
    assert_eq!((output.code, &report["ok"]), (Some(has_failure.into()), &json!(!has_failure)), "{output:?}");
    assert!(checks.iter().all(|check| check["fix"].is_string() == (check["status"] != "passed")), "{checks:#?}");
    checks
}

/// Asserts that a check has this name and status, and contains `substring` in its detail or its fix.
#[track_caller]
fn assert_check(checks: &[Value], name: &str, status: &str, substring: &str) {
    let is_match = |check: &Value| {
        let has_substring = |field: &str| check[field].as_str().is_some_and(|text| text.contains(substring));
        check["name"] == name && check["status"] == status && (has_substring("detail") || has_substring("fix"))
    };
    assert!(checks.iter().any(is_match), "no {status} check `{name}` contains {substring:?}: {checks:#?}");
}

fn build_agent_config(model: &FakeModel) -> String {
    format!("[agent]\nmodel = \"test\"\nbase_url = \"{}\"\n", model.base_url())
}

fn call_first_tool(request: &Request) -> Step {
    match request.body["tools"][0]["function"]["name"].as_str() {
        Some(name) if request.get_tool_result().is_none() => Step::call(name, json!({})),
        _ => Step::Text("done".into()),
    }
}

#[tokio::test]
async fn working_setup_passes_without_creating_files_polling_or_sending() {
    let telegram = FakeTelegram::start().await;
    let model = FakeModel::start_with_fallback(call_first_tool).await;
    let host =
        create_telegram_host(&telegram, &format!("webhook_address = \"127.0.0.1:0\"\n{}", build_agent_config(&model)));
    let files_before = host.read_all_files();

    let checks = run_doctor(&host).await;
    assert!(checks.iter().all(|check| check["status"] == "passed"), "{checks:#?}");
    assert_check(&checks, "database", "passed", "will create");
    assert_check(&checks, "channel telegram", "passed", &BOT_ID.to_string());
    for name in ["config", "webhook port", "agent api_key", "agent model", "agent tool_calls", "agent context_size"] {
        assert_check(&checks, name, "passed", "");
    }
    assert_eq!(host.read_all_files(), files_before);
    assert_eq!(telegram.get_calls_with_prefix("").len(), telegram.get_calls("getMe").len());
}

#[tokio::test]
async fn every_failure_is_reported_with_a_fix_and_without_secrets() {
    let telegram = FakeTelegram::start().await;
    let model_key = "k3y".repeat(12);
    let rejection = format!("Incorrect API key provided: {model_key}\x1b[2J");
    let model = FakeModel::start_with_fallback(move |_| Step::Error(401, rejection.clone())).await;
    let occupied_port = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!(
        "database = \"missing/chanbox.db\"\nworkspace = \"missing\"\nwebhook_address = \"{}\"\n\
         serve.token = {{ env = \"UNSET_TOKEN\" }}\n\
         {}api_key = {{ env = \"MODEL_KEY\" }}\nmcp.files = {{ command = \"./missing\", tools = [\"read\"] }}\n\
         [channels.other]\nconnector = \"telegram\"\nallow_from = []\nconfig.token.env = \"UNSET_VARIABLE\"\n\
         origins = {{ \"{}\" = \"{}\" }}\n",
        occupied_port.local_addr().unwrap(),
        build_agent_config(&model),
        chanbox_tests::telegram::ORIGIN,
        telegram.origin(),
    );
    let host = create_telegram_host(&telegram, &config).env("MODEL_KEY", &model_key);
    let description = format!("Unauthorized: {} {model_key}", telegram.token());
    telegram.queue_responses("getMe", [build_error(401, &description), build_error(401, &description)]);

    let checks = run_doctor(&host).await;
    for (name, substring) in [
        ("workspace", "`workspace`"),
        ("serve token", "UNSET_TOKEN"),
        ("database", "`database`"),
        ("channel other", "UNSET_VARIABLE"),
        ("channel telegram", "[channels.telegram.config]"),
        ("webhook port", "`webhook_address`"),
        ("agent api_key", "`api_key`"),
        ("agent mcp", "files"),
    ] {
        assert_check(&checks, name, "failed", substring);
    }
    let output = host.run(&["doctor"]).await;
    assert_eq!((output.code, output.stdout.matches("Fix: ").count()), (Some(1), 8), "{output:#?}");
    let all_output = format!("{}{}{}", output.stdout, output.stderr, json!(checks));
    for forbidden in [model_key.as_str(), &telegram.token(), "\x1b"] {
        assert!(!all_output.contains(forbidden), "{all_output}");
    }
}

#[tokio::test]
async fn missing_or_invalid_config_is_the_only_check() {
    let host = create_host();
    assert_check(&run_doctor(&host).await, "config", "failed", "chanbox init");
    host.write_file("chanbox.toml", "\ninbox_limt = 5");
    let checks = run_doctor(&host).await;
    assert_check(&checks, "config", "failed", "chanbox.toml:2:1");
    assert_eq!(checks.len(), 1);
}

#[tokio::test]
async fn older_or_foreign_database_is_reported_and_unchanged() {
    let host = create_host();
    host.write_file("chanbox.toml", ECHO_AGENT_CONFIG);
    let schema_1 = include_bytes!("../../../host/core/fixtures/schema-1.db");
    for (content, status, substring) in
        [(&schema_1[..], "warning", "older schema"), (&b"some text"[..], "failed", "not a chanbox database")]
    {
        host.write_file("chanbox.db", content);
        let files_before = host.read_all_files();
        assert_check(&run_doctor(&host).await, "database", status, substring);
        assert!(host.read_all_files() == files_before);
    }
}

#[tokio::test]
async fn running_host_is_not_disturbed_and_its_port_is_not_a_conflict() {
    let telegram = FakeTelegram::start().await;
    let model = FakeModel::start_with_fallback(call_first_tool).await;
    let config = format!("webhook_address = \"127.0.0.1:0\"\n{}reply = \"text\"\n", build_agent_config(&model));
    let host = create_telegram_host(&telegram, &config);
    let process = host.spawn(&["run"]);
    let address = chanbox_tests::webhook::wait_for_webhook_address(&host, 1).await;
    edit_config(&host, "127.0.0.1:0", &address.to_string());
    edit_config(&host, "allow_from = [\"*\"]", "allow_from = []");

    let checks = run_doctor(&host).await;
    assert!(checks.iter().all(|check| check["status"] != "failed"), "{checks:#?}");
    assert_check(&checks, "database", "passed", "a host is running");
    assert_check(&checks, "webhook port", "passed", "in use");
    assert_check(&checks, "channel telegram", "warning", "`allow_from` is empty");

    telegram.push_updates([build_update(1, "hello")]);
    wait_for_done_items(&host, 1).await;
    assert_eq!(telegram.get_sent_texts(), ["done"]);
    assert!(process.stop(Signal::TERM).await.success());
}

#[tokio::test]
async fn agent_condition_appears_in_status_and_doctor_and_usage_in_status() {
    let telegram = FakeTelegram::start().await;
    let model =
        FakeModel::start_with_fallback(|_| Step::WithInputTokens(300, Box::new(Step::Text("done".into())))).await;
    let system_prompt = "word ".repeat(6000);
    let config = format!("{}reply = \"text\"\nsystem_prompt = \"{system_prompt}\"\n", build_agent_config(&model));
    let host = create_telegram_host(&telegram, &config);
    telegram.push_updates([build_update(1, "hello")]);
    let _process = host.spawn(&["run"]);
    telegram.wait_for_confirmation(1).await;
    wait_for_done_items(&host, 1).await;

    // The host publishes its conditions once a second.
    let has_condition = async || host.run(&["status"]).await.assert_success().contains("Agent: ");
    chanbox_tests::wait::wait_until("the agent's condition", has_condition).await;
    let status = host.run_json(&["status"]).await;
    let condition = status["agent_conditions"].as_object().unwrap().values().next().expect("truncation is detected");
    let condition = condition.as_str().unwrap();
    let text = host.run(&["status"]).await.assert_success();
    assert!(text.contains(&format!("Agent: {condition}")), "{text}");
    assert!(text.contains("Tokens: 300 input (3 cached), 1 output"), "{text}");
    let checks = run_doctor(&host).await;
    assert_check(&checks, "agent", "warning", condition);
    assert_check(&checks, "agent context_size", "failed", "truncated");
}
