//! The first bot, `chanbox pair` and `chanbox senders`.

use chanbox_tests::{
    host::Host,
    telegram::{BOT_USERNAME, CHAT_ID, FakeTelegram, ORIGIN, build_update, build_update_with, build_user},
    wait::wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{create_host, edit_config};

const CODE_LOG_PREFIX: &str = "command=/pair ";

/// Runs `chanbox init telegram`. The only edit of the config directs the connector to the fake.
async fn init_host(telegram: &FakeTelegram) -> Host {
    let host = create_host().env("TELEGRAM_BOT_TOKEN", &telegram.token());
    let instructions = host.run(&["init", "telegram"]).await.assert_success();
    assert!(instructions.contains("export TELEGRAM_BOT_TOKEN=") && instructions.contains("/pair"), "{instructions}");
    edit_config(&host, "auto_reply =", &format!("origins.\"{ORIGIN}\" = \"{}\"\nauto_reply =", telegram.origin()));
    host
}

async fn wait_for_sender_state(host: &Host, state: &str) -> Value {
    let get_sender = async || host.run_json(&["senders", "list"]).await.get(0).cloned().unwrap_or_default();
    wait_until(&format!("a {state} sender"), async || get_sender().await["state"] == state).await;
    get_sender().await
}

#[tokio::test]
async fn readme_first_bot_pairs_without_config_edit_or_restart() {
    let readme = include_str!("../../../README.md");
    for step in ["chanbox init telegram", "export TELEGRAM_BOT_TOKEN=", "chanbox run", CODE_LOG_PREFIX] {
        assert!(readme.contains(step), "the README lacks `{step}`");
    }
    let telegram = FakeTelegram::start().await;
    let host = init_host(&telegram).await;
    let process = host.spawn(&["run"]);
    host.wait_for_log(CODE_LOG_PREFIX).await;
    let log = host.read_file("log");
    let code = log.split_once(CODE_LOG_PREFIX).unwrap().1.split_whitespace().next().unwrap();
    for command in ["status", "doctor"] {
        assert!(host.run(&[command]).await.assert_success().contains("`chanbox pair telegram`"), "{command}");
    }

    telegram.push_updates([build_update(1, "before"), build_update(2, &format!("/pair {code}"))]);
    telegram.wait_for_calls("sendMessage", 1).await;
    telegram.push_updates([build_update(3, "after")]);
    telegram.wait_for_calls("sendMessage", 2).await;
    for command in ["status", "doctor"] {
        assert!(!host.run(&[command]).await.assert_success().contains("chanbox pair"), "{command}");
    }
    assert!(process.stop(Signal::TERM).await.success());

    let _process = host.spawn(&["run"]);
    telegram.push_updates([build_update(4, "restarted")]);
    telegram.wait_for_calls("sendMessage", 3).await;
    let texts = telegram.get_sent_texts();
    assert!(texts[0].starts_with("You are paired") && texts[1..] == ["after", "restarted"], "{texts:?}");
    assert_eq!(host.read_file("log").matches(CODE_LOG_PREFIX).count(), 1);
}

#[tokio::test]
async fn pair_prints_a_deep_link_before_and_while_a_host_runs() {
    let telegram = FakeTelegram::start().await;
    let host = init_host(&telegram).await;
    let issue_code = async || {
        let issued = host.run_json(&["pair"]).await;
        let code = issued["code"].as_str().unwrap().to_owned();
        assert_eq!(issued["url"], format!("https://t.me/{BOT_USERNAME}?start={code}"));
        code
    };
    telegram.push_updates([build_update(1, &format!("/start {}", issue_code().await))]);
    let _process = host.spawn(&["run"]);
    telegram.wait_for_calls("sendMessage", 1).await;

    let fields = json!({ "text": format!("/pair {}", issue_code().await), "from": build_user(7002) });
    telegram.push_updates([build_update_with(2, fields)]);
    telegram.wait_for_calls("sendMessage", 2).await;
    let senders = host.run_json(&["senders", "list"]).await;
    assert_eq!([&senders[0]["id"], &senders[1]["id"], &senders[1]["state"]], ["7002", "7001", "paired"]);
    assert_eq!(host.run_json(&["inbox", "list"]).await, json!([]));
}

#[tokio::test]
async fn denied_sender_is_listed_allowed_and_revoked_in_a_running_host() {
    let telegram = FakeTelegram::start().await;
    let host = init_host(&telegram).await;
    let process = host.spawn(&["run"]);
    telegram.push_updates([build_update(1, "denied")]);
    telegram.wait_for_confirmation(1).await;
    let sender = wait_for_sender_state(&host, "denied").await;
    assert_eq!([&sender["id"], &sender["name"], &sender["conversation_id"]], ["7001", "Test", "7001"]);

    host.run(&["senders", "allow", "telegram", "@test_user"]).await.assert_failure(&["is not a sender id"]);
    let id = &CHAT_ID.to_string();
    host.run(&["senders", "allow", "telegram", id]).await.assert_success();
    telegram.push_updates([build_update(2, "allowed")]);
    telegram.wait_for_calls("sendMessage", 1).await;
    let table = host.run(&["senders", "list"]).await.assert_success();
    assert!(table.lines().any(|line| line.contains("allowed") && line.contains("Test")), "{table}");

    host.run(&["senders", "revoke", "telegram", id]).await.assert_success();
    telegram.push_updates([build_update(3, "revoked")]);
    telegram.wait_for_confirmation(3).await;
    assert!(process.stop(Signal::TERM).await.success());
    assert_eq!(telegram.get_sent_texts(), ["allowed"]);
    host.run(&["senders", "revoke", "telegram", id]).await.assert_failure(&["is not admitted"]);
}

#[tokio::test]
async fn invalid_requests_name_their_cause() {
    let host = create_host();
    host.run(&["init", "webhook"]).await.assert_success();
    host.run(&["pair"]).await.assert_failure(&["`commands` capability", "senders allow webhook"]);
    host.run(&["pair", "missing"]).await.assert_failure(&["missing"]);
    assert_eq!(host.run(&["pair", "--expires-in", "2d"]).await.code, Some(2));
    host.run(&["senders", "allow", "webhook", "*"]).await.assert_failure(&["must not be `*`"]);
    host.run(&["senders", "allow", "webhook", "-1001"]).await.assert_success();

    edit_config(&host, "allow_from = []", "allow_from = [-1001]");
    host.run(&["senders", "revoke", "webhook", "-1001"]).await.assert_failure(&["still admitted by `allow_from`"]);
    edit_config(&host, "allow_from =", "allow_chats = [\"*\"]\nallow_from =");
    host.run(&["senders", "list"]).await.assert_failure(&["chanbox.toml:", "`allow_chats` takes no"]);
}
