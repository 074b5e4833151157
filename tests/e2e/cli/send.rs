use chanbox_tests::{
    fake::FakeResponse,
    telegram::{FakeTelegram, build_error_with},
};
use serde_json::{Value, json};

use super::create_telegram_host;

#[tokio::test]
async fn send_requires_no_agent_database_or_other_channel_secrets() {
    let telegram = FakeTelegram::start().await;
    let other_channel = "[channels.other]\nconnector = \"telegram\"\nallow_from = []\nconfig.token.env = \"UNSET\"\n";
    let host = create_telegram_host(&telegram, other_channel);
    let output = host.run_with_input(&["send", "telegram", "-1001", "-", "--thread", "43"], "two\nlines\n").await;
    assert_eq!(output.assert_success(), "sent: 9001\n");

    let [call] = &telegram.get_calls_with_prefix("send")[..] else { panic!("not one call") };
    let get_field = |name: &str| call.fields[name].to_string().replace('"', "");
    assert_eq!([get_field("chat_id"), get_field("message_thread_id")], ["-1001", "43"]);
    assert_eq!(telegram.get_sent_texts(), ["two\nlines"]);
    assert_eq!(host.read_all_files().len(), 1);
}

#[tokio::test]
async fn send_uploads_file_but_rejects_config() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    host.write_file("out/report.txt", "figures");
    host.run(&["send", "telegram", "7001", "--file", "chanbox.toml"]).await.assert_failure(&["host's own files"]);
    host.run(&["send", "telegram", "7001", "--file", "out/report.txt"]).await.assert_success();
    let upload = telegram.get_calls("sendDocument")[0].clone();
    assert_eq!((upload.get_filename(), &*upload.bytes), ("report.txt", &b"figures"[..]));
}

#[tokio::test]
async fn exit_code_indicates_whether_retry_is_safe() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let rate_limited = build_error_with(429, "Too Many Requests", json!({ "retry_after": 7 }));
    telegram.queue_responses(
        "sendMessage",
        [rate_limited.clone(), FakeResponse::Reset, FakeResponse::Normal, rate_limited],
    );

    host.run(&["send", "telegram", "7001", "a"]).await.assert_failure(&["channel `telegram`", "wait 7s"]);
    for (text, outcome, delivered_count) in [("b".into(), "unknown", 0), ("c".repeat(5000), "refused", 1)] {
        let output = host.run(&["send", "telegram", "7001", &text, "--json"]).await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!((output.code, &report["outcome"]), (Some(3), &json!(outcome)));
        assert_eq!(report["message_ids"].as_array().unwrap().len(), delivered_count);
    }
    assert_eq!(telegram.get_calls("sendMessage").len(), 4);
}

#[tokio::test]
async fn unknown_channel_error_lists_known_channels() {
    let telegram = FakeTelegram::start().await;
    create_telegram_host(&telegram, "")
        .run(&["send", "telegrm", "7001", "a"])
        .await
        .assert_failure(&["no channel `telegrm`", "`telegram`"]);
}
