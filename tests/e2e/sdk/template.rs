//! The shared test for the connector that `chanbox new` generates, in every language.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chanbox::{
    CancellationToken, Channel, ChannelError, CredentialGuard, Delivery, Entry, ErrorKind, ExecutionEvent, JsonObject,
    Outbound, Outcome, Phase, Summary,
};
use chanbox_tests::{
    fake::{FakeResponse, FakeServer},
    sink::ListenTask,
};
use serde_json::json;

use super::{
    create_channel, create_project, read_built_connector, run_without_timeout,
    service::{ChatState, build_special_text, get_token},
};

const SOAK_MESSAGE_COUNT: usize = 100_000;

const INVALID_RESPONSE_STEP: &str = r#"
[[step]]
send = { destination = "lobby", text = "hello" }
service = [{ request = "POST /rooms/lobby/messages", reply = "null" }]
expect.error = { outcome = "unknown" }
"#;

pub async fn run(language: &str) {
    let build_lock = super::lock_rust_build(language).await;
    let host = create_project(language).await;
    run_without_timeout(&host, &["build", "example"]).await;
    drop(build_lock);
    host.write_file("example/scenario.toml", host.read_file("example/scenario.toml") + INVALID_RESPONSE_STEP);
    let log = run_without_timeout(&host, &["check", "example"]).await;
    // The exception is raised in `post`, and passes through `deliver`.
    let has_frame = log.lines().any(|line| line.contains("post") && !line.contains("TypeError"));
    assert!(has_frame || !matches!(language, "python" | "js"), "{log}");
    let connector = read_built_connector(&host);
    // An interpreter takes long enough to compile that its progress is shown.
    assert!(connector.bytes().len() < 10 << 20 || log.contains("compiling connector=example"), "{log}");
    let (chat, channel) = create_channel(&host, &connector).await;
    channel.open().await.unwrap();
    let cost = measure_send_cost(&channel).await;
    let soak_report = run_soak(&chat, &channel).await;
    println!("{language}: {} KiB; {cost}; {soak_report}", connector.bytes().len() >> 10);

    let (chat, channel) = create_channel(&host, &connector).await;
    assert_template_behavior(&chat, &channel).await;
}

pub async fn assert_template_behavior(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    assert_eq!(channel.open().await.unwrap(), "bot-1");
    assert_eq!(chat.get_calls("GET me")[0].get_header("authorization"), format!("Bearer {}", get_token()));
    assert_send_action_and_notice(chat, channel).await;
    assert_refusal_reports_delay_and_delivered_parts(chat, channel).await;
    assert_malformed_response_returns_error(chat, channel).await;
    assert_malformed_item_does_not_block_next(chat, channel).await;
    assert_listener_is_not_restarted_after_little_input(chat, channel).await;
}

async fn send_text(channel: &Arc<dyn Channel>, text: &str) -> Result<Delivery, ChannelError> {
    channel.send(&Outbound::text("room #é", text), &CancellationToken::new()).await
}

async fn assert_send_action_and_notice(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    let text = build_special_text("\0").repeat(100);
    assert_eq!(send_text(channel, &text).await.unwrap().message_ids, ["sent-1", "sent-2"]);
    let posts = chat.get_calls("POST rooms");
    assert_eq!(posts[0].path, "/rooms/room%20%23%C3%A9/messages");
    assert_eq!(String::from_iter(posts.iter().map(|post| post.get_text("text"))), text);

    let arguments = json!({ "room": "lobby", "id": "sent 1" });
    let result = channel.action("delete_message", arguments.as_object().unwrap(), &CancellationToken::new()).await;
    assert_eq!(json!(result.unwrap()), json!({ "deleted": "sent 1" }));
    assert_eq!(chat.get_calls("DELETE rooms")[0].path, "/rooms/lobby/messages/sent%201");

    for phase in [Phase::RunStarted, Phase::WaitingForApproval] {
        channel.on_event(&build_event(phase)).await.unwrap();
    }
    let [notice] = &chat.get_calls("POST rooms")[2..] else { panic!("expected one notice") };
    assert_eq!(notice.get_text("text"), "Approval needed: search");
}

async fn assert_refusal_reports_delay_and_delivered_parts(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    let rate_limited = FakeResponse::json(429, json!({})).with_header("retry-after", "1.5");
    chat.queue_responses("POST rooms", [FakeResponse::json(200, json!({ "id": "first" })), rate_limited]);
    let error = send_text(channel, &"word ".repeat(1000)).await.unwrap_err();
    assert_eq!((error.outcome, error.retry_after), (Outcome::Refused, Some(Duration::from_millis(1500))), "{error}");
    assert_eq!(error.delivered, ["first"]);
}

async fn assert_malformed_response_returns_error(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    let deeply_nested = "[".repeat(1000);
    let bodies: [&[u8]; 7] =
        [b"", b"<html>", b"null", b"{}", br#"{"id":7}"#, b"{\"id\":\"\xff", deeply_nested.as_bytes()];
    let malformed_responses = bodies.map(|body| FakeResponse::new(200, "application/json", body.to_vec()));
    for (index, response) in
        malformed_responses.into_iter().chain([FakeResponse::Reset, FakeResponse::json(503, json!({}))]).enumerate()
    {
        chat.queue_responses("POST rooms", [response]);
        let error = send_text(channel, "hello").await.unwrap_err();
        assert_eq!((error.kind, error.outcome), (ErrorKind::Failed, Outcome::Unknown), "response {index}: {error}");
    }
}

async fn assert_malformed_item_does_not_block_next(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    let page = r#"{ "next" : "9", "ignored": [-1.5e3, true, {}], "messages": [
        {"id": 8, "room": "lobby", "sender": "sender-1", "text": "a number for an id"},
        {"id": "9", "room": "lobby", "sender": "sender-1", "text": "\u00e9\ud83e\udd80\/"}
    ] }"#;
    chat.queue_responses("GET messages", [FakeResponse::new(200, "application/json", page)]);
    let mut listen_task = ListenTask::start(channel.clone(), Some("7"));
    let error = listen_task.wait_for_result().await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Fatal, "{error}");
    let [Entry::Reject(reject), Entry::Message(message)] = &listen_task.entries()[..] else { panic!("wrong entries") };
    assert!(reject.raw.contains("a number for an id"), "{reject:?}");
    assert_eq!([&message.conversation_id, &message.sender_id, &message.text], ["lobby", "sender-1", "é🦀/"]);
    assert_eq!(Vec::from_iter(chat.get_calls("GET messages").iter().map(|poll| poll.get_text("after"))), ["7", "9"]);
    assert_eq!(listen_task.cursor().unwrap(), "9");
}

async fn assert_listener_is_not_restarted_after_little_input(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) {
    chat.queue_responses("GET messages", [FakeResponse::json(429, json!({})).with_header("retry-after", "0")]);
    let error = ListenTask::start(channel.clone(), None).wait_for_result().await.unwrap_err();
    assert!(error.message.contains("429"), "{error}");
}

/// One `listen` call must receive every message once, and return only when the service rejects its poll.
async fn run_soak(chat: &FakeServer<ChatState>, channel: &Arc<dyn Channel>) -> String {
    chat.with_state(|chat| chat.backlog = SOAK_MESSAGE_COUNT);
    let start_time = Instant::now();
    let fuel = channel.health().fuel_used;
    let mut listen_task = ListenTask::start(channel.clone(), None);
    let error = listen_task.wait_for_result().await.unwrap_err();
    let duration = start_time.elapsed();
    let health = channel.health();
    let messages = listen_task.messages();
    assert_eq!((error.kind, messages.len()), (ErrorKind::Fatal, SOAK_MESSAGE_COUNT), "{error}");
    assert!(messages.iter().zip(1..).all(|(message, id)| message.text == build_special_text(id)));
    let fuel = (health.fuel_used - fuel) / SOAK_MESSAGE_COUNT as u64;
    format!("listening: {fuel} fuel a message, {} KiB at most, {duration:.1?} in all", health.memory_peak >> 10)
}

/// Measures the figures in docs/connectors.md.
async fn measure_send_cost(channel: &Arc<dyn Channel>) -> String {
    const SEND_COUNT: usize = 101;
    let fuel = channel.health().fuel_used;
    let mut durations = Vec::new();
    for _ in 0..SEND_COUNT {
        let start_time = Instant::now();
        send_text(channel, "hello").await.unwrap();
        durations.push(start_time.elapsed());
    }
    durations.sort();
    let health = channel.health();
    let fuel = (health.fuel_used - fuel) / SEND_COUNT as u64;
    format!("a send: {fuel} fuel, {} KiB, {:.1?}", health.memory_peak >> 10, durations[SEND_COUNT / 2])
}

fn build_event(phase: Phase) -> ExecutionEvent {
    ExecutionEvent {
        phase,
        conversation_id: "lobby".into(),
        tool_name: "search".into(),
        tool_arguments: Summary::new(&JsonObject::new(), &CredentialGuard::default()),
        tool_failed: false,
        thread_id: String::new(),
        session_id: String::new(),
        run_id: String::new(),
        activation_id: String::new(),
        message_id: String::new(),
        call_id: String::new(),
        approval_id: String::new(),
        notice: None,
    }
}
