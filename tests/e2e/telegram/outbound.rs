//! Sends and actions.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use chanbox::{CancellationToken, Channel, ChannelError, File, Format, JsonObject, Outbound, Outcome};
use chanbox_tests::{
    fake::{Call, FakeResponse},
    telegram::{FakeTelegram, ORIGIN, build_error, build_error_with},
};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::{build_grant, create_channel, open_channel, open_channel_with};

async fn send_message(channel: &Arc<dyn Channel>, message: Outbound) -> Result<Vec<String>, ChannelError> {
    Ok(channel.send(&message, &CancellationToken::new()).await?.message_ids)
}

async fn call_action(channel: &Arc<dyn Channel>, name: &str, arguments: Value) -> Result<JsonObject, ChannelError> {
    channel.action(name, arguments.as_object().unwrap(), &CancellationToken::new()).await
}

fn build_text(text: impl Into<String>) -> Outbound {
    Outbound::text("7001", text)
}

fn build_markdown(source: impl Into<String>) -> Outbound {
    Outbound { format: Format::Markdown, ..build_text(source) }
}

fn build_file(filename: &str, media_type: &str, size: usize) -> File {
    File { filename: filename.into(), media_type: media_type.into(), bytes: vec![7; size].into() }
}

fn get_method_names(calls: &[Call]) -> Vec<&str> {
    calls.iter().map(|call| &*call.name).collect()
}

#[tokio::test]
async fn plain_text_is_sent_verbatim_without_preview() {
    let (telegram, channel) = open_channel().await;
    let text = "a_b * <i> &amp; [x](y) `z";
    assert_eq!(send_message(&channel, build_text(text)).await.unwrap(), ["9001"]);
    let expected = json!({ "chat_id": "7001", "text": text, "link_preview_options": { "is_disabled": true } });
    assert_eq!(telegram.get_calls_with_prefix("send")[0].fields, expected);
}

#[tokio::test]
async fn link_previews_can_be_enabled() {
    let (telegram, channel) = open_channel_with(|grant| {
        grant.config.insert("link_previews".into(), true.into());
    })
    .await;
    send_message(&channel, build_text("https://example.com")).await.unwrap();
    assert_eq!(telegram.get_calls_with_prefix("send")[0].fields["link_preview_options"]["is_disabled"], false);
}

#[tokio::test]
async fn long_text_splits_by_utf16_units_in_thread_and_replies_once() {
    let (telegram, channel) = open_channel().await;
    let message = Outbound { thread_id: "43".into(), reply_to: "501".into(), ..build_text("😀".repeat(2049)) };
    assert_eq!(send_message(&channel, message).await.unwrap(), ["9001", "9002"]);
    assert_eq!(telegram.get_sent_texts(), ["😀".repeat(2048), "😀".into()]);
    let calls = telegram.get_calls_with_prefix("send");
    assert!(calls.iter().all(|call| call.get_integer("message_thread_id") == Some(43)));
    let replies = calls.iter().map(|call| call.fields["reply_parameters"]["message_id"].as_i64());
    assert_eq!(Vec::from_iter(replies), [Some(501), None]);
}

#[tokio::test]
async fn markdown_becomes_entities_with_utf16_offsets() {
    let (telegram, channel) = open_channel().await;
    send_message(&channel, build_markdown("😀 **é😀** a_b [c](https://example.com) [d](d.md)\n\n```rust\n1 < 2\n```"))
        .await
        .unwrap();
    let call = telegram.get_calls_with_prefix("send").remove(0);
    assert_eq!(call.get_text("text"), "😀 é😀 a_b c d (d.md)\n\n1 < 2");
    let entities = json!([
        { "type": "bold", "offset": 3, "length": 3 },
        { "type": "text_link", "offset": 11, "length": 1, "url": "https://example.com" },
        { "type": "pre", "offset": 23, "length": 5, "language": "rust" },
    ]);
    assert_eq!(call.fields["entities"], entities);
}

#[tokio::test]
async fn text_with_more_than_100_entities_is_split_and_keeps_every_link() {
    let (telegram, channel) = open_channel().await;
    for line_template in ["[a](https://N.example)\n", "**b** *c* [a](https://N.example)\n"] {
        let previous_count = telegram.get_calls("sendMessage").len();
        let source: String = (0..110).map(|index| line_template.replace('N', &index.to_string())).collect();
        send_message(&channel, build_markdown(source)).await.unwrap();
        let calls = telegram.get_calls("sendMessage").split_off(previous_count);
        let entity_lists = Vec::from_iter(calls.iter().map(|call| call.fields["entities"].as_array().unwrap()));
        assert!(entity_lists.len() == 2 && entity_lists.iter().all(|entities| entities.len() <= 100));
        assert_eq!(entity_lists.into_iter().flatten().filter(|entity| entity["type"] == "text_link").count(), 110);
    }
}

#[tokio::test]
async fn link_with_invalid_port_is_written_out() {
    let (telegram, channel) = open_channel().await;
    send_message(&channel, build_markdown("[open](http://127.0.0.1:PORT/)")).await.unwrap();
    let call = telegram.get_calls("sendMessage").remove(0);
    assert_eq!((call.get_text("text"), &call.fields["entities"]), ("open (http://127.0.0.1:PORT/)", &Value::Null));
}

#[tokio::test]
async fn reaction_omits_variation_selector() {
    let (telegram, channel) = open_channel().await;
    let arguments = json!({ "destination": "7001", "message_id": "501", "emoji": "❤\u{fe0f}" });
    call_action(&channel, "react", arguments).await.unwrap();
    let expected = json!({ "chat_id": "7001", "message_id": 501, "reaction": [{ "type": "emoji", "emoji": "❤" }] });
    assert_eq!(telegram.get_calls("setMessageReaction")[0].fields, expected);
}

#[tokio::test]
async fn code_block_is_preserved_across_parts() {
    let (telegram, channel) = open_channel().await;
    send_message(&channel, build_markdown(format!("```\n{}```", "*x* = 1\n".repeat(1000)))).await.unwrap();
    assert!(telegram.get_calls_with_prefix("send").iter().all(|call| call.fields["entities"][0]["type"] == "pre"));
    assert_eq!(telegram.get_sent_texts().concat().matches("*x* = 1").count(), 1000);
}

#[tokio::test]
async fn markdown_that_renders_over_limit_is_sent_verbatim() {
    let (telegram, channel) = open_channel().await;
    let source = format!("- a{}", "\n\t- b".repeat(800));
    send_message(&channel, build_markdown(&*source)).await.unwrap();
    assert_eq!(telegram.get_sent_texts(), [source]);
}

#[tokio::test]
async fn short_text_is_caption_of_first_file() {
    let (telegram, channel) = open_channel().await;
    let files = vec![build_file("a.png", "image/png", 10), build_file("b.gif", "image/gif", 20)];
    let caption = format!("**{}**", "😀".repeat(512));
    let message = Outbound { files, thread_id: "43".into(), reply_to: "501".into(), ..build_markdown(caption) };
    assert_eq!(send_message(&channel, message).await.unwrap(), ["9001", "9002"]);
    let calls = telegram.get_calls_with_prefix("send");
    assert_eq!(get_method_names(&calls), ["sendPhoto", "sendDocument"]);
    assert_eq!([calls[0].get_text("caption"), calls[1].get_text("caption")], [&"😀".repeat(512), ""]);
    assert_eq!(calls[0].fields["caption_entities"], json!([{ "type": "bold", "offset": 0, "length": 1024 }]));
    assert_eq!(calls[0].fields["reply_parameters"]["message_id"], 501);
    assert_eq!(calls[1].get_integer("message_thread_id"), Some(43));
    assert_eq!(calls[1].get_filename(), "b.gif");
}

#[tokio::test]
async fn text_over_caption_limit_is_sent_first() {
    let (telegram, channel) = open_channel().await;
    send_message(
        &channel,
        Outbound { files: vec![build_file("a.jpg", "image/jpeg", 10)], ..build_text("😀".repeat(513)) },
    )
    .await
    .unwrap();
    let calls = telegram.get_calls_with_prefix("send");
    assert_eq!((get_method_names(&calls), calls[1].get_text("caption")), (vec!["sendMessage", "sendPhoto"], ""));
}

#[tokio::test]
async fn image_over_photo_or_guest_memory_limit_is_sent_as_document() {
    let (telegram, channel) = open_channel_with(|grant| grant.limits.memory = ByteSize::mib(8)).await;
    let file = build_file("scan.png", "image/png", 20 << 20);
    send_message(&channel, Outbound { files: vec![file.clone()], ..build_text("") }).await.unwrap();
    assert!(telegram.get_calls("sendDocument")[0].bytes == file.bytes);
}

#[tokio::test]
async fn image_with_invalid_photo_dimensions_is_sent_as_document() {
    let (telegram, channel) = open_channel().await;
    let build_png = |(width, height): (u32, u32)| {
        let header = [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &height.to_be_bytes()].concat();
        File { bytes: header.into(), ..build_file("page.png", "image/png", 0) }
    };
    let files = [(1000, 9000), (1000, 9001), (2001, 100)].map(build_png).into();
    send_message(&channel, Outbound { files, ..build_text("") }).await.unwrap();
    assert_eq!(
        get_method_names(&telegram.get_calls_with_prefix("send")),
        ["sendPhoto", "sendDocument", "sendDocument"]
    );
}

#[tokio::test]
async fn ambiguous_send_is_unknown_and_not_retried() {
    let (telegram, channel) = open_channel_with(|grant| grant.limits.request_timeout = Duration::from_secs(3)).await;
    let malformed = FakeResponse::new(200, "application/json", r#"{"ok":true,"result":{}}"#);
    let responses = [FakeResponse::Reset, FakeResponse::Hang, build_error(502, "Bad Gateway"), malformed];
    for (count, response) in (1..).zip(responses) {
        telegram.queue_responses("sendMessage", [response.clone()]);
        assert_eq!(
            send_message(&channel, build_markdown("*x*")).await.unwrap_err().outcome,
            Outcome::Unknown,
            "{response:?}"
        );
        assert_eq!(telegram.get_calls_with_prefix("send").len(), count);
    }
}

#[tokio::test]
async fn connection_failure_is_not_sent() {
    // A socket that is bound and does not listen refuses connections, and keeps its port from other tests.
    let unlistening_socket = TcpSocket::new_v4().unwrap();
    unlistening_socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut grant = build_grant(&FakeTelegram::start().await);
    grant.origins.insert(ORIGIN.into(), format!("http://{}", unlistening_socket.local_addr().unwrap()));
    let channel = create_channel(grant).await;
    assert_eq!(send_message(&channel, build_text("x")).await.unwrap_err().outcome, Outcome::NotSent);
}

#[tokio::test]
async fn failed_second_part_reports_first_and_stops_send() {
    let (telegram, channel) = open_channel().await;
    let rate_limited = build_error_with(429, "Too Many Requests: retry after 3", json!({ "retry_after": 3 }));
    telegram.queue_responses("sendMessage", [FakeResponse::Normal, rate_limited]);
    let error = send_message(&channel, build_text("x".repeat(9000))).await.unwrap_err();
    assert_eq!((error.outcome, error.retry_after), (Outcome::Refused, Some(Duration::from_secs(3))));
    assert_eq!((error.delivered, telegram.get_calls_with_prefix("send").len()), (vec!["9001".to_owned()], 2));
}

#[tokio::test]
async fn captioned_file_is_not_undelivered_after_next_file_fails() {
    let (telegram, channel) = open_channel().await;
    telegram.queue_responses("sendDocument", [FakeResponse::Normal, build_error(429, "Too Many Requests")]);
    let files = ["a.txt", "b.txt"].map(|name| File {
        filename: name.into(),
        media_type: "text/plain".into(),
        bytes: "content".into(),
    });
    let error = send_message(&channel, Outbound { files: files.to_vec(), ..build_text("caption") }).await.unwrap_err();
    assert_eq!((error.outcome, error.delivered), (Outcome::Refused, vec!["9001".to_owned()]));
    let undelivered = error.undelivered.unwrap();
    assert_eq!((&*undelivered.text, &undelivered.files[..]), ("", &files[1..]));
}

#[tokio::test]
async fn migrated_chat_is_refused_with_new_id() {
    let (telegram, channel) = open_channel().await;
    let migrated = json!({ "migrate_to_chat_id": -1_001_234_567_890_i64 });
    telegram.queue_responses("sendMessage", [build_error_with(400, "Bad Request: group chat was upgraded", migrated)]);
    let error = send_message(&channel, build_text("x")).await.unwrap_err();
    assert!(error.outcome == Outcome::Refused && error.message.contains("-1001234567890"), "{error:?}");
    assert_eq!(telegram.get_calls_with_prefix("send").len(), 1);
}

#[tokio::test]
async fn reflected_token_is_redacted_from_error() {
    let (telegram, channel) = open_channel().await;
    telegram.queue_responses("sendMessage", [build_error(400, &format!("bad /bot{}/sendMessage", telegram.token()))]);
    let error = send_message(&channel, build_text("x")).await.unwrap_err();
    assert!(error.message.contains("bad /bot") && !error.message.contains(&telegram.token()), "{error}");
}

#[tokio::test]
async fn invalid_id_or_blank_text_is_rejected_before_request() {
    let (telegram, channel) = open_channel().await;
    for (message, expected_error) in
        [(Outbound { reply_to: "abc".into(), ..build_text("x") }, "`reply_to`"), (build_text(" \n"), "nothing")]
    {
        let error = send_message(&channel, message).await.unwrap_err();
        assert!(error.outcome == Outcome::NotSent && error.message.contains(expected_error), "{error:?}");
    }
    assert!(telegram.get_calls_with_prefix("send").is_empty());
}

#[tokio::test]
async fn message_can_be_edited_and_deleted_once() {
    let (telegram, channel) = open_channel().await;
    let id = send_message(&channel, build_text("draft")).await.unwrap().remove(0);
    let edit = json!({ "destination": "7001", "message_id": id, "text": "*final*", "format": "markdown" });
    assert_eq!(call_action(&channel, "edit_message", edit).await.unwrap()["message_id"], id);
    let edit = telegram.get_calls("editMessageText").remove(0);
    assert_eq!((edit.get_text("text"), &edit.fields["entities"][0]["type"]), ("final", &json!("italic")));

    let delete = json!({ "destination": "7001", "message_id": id });
    call_action(&channel, "delete_message", delete.clone()).await.unwrap();
    let error = call_action(&channel, "delete_message", delete).await.unwrap_err();
    assert!(error.outcome == Outcome::Refused && error.message.contains("not found"), "{error:?}");
}
