use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpListener};

use super::*;
use crate::cli::ECHO_AGENT_CONFIG;

#[tokio::test]
#[ignore = "needs tmux"]
async fn reply_is_rendered_while_streaming() {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = create_tui_host(&build_agent_config(&format!("http://{}/v1", socket.local_addr().unwrap())));
    let tui = open_tui(&host).await;
    tui.type_line("hello");
    let (mut stream, _) = socket.accept().await.unwrap();
    tui.wait_for_texts(&["You", "hello", "Working"]).await;
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n").await.unwrap();
    for (delta, expected_text) in [("One", "  One\n"), (" two", "  One two\n"), (" three", "  One two three\n")] {
        let chunk = json!({"choices": [{"index": 0, "delta": {"content": delta}}]});
        stream.write_all(format!("data: {chunk}\n\n").as_bytes()).await.unwrap();
        tui.wait_for_texts(&["Agent", expected_text, "Working"]).await;
    }
    let end = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    stream.write_all(format!("data: {end}\n\ndata: [DONE]\n\n").as_bytes()).await.unwrap();
    assert_eq!(tui.wait_for_texts(&["One two three", "Ready"]).await.matches("One").count(), 1);
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn queued_input_can_be_discarded_stopped_and_retried() {
    let model = start_model().await;
    model.enqueue_steps([Step::Hang]);
    let host = create_tui_host(&build_agent_config(model.base_url()));
    let tui = open_tui(&host).await;
    for text in ["first", "second", "third"] {
        tui.type_line(text);
    }
    model.wait_until(|requests| requests.len() == 1).await;
    tui.wait_for_texts(&["#2 queued: second", "#3 queued: third", "Working"]).await;
    tui.type_line("/discard");
    tui.wait_for_screen("no third", |screen| !screen.contains("third")).await;
    tui.send_keys(&["Escape"]);
    tui.wait_for_texts(&["re: second", "#1 interrupted: first", "Ready"]).await;
    tui.type_line("/retry 7");
    tui.wait_for_texts(&["│ /retry 7", "item #7 is not pending in this session"]).await;
    tui.send_keys(&["C-c"]);
    tui.type_line("/retry");
    tui.wait_for_texts(&["re: second", "Tokens: ", "re: first", "Tokens: ", "(3 cached), 1 output", "Ready · Enter"])
        .await;
    assert_eq!(model.requests().len(), 3);
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn sessions_have_separate_conversations() {
    let host = create_tui_host(ECHO_AGENT_CONFIG);
    let tui = open_tui(&host).await;
    tui.type_line("apples");
    tui.wait_for_texts(&["┃ apples"]).await;
    tui.type_line("/new Fruit");
    assert!(!tui.wait_for_texts(&["your session: Fruit", "No messages yet"]).await.contains("apples"));
    tui.type_line("/help");
    assert!(!tui.wait_for_texts(&["Keys and commands", "/quit"]).await.contains("more below"));
    tui.resize(100, 20);
    tui.wait_for_texts(&["Keys and commands", "more below: PgDn"]).await;
    tui.type_line("/sessions");
    tui.wait_for_texts(&["> ", "Fruit", "apples"]).await;
    tui.send_keys(&["Down", "Enter"]);
    tui.wait_for_texts(&["your session: apples", "┃ apples"]).await;
    quit_tui(tui).await;

    let missing = Tmux::start(host.build_command(&["tui", "--session", "nope"]).as_std(), 100, 20);
    assert!(missing.wait_for_clean_exit(1).await.contains("cannot open the session `nope`: session not found"));
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn long_history_is_paginated_to_first_message() {
    let host = create_tui_host(ECHO_AGENT_CONFIG);
    seed_session(&host, LocalChannel::tui, |_| (1..=150).map(|number| format!("message {number}.")).collect()).await;
    let tui = open_tui(&host).await;
    tui.wait_for_texts(&["┃ message 150."]).await;
    let scroll_to_start = |screen: &str| {
        tui.send_keys(&["Home"]);
        screen.contains("┃ message 1.")
    };
    tui.wait_for_screen("the first message", scroll_to_start).await;
    tui.wait_for_texts(&["┃ message 1.", "┃ message 2.", "newer below"]).await;
    tui.type_line("the last");
    tui.wait_for_texts(&["┃ message 150.", "┃ the last", "Ready"]).await;
    tui.send_keys(&["Home"]);
    tui.wait_for_texts(&["┃ message 1."]).await;
}
