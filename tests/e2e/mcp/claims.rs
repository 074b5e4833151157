//! The scope and the end of a claim, and the work that continues while no client waits.

use chanbox_tests::telegram::{FakeTelegram, build_error_with, build_update, build_update_with};
use serde_json::{Value, json};

use super::{McpClient, inbox::wait_for_item_state};
use crate::cli::{create_telegram_host, wait_for_done_items};

fn build_send_arguments(destination: i64, claim: &Value) -> Value {
    json!({"channel": "telegram", "destination": destination, "text": "reply", "claim": claim})
}

#[tokio::test]
async fn concurrent_claims_require_their_token_and_reach_only_their_chat() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &[]).await;
    let other_chat = json!({"text": "second", "chat": {"id": 7002, "type": "private"}});
    telegram.push_updates([build_update(1, "first"), build_update_with(2, other_chat)]);
    let arguments = json!({"wait_seconds": 100, "concurrent": true});
    let (first, result) = client.call_tool("inbox_next", arguments.clone()).await;
    let second = client.call_tool("inbox_next", arguments).await.0;
    let input = &result["structuredContent"];
    assert_eq!([&input["claim"], &input["text"]], [&first["claim"], &result["content"][1]["text"]]);
    assert_eq!(input["message"]["text"], "first");

    for claim in [&Value::Null, &first["claim"], &json!("unknown")] {
        assert_eq!(client.call_tool("channel_send", build_send_arguments(7002, claim)).await.1["isError"], true);
    }
    let result = client.call_tool("channel_send", build_send_arguments(7002, &second["claim"])).await.1;
    assert_eq!(result["structuredContent"]["outcome"], "sent");
    for claim in [&Value::Null, &first["claim"]] {
        let arguments = json!({"item": second["item"], "claim": claim});
        assert_eq!(client.call_tool("inbox_finish", arguments).await.1["isError"], true);
    }
    assert_eq!(client.call_tool("inbox_finish", second).await.0["state"], "done");
    assert_eq!(telegram.get_sent_texts(), ["reply"]);
}

#[tokio::test]
async fn late_reply_is_rejected_until_client_acknowledges_interruption() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    host.write_file("chanbox.toml", host.read_file("chanbox.toml") + "failure_notices = false\nchat_approvals = true");
    let mut client = McpClient::start(&host, &["--idle-timeout", "1s"]).await;
    host.wait_for_log("setting=channels.telegram.chat_approvals").await;
    telegram.push_updates([build_update(1, "hello")]);
    let item = client.claim_next_item().await.0;
    wait_for_item_state(&host, "interrupted").await;
    assert_eq!(client.call_tool("inbox_next", json!({"wait_seconds": 0})).await.0["item"], Value::Null);
    let send = build_send_arguments(7001, &Value::Null);
    assert!(client.call_tool("channel_send", send.clone()).await.0["error"].to_string().contains("was interrupted"));
    assert!(telegram.get_sent_texts().is_empty());
    client.call_tool("inbox_finish", item).await;
    assert_eq!(client.call_tool("channel_send", send).await.0["outcome"], "sent");
}

#[tokio::test]
async fn resend_and_command_run_while_no_client_waits() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &[]).await;
    telegram.queue_responses("sendMessage", [build_error_with(429, "Too Many Requests", json!({"retry_after": 1}))]);
    telegram.push_updates([build_update(1, "hello")]);
    let item = client.claim_next_item().await.0;
    assert_eq!(client.call_tool("channel_send", build_send_arguments(7001, &Value::Null)).await.0["will_resend"], true);

    let unclaimed = json!({"text": "unclaimed", "chat": {"id": 7002, "type": "private"}});
    let command = json!({"text": "/session", "entities": [{"type": "bot_command", "offset": 0, "length": 8}]});
    telegram.push_updates([build_update_with(2, unclaimed), build_update_with(3, command)]);
    assert_eq!(client.call_tool("inbox_finish", item).await.0["state"], "unanswered");
    wait_for_done_items(&host, 2).await;
    assert_eq!(telegram.get_calls("sendMessage").len(), 3);
    let unclaimed_item = host.run_json(&["inbox", "list"]).await[1].take();
    assert!(unclaimed_item["state"] == "queued" && unclaimed_item["attempts"] == 0, "{unclaimed_item}");
}

#[tokio::test]
async fn slow_download_continues_after_wait_ends_and_blocks_no_other_chat() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &[]).await;
    telegram.add_file("p", &b"\xff\xd8\xff\xe0 a picture"[..]);
    telegram.pause_responses("getFile");
    telegram.push_updates([build_update_with(1, json!({"photo": [{"file_id": "p"}]}))]);
    telegram.wait_for_confirmation(1).await;
    assert_eq!(client.call_tool("inbox_next", json!({"wait_seconds": 2})).await.0, json!({"item": null}));

    telegram.push_updates([build_update_with(2, json!({"text": "other", "chat": {"id": 7002, "type": "private"}}))]);
    let (other, result) = client.claim_next_item().await;
    assert_eq!(result["structuredContent"]["message"]["text"], "other");
    client.call_tool("inbox_finish", other).await;
    telegram.resume_responses("getFile");
    assert_eq!(client.claim_next_item().await.1["content"][2]["type"], "image");
    assert_eq!(telegram.get_calls("getFile").len(), 1);
}

#[tokio::test]
async fn claude_channel_keeps_item_open_until_it_is_answered() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &["--claude-channel", "--idle-timeout", "6s"]).await;
    assert_eq!(client.server_info["capabilities"]["experimental"], json!({"claude/channel": {}}));
    telegram.push_updates([build_update(1, "first"), build_update(2, "second")]);
    let event = client.read_channel_event().await;
    assert!(event["content"].as_str().unwrap().ends_with("\n\nfirst") && event["meta"] == json!({"item": "1"}));
    assert!(client.read_channel_event().await["content"].to_string().contains("Item 1 is still open"));

    assert_eq!(client.claim_next_item().await.0, json!({"item": 1}));
    client.call_tool("channel_send", build_send_arguments(7001, &Value::Null)).await;
    let mut event = client.read_channel_event().await;
    // One more reminder may precede the end of the first item.
    if event["content"].to_string().contains("Item 1 is still open") {
        event = client.read_channel_event().await;
    }
    assert_eq!(event["meta"]["item"], "2");
    assert_eq!(client.call_tool("inbox_finish", json!({"item": 2})).await.0["state"], "done");
    wait_for_done_items(&host, 2).await;
}
