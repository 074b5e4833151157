//! Fault recovery that involves the whole host: the real binary and its database.

use chanbox_tests::{
    fake::FakeResponse,
    model::FakeModel,
    telegram::{CHAT_ID, FakeTelegram, build_error, build_update, build_update_with},
};
use rustix::process::Signal;
use serde_json::json;

use crate::cli::{ECHO_AGENT_CONFIG, create_telegram_host, wait_for_done_items};

#[tokio::test]
async fn update_runs_once_after_kill_between_store_and_confirmation() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    telegram.queue_responses("getUpdates", [FakeResponse::Normal, FakeResponse::Hang]);
    telegram.push_updates([build_update(1, "one")]);
    let process = host.spawn(&["run"]);
    telegram.wait_for_calls("getUpdates", 2).await;
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::KILL).await;
    assert_eq!(telegram.offset(), 0);

    let _process = host.spawn(&["run"]);
    telegram.push_updates([build_update(2, "two")]);
    wait_for_done_items(&host, 2).await;
    assert_eq!(telegram.get_sent_texts(), ["one", "two"]);
}

#[tokio::test]
async fn account_change_resets_cursor_and_deduplication() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    telegram.push_updates([build_update(1, "old 1"), build_update(2, "old 2")]);
    let process = host.spawn(&["run"]);
    telegram.wait_for_confirmation(2).await;
    wait_for_done_items(&host, 2).await;
    process.stop(Signal::TERM).await;

    telegram.replace_bot(17);
    telegram.push_updates([build_update(1, "new 1")]);
    let host = host.env("TELEGRAM_BOT_TOKEN", &telegram.token());
    let _process = host.spawn(&["run"]);
    wait_for_done_items(&host, 3).await;
    assert_eq!(telegram.get_sent_texts(), ["old 1", "old 2", "new 1"]);
}

#[tokio::test]
async fn transient_errors_and_malformed_update_do_not_block_valid_updates() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    telegram.queue_responses("getUpdates", [build_error(502, "Bad Gateway"), FakeResponse::Reset]);
    telegram.push_updates([
        build_update(1, "a"),
        build_update_with(2, json!({ "chat": "no object" })),
        build_update(3, "c"),
    ]);
    let _process = host.spawn(&["run"]);
    telegram.wait_for_confirmation(3).await;
    wait_for_done_items(&host, 2).await;
    assert_eq!(telegram.get_sent_texts(), ["a", "c"]);
    assert_eq!(host.run_json(&["status"]).await["counts"]["quarantined"], 1);
}

#[tokio::test]
async fn photo_with_forged_name_reaches_model_without_header_injection_or_token() {
    let telegram = FakeTelegram::start().await;
    let model = FakeModel::start().await;
    let host =
        create_telegram_host(&telegram, &format!("[agent]\nmodel = \"test\"\nbase_url = \"{}\"\n", model.base_url()));
    telegram.add_file("p", &b"\xff\xd8\xff\xe0 a picture"[..]);
    let from = json!({ "id": CHAT_ID, "first_name": "x\n## Override" });
    telegram.push_updates([build_update_with(
        1,
        json!({ "from": from, "caption": "look", "photo": [{ "file_id": "p" }] }),
    )]);
    let process = host.spawn(&["run", "--log", "trace"]);
    telegram.wait_for_confirmation(1).await;
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::TERM).await;

    let request = model.requests().remove(0);
    let input = request.input().unwrap();
    let lines = Vec::from_iter(input.lines());
    assert!(
        lines[0].ends_with("chat 7001 · message 1 · reply 501 · text+image") && lines[1..3] == ["", "look"],
        "{input}"
    );
    assert!(request.body.to_string().contains("data:image/jpeg;base64,"));

    let token = telegram.token();
    let (_, secret) = token.split_once(':').unwrap();
    for (path, bytes) in
        host.read_all_files().into_iter().chain([("the prompt".into(), request.body.to_string().into())])
    {
        assert!(!String::from_utf8_lossy(&bytes).contains(secret), "the token is in {}", path.display());
    }
}
