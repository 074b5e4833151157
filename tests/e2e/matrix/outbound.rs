//! Sends, actions and notices.

use std::{collections::HashSet, time::Duration};

use chanbox::{CredentialGuard, ExecutionEvent, File, Format, Outbound, Outcome, Phase, Summary};
use chanbox_tests::{
    fake::FakeResponse,
    matrix::{ROOM_ID, build_error, build_success, get_token},
};
use serde_json::json;
use tokio::net::TcpSocket;

use super::{build_failure_event, build_grant, call_action, open_channel, open_channel_with, send_message};

fn build_text(text: impl Into<String>) -> Outbound {
    Outbound::text(ROOM_ID, text)
}

#[tokio::test]
async fn plain_text_is_sent_verbatim_without_mentions() {
    let (server, channel) = open_channel().await;
    let text = "a_b * <i> &amp; @room @sender-1:matrix.test";
    assert_eq!(send_message(&channel, build_text(text)).await.unwrap(), ["$1"]);
    assert_eq!(server.get_calls("send")[0].fields, json!({ "msgtype": "m.text", "body": text, "m.mentions": {} }));
}

#[tokio::test]
async fn long_text_splits_by_bytes_in_thread_and_replies_once() {
    let (server, channel) = open_channel().await;
    let message =
        Outbound { thread_id: "$root".into(), reply_to: "$asked".into(), ..build_text("🇩🇪".repeat(1251)) };
    assert_eq!(send_message(&channel, message).await.unwrap(), ["$1", "$2"]);
    assert_eq!(server.get_sent_texts(), ["🇩🇪".repeat(1250), "🇩🇪".into()]);
    let build_relation = |reply_target, is_falling_back| {
        let reply_target = json!({ "event_id": reply_target });
        json!({
            "rel_type": "m.thread", "event_id": "$root", "m.in_reply_to": reply_target,
            "is_falling_back": is_falling_back,
        })
    };
    let relations = Vec::from_iter(server.get_calls("send").iter().map(|call| call.fields["m.relates_to"].clone()));
    assert_eq!(relations, [build_relation("$asked", false), build_relation("$root", true)]);
}

#[tokio::test]
async fn code_block_is_preserved_across_parts() {
    let (server, channel) = open_channel().await;
    let message = Outbound { format: Format::Markdown, ..build_text(format!("```\n{}```", "*x* < 1\n".repeat(2000))) };
    assert_eq!(send_message(&channel, message).await.unwrap().len(), 2);
    let html =
        String::from_iter(server.get_calls("send").iter().filter_map(|call| call.fields["formatted_body"].as_str()));
    assert_eq!((html.matches("<pre>").count(), html.matches("*x* &lt; 1").count()), (2, 2000));
}

#[tokio::test]
async fn unconfirmed_send_is_unknown_and_not_retried() {
    let (server, channel) = open_channel_with(|grant| grant.limits.request_timeout = Duration::from_secs(5)).await;
    let faults = [FakeResponse::Hang, FakeResponse::Reset, build_error(502, "M_UNKNOWN"), build_success(json!({}))];
    server.queue_responses("send", faults.clone());
    for count in 1..=faults.len() {
        assert_eq!(send_message(&channel, build_text("a")).await.unwrap_err().outcome, Outcome::Unknown);
        assert_eq!(server.get_calls("send").len(), count);
    }
}

#[tokio::test]
async fn connection_failure_or_invalid_room_id_is_not_sent() {
    let unlistening_socket = TcpSocket::new_v4().unwrap();
    unlistening_socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let grant = build_grant(&format!("http://{}", unlistening_socket.local_addr().unwrap()), &get_token());
    let channel = chanbox_tests::bundled::create_channel("matrix", grant).await;
    for (destination, expected_error) in [(ROOM_ID, "could not connect"), ("#alias:matrix.test", "must be a room's id")]
    {
        let error = send_message(&channel, Outbound::text(destination, "a")).await.unwrap_err();
        assert!(error.outcome == Outcome::NotSent && error.message.contains(expected_error), "{error:?}");
    }
}

#[tokio::test]
async fn refused_second_part_reports_first_and_retry_after() {
    let legacy_response = FakeResponse::json(429, json!({ "errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 7000 }));
    for rate_limited in [build_error(429, "M_LIMIT_EXCEEDED").with_header("retry-after", "7"), legacy_response] {
        let (server, channel) = open_channel().await;
        server.queue_responses("send", [FakeResponse::Normal, rate_limited]);
        let error = send_message(&channel, build_text("a".repeat(25_000))).await.unwrap_err();
        assert_eq!((error.outcome, error.retry_after), (Outcome::Refused, Some(Duration::from_secs(7))));
        assert_eq!((error.delivered, server.get_calls("send").len()), (vec!["$1".into()], 2));
    }
}

#[tokio::test]
async fn failed_upload_posts_no_message() {
    let (server, channel) = open_channel().await;
    server.queue_responses("upload", [FakeResponse::Normal, FakeResponse::Reset]);
    let file = File { filename: "a.txt".into(), media_type: "text/plain".into(), bytes: "a".into() };
    let error = send_message(&channel, Outbound { files: vec![file; 2], ..build_text("two files") }).await.unwrap_err();
    assert_eq!((error.outcome, server.get_calls("send").len()), (Outcome::NotSent, 0));
}

#[tokio::test]
async fn notice_uses_notice_type_and_formats_call_as_code() {
    let (server, channel) = open_channel().await;
    let tool_arguments =
        Summary::new(json!({ "query": "<b> @room" }).as_object().unwrap(), &CredentialGuard::default());
    let event = ExecutionEvent { tool_name: "search".into(), tool_arguments, ..build_failure_event(ROOM_ID, "") };
    channel.on_event(&ExecutionEvent { phase: Phase::ToolRequested, ..event }).await.unwrap();
    let content = server.get_calls("send").remove(0).fields;
    assert_eq!((&content["msgtype"], &content["m.mentions"]), (&json!("m.notice"), &json!({})));
    assert_eq!(content["formatted_body"], r#"Tool requested: <code>search(query="&lt;b&gt; @room")</code>"#);
}

#[tokio::test]
async fn transaction_ids_are_unique_across_restarts() {
    let mut paths = HashSet::new();
    for _ in 0..2 {
        let (server, channel) = open_channel().await;
        send_message(&channel, build_text("a".repeat(10_001))).await.unwrap();
        channel.on_event(&build_failure_event(ROOM_ID, "")).await.unwrap();
        let target = json!({ "destination": ROOM_ID, "message_id": "$1" });
        call_action(&channel, "edit_message", target, json!({ "text": "b" })).await.unwrap();
        paths.extend(server.get_calls("send").into_iter().map(|call| call.path));
    }
    assert_eq!(paths.len(), 8);
}
