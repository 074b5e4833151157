//! The commands that inspect and repair a database while a host is running.

use chanbox_tests::{
    fake::FakeResponse,
    telegram::{FakeTelegram, build_error, build_update, build_update_with},
    wait::wait_until,
};
use rustix::process::Signal;
use serde_json::json;

use super::{ECHO_AGENT_CONFIG, create_telegram_host, edit_config, wait_for_done_items};

#[tokio::test]
async fn retry_shows_previous_sends_and_requires_confirmation() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    telegram.queue_responses("sendMessage", [FakeResponse::Hang]);
    telegram.push_updates([build_update(1, "cut short")]);
    let process = host.spawn(&["run"]);
    telegram.wait_for_calls("sendMessage", 1).await;
    process.stop(Signal::KILL).await;

    let _process = host.spawn(&["run"]);
    wait_until("an interrupted item", async || host.run_json(&["status"]).await["counts"]["interrupted"] == 1).await;
    host.run(&["sends", "resend", "1"]).await.assert_failure(&["send 1 is `unknown`"]);
    let prompt = host.run(&["inbox", "retry", "1"]).await;
    assert!(prompt.stdout.contains("unknown") && prompt.stdout.contains("cut short"), "{prompt:?}");
    prompt.assert_failure(&["was not requeued"]);
    assert_eq!(host.run_json(&["inbox", "show", "1"]).await["item"]["state"], "interrupted");

    host.run_with_input(&["inbox", "retry", "1"], "y\n").await.assert_success();
    wait_for_done_items(&host, 1).await;
    assert_eq!(telegram.get_sent_texts(), ["cut short", "cut short"]);
    assert_eq!(host.run_json(&["sends", "list", "--outcome", "unknown"]).await.as_array().unwrap().len(), 1);
    host.run(&["inbox", "retry", "1"]).await.assert_failure(&["item 1 is done"]);
    host.run(&["inbox", "retry", "9"]).await.assert_failure(&["no item 9"]);
}

#[tokio::test]
async fn items_are_escaped_backed_up_discarded_and_pruned() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    let text = "a\x1b[2J\u{9b}\u{202e}\nforged";
    telegram.push_updates([build_update(1, text)]);
    let _process = host.spawn(&["run"]);
    telegram.wait_for_confirmation(1).await;
    telegram.push_updates([build_update_with(2, json!({ "chat": "not an object" }))]);
    telegram.wait_for_confirmation(2).await;
    wait_for_done_items(&host, 1).await;

    for command in ["inbox list", "inbox show 1", "sends list", "inbox list --json"] {
        let stdout = host.run(&Vec::from_iter(command.split(' '))).await.assert_success();
        assert!(stdout.contains("\\nforged") && !stdout.contains(['\x1b', '\u{9b}', '\u{202e}']), "{stdout:?}");
    }
    let items = host.run_json(&["inbox", "list"]).await;
    assert_eq!((&items[0]["state"], &items[1]["message"]["text"]), (&json!("quarantined"), &json!(text)));

    host.run(&["backup", "copy.db"]).await.assert_success();
    host.run(&["backup", "copy.db"]).await.assert_failure(&["copy.db", "exists"]);
    host.run(&["inbox", "discard", "2"]).await.assert_success();
    assert!(host.run(&["inbox", "prune"]).await.assert_success().contains("Items deleted: 0."));
    assert!(host.run(&["inbox", "prune", "--older-than", "0s"]).await.assert_success().contains("Items deleted: 2."));
    assert_eq!(host.run_json(&["inbox", "list"]).await, json!([]));

    edit_config(&host, "[agent]", "database = \"copy.db\"\n[agent]");
    assert_eq!(host.run_json(&["inbox", "list"]).await, items);
}

#[tokio::test]
async fn sends_resend_accepts_only_a_send_that_is_still_undelivered() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    edit_config(&host, "allow_from", "failure_notices = false\nallow_from");
    telegram.queue_responses("sendMessage", [build_error(400, "Bad Request: chat not found")]);
    telegram.push_updates([build_update(1, "hello")]);
    let _process = host.spawn(&["run"]);
    telegram.wait_for_calls("sendMessage", 1).await;
    wait_until("an unanswered item", async || host.run_json(&["status"]).await["counts"]["unanswered"] == 1).await;

    host.run(&["sends", "resend", "1"]).await.assert_success();
    wait_for_done_items(&host, 1).await;
    for (id, cause) in [("1", "not among the undelivered"), ("2", "is `sent`"), ("3", "there is no send 3")] {
        host.run(&["sends", "resend", id]).await.assert_failure(&[cause]);
    }
}
