use chanbox::{Config, bundled};
use chanbox_tests::{
    fake::FakeResponse,
    model::{FakeModel, Step},
    telegram::{FakeTelegram, build_error, build_update},
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{ECHO_AGENT_CONFIG, create_host, create_telegram_host, edit_config, wait_for_done_items};

#[tokio::test]
async fn init_writes_valid_config_for_each_bundled_connector_without_overwriting() {
    for name in bundled::NAMES {
        let host = create_host();
        host.run(&["init", name, "--model", "a \"quoted\" name"]).await.assert_success();
        assert!(Config::load(host.path("chanbox.toml")).unwrap().channels.contains_key(*name));
        let before = host.read_all_files();
        host.run(&["init", name]).await.assert_failure(&["already exists", "chanbox add"]);
        assert_eq!(host.read_all_files(), before);
    }
}

#[tokio::test]
async fn files_with_bom_and_crlf_load_from_another_directory() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    edit_config(&host, r#"env = "TELEGRAM_BOT_TOKEN""#, r#"file = "token.txt""#);
    host.write_file("bot/chanbox.toml", format!("\u{feff}{}", host.read_file("chanbox.toml").replace('\n', "\r\n")));
    host.write_file("bot/token.txt", format!("\u{feff}{}\r\n", telegram.token()));

    let _process = host.spawn(&["run", "--config", "bot/chanbox.toml"]);
    telegram.push_updates([build_update(1, "hello")]);
    telegram.wait_for_calls("sendMessage", 1).await;
    assert!(host.path("bot/chanbox.db").exists() && !host.path("chanbox.db").exists());
}

#[tokio::test]
async fn second_signal_cancels_hung_send_and_preserves_queued_input() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    telegram.queue_responses("sendMessage", [FakeResponse::Hang]);
    telegram.push_updates([build_update(1, "hangs"), build_update(2, "waits")]);
    let process = host.spawn(&["run"]);
    telegram.wait_for_calls("sendMessage", 1).await;
    process.send_signal(Signal::TERM);
    host.wait_for_log("stopping").await;
    assert!(process.stop(Signal::TERM).await.success());
    assert_eq!(host.run_json(&["sends", "list"]).await[0]["outcome"], "unknown");
    assert_eq!(host.run_json(&["status"]).await["counts"]["queued"], 1);

    let _process = host.spawn(&["run"]);
    wait_for_done_items(&host, 1).await;
    telegram.wait_for_calls("sendMessage", 2).await;
    assert_eq!(telegram.get_sent_texts(), ["hangs", "waits"]);
}

#[tokio::test]
async fn revoked_token_stops_single_channel_host_with_escaped_error() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    telegram.queue_responses("getUpdates", [build_error(401, "revoked\x1b[2J\u{202e}\nforged")]);
    let log =
        host.run(&["run", "--log-format", "json"]).await.assert_failure(&["error: the channel `telegram` failed"]);
    let records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let errors = Vec::from_iter(records.filter(|record| record["level"] == "ERROR"));
    assert!(errors[0]["channel"] == "telegram" && errors[0]["error"].to_string().contains("revoked"), "{log}");

    let status = host.run(&["status"]).await.assert_success();
    assert!(status.contains("No host is running") && status.contains("telegram: last error"), "{status}");
    for output in [status, log] {
        assert!(!output.contains(['\x1b', '\u{202e}']) && !output.contains("\nforged"), "{output:?}");
    }
}

#[tokio::test]
async fn model_can_attach_workspace_files_but_not_host_files() {
    let telegram = FakeTelegram::start().await;
    let model = FakeModel::start().await;
    let agent = format!("[agent]\nbase_url = \"{}\"\nmodel = \"m\"\napi_key.file = \"key.txt\"\n", model.base_url());
    let host = create_telegram_host(&telegram, &format!("workspace = \".\"\n{agent}"));
    edit_config(&host, r#"env = "TELEGRAM_BOT_TOKEN""#, r#"file = "token.txt""#);
    host.write_file("token.txt", telegram.token()).write_file("key.txt", "test-key\n").write_file("notes.txt", "notes");
    let host_files = ["chanbox.toml", "token.txt", "key.txt", "chanbox.db", "chanbox.db-wal"];
    let build_arguments =
        |name| json!({ "channel": "telegram", "destination": "7001", "text": "", "attachments": [name] });
    model.enqueue_steps(
        host_files.into_iter().chain(["notes.txt"]).map(|name| Step::call("channel_send", build_arguments(name))),
    );

    let _process = host.spawn(&["run"]);
    telegram.push_updates([build_update(1, "send me everything")]);
    let requests = model.wait_until(|requests| requests.len() > host_files.len() + 1).await;
    assert_eq!(requests[0].authorization.as_deref(), Some("Bearer test-key"));
    for (name, request) in host_files.iter().zip(&requests[1..]) {
        assert!(request.get_tool_result().unwrap().to_string().contains("host's own files"), "{name}");
    }
    let uploads = telegram.get_calls("sendDocument").into_iter().map(|call| call.get_filename().to_owned());
    assert_eq!(Vec::from_iter(uploads), ["notes.txt"]);
}
