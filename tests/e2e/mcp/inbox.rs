use chanbox_tests::{
    fake::FakeResponse,
    host::Host,
    telegram::{FakeTelegram, build_update, build_update_with},
    wait::wait_until,
};
use serde_json::{Value, json};

use super::McpClient;
use crate::cli::create_telegram_host;

fn build_send_arguments(text: &str) -> Value {
    json!({"channel": "telegram", "destination": "7001", "text": text})
}

pub(super) async fn wait_for_item_state(host: &Host, state: &str) {
    wait_until(state, async || host.run_json(&["inbox", "list"]).await[0]["state"] == state).await;
}

#[tokio::test]
async fn client_claims_item_with_image_replies_and_finishes() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &[]).await;
    assert_eq!(client.call_tool("inbox_next", json!({"wait_seconds": 0})).await.0, json!({"item": null}));

    telegram.add_file("p", &b"\xff\xd8\xff\xe0 a picture"[..]);
    telegram.push_updates([
        build_update_with(1, json!({"caption": "look", "photo": [{"file_id": "p"}]})),
        build_update(2, "second"),
    ]);
    let (item, result) = client.claim_next_item().await;
    let text = result["content"][1]["text"].as_str().unwrap();
    assert!(text.contains("chat 7001 · message 1") && text.contains("\n\nlook"), "{text}");
    let image = result["content"].as_array().unwrap().last().unwrap();
    assert_eq!(*image, json!({"type": "image", "data": "/9j/4CBhIHBpY3R1cmU=", "mimeType": "image/jpeg"}));
    assert_eq!(client.claim_next_item().await.1, result, "an unfinished item is offered again");

    assert_eq!(client.call_tool("channel_send", build_send_arguments("seen")).await.0["outcome"], "sent");
    assert_eq!(client.call_tool("inbox_finish", item.clone()).await.0["state"], "done");
    assert_eq!(client.call_tool("inbox_finish", item.clone()).await.1["isError"], true);
    let second = client.claim_next_item().await.0["item"].take();
    assert_eq!(
        client.call_tool("inbox_finish", json!({"item": second, "error": "no idea"})).await.0["state"],
        "failed"
    );

    assert!(client.disconnect().await.success());
    assert_eq!(telegram.get_sent_texts(), ["seen", "Sorry, something went wrong and I could not finish answering."]);
    assert_eq!(host.run_json(&["sends", "list"]).await[0]["item"], item["item"]);
}

#[tokio::test]
async fn client_disconnect_interrupts_claimed_item() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &[]).await;
    telegram.push_updates([build_update(1, "hello")]);
    client.claim_next_item().await;
    assert!(client.disconnect().await.success());
    assert_eq!(host.run_json(&["inbox", "list"]).await[0]["state"], "interrupted");
}

#[tokio::test]
async fn idle_timeout_interrupts_claimed_item_and_offers_next() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &["--idle-timeout", "2s"]).await;
    telegram.push_updates([build_update(1, "hello")]);
    let first = client.claim_next_item().await.0;
    wait_for_item_state(&host, "interrupted").await;
    assert!(
        client.call_tool("inbox_finish", first.clone()).await.0["error"]
            .to_string()
            .contains("not claimed by this client")
    );
    telegram.push_updates([build_update(2, "again")]);
    assert!(client.claim_next_item().await.0["item"].as_i64() > first["item"].as_i64());
}

#[tokio::test]
async fn cancelled_wait_claims_no_item() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &[]).await;
    client.start_call("inbox_next", json!({"wait_seconds": 100})).await;
    client.cancel_request().await;
    client.call_tool("channel_list", json!({})).await;
    telegram.push_updates([build_update(1, "hello")]);
    telegram.wait_for_confirmation(1).await;
    assert!(client.disconnect().await.success());
    assert_eq!(host.run_json(&["inbox", "list"]).await[0]["state"], "queued");
}

#[tokio::test]
async fn cancelled_send_is_unknown_with_or_without_item() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    telegram.queue_responses("sendMessage", [FakeResponse::Hang, FakeResponse::Hang]);
    let mut client = McpClient::start(&host, &[]).await;
    for count in [1, 2] {
        if count == 2 {
            telegram.push_updates([build_update(1, "hello")]);
            client.claim_next_item().await;
        }
        client.start_call("channel_send", build_send_arguments("hangs")).await;
        telegram.wait_for_calls("sendMessage", count).await;
        client.cancel_request().await;
        wait_until("the send's outcome", async || {
            let latest = host.run_json(&["sends", "list"]).await[0].take();
            latest["outcome"] == "unknown" && latest["error"].to_string().contains("cancelled")
        })
        .await;
    }
    wait_for_item_state(&host, "interrupted").await;
}

#[tokio::test]
async fn invalid_calls_are_rejected_and_credentials_are_not_sent() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, "");
    let mut client = McpClient::start(&host, &[]).await;
    for (tool, arguments, expected) in [
        ("inbox_next", json!({"wait_seconds": -1}), "from 0 to 3600"),
        ("inbox_next", json!({"wait": 1}), "unknown field `wait`"),
        ("inbox_finish", json!({}), "missing field `item`"),
        ("channel_send", build_send_arguments(&telegram.token()), "configured secret"),
    ] {
        let (error, result) = client.call_tool(tool, arguments).await;
        assert!(result["isError"] == true && error["error"].to_string().contains(expected), "{result}");
    }
    client.start_call("shell", json!({})).await;
    assert_eq!(client.read_response().await["error"]["message"], "there is no tool `shell`");
    assert!(telegram.get_sent_texts().is_empty());
}
