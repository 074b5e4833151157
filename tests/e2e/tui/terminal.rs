use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::*;
use crate::cli::ECHO_AGENT_CONFIG;

#[tokio::test]
#[ignore = "needs tmux"]
async fn model_text_cannot_inject_escape_sequences() {
    const SEQUENCES: &str = "\x1b]2;taken\x07\x1b[?1049l\x1b[2J\u{9b}H\r\u{202e}";
    const ESCAPED: &str = r"\u{1b}]2;taken\u{7}\u{1b}[?1049l\u{1b}[2J\u{9b}H\r\u{202e}";
    let model = start_model().await;
    let call = Step::call(SEQUENCES, json!({"text": "\u{9b}2J"}));
    model.enqueue_steps([call, Step::Text(format!("{SEQUENCES}\nYou")), Step::Error(400, SEQUENCES.into())]);
    let host = create_tui_host(&build_agent_config(model.base_url()));
    let tui = open_tui(&host).await;
    tui.type_line("hello");
    tui.type_line("again");
    tui.wait_for_texts(&["hello", "✗ ", ESCAPED, r"\u{9b}2J", "Agent", ESCAPED, "\n   You", "#2 failed: again"]).await;
    assert_eq!(tui.run(&["display-message", "-p", "#{alternate_on} #{==:#{pane_title},taken}"]), "1 0\n");
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn log_is_hidden_until_requested_or_exit() {
    let model = start_model().await;
    model.enqueue_steps([Step::Error(400, format!("no such model; {}try another", "sorry, ".repeat(12)))]);
    let host = create_tui_host(&build_agent_config(model.base_url()));
    let tui = open_tui(&host).await;
    tui.type_line("hello");
    assert!(
        !tui.wait_for_texts(&["1 new in /log", "#1 failed: hello", "no such model", "another"]).await.contains("WARN")
    );
    tui.type_line("/log");
    assert!(!tui.wait_for_texts(&["Log · Esc closes", "WARN"]).await.contains("new in /log"));
    assert!(quit_tui(tui).await.contains("WARN"));
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn paste_is_one_draft_and_oversized_paste_is_rejected() {
    let model = start_model().await;
    let host = create_tui_host(&build_agent_config(model.base_url()));
    let tui = open_tui(&host).await;
    tui.paste("/quit\n\tline two");
    tui.send_keys(&["C-j"]);
    tui.type_text("three");
    tui.paste(&"x".repeat(300 << 10));
    tui.wait_for_texts(&["│ /quit", "│     line two", "│ three", "would exceed 256 KiB"]).await;
    tui.send_keys(&["Enter"]);
    let requests = model.wait_until(|requests| !requests.is_empty()).await;
    assert!(requests[0].input().unwrap().ends_with("\n\n/quit\n\tline two\nthree"));
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn wide_characters_wrap_intact_at_every_size() {
    let host = create_tui_host(ECHO_AGENT_CONFIG);
    let tui = open_tui(&host).await;
    let text = "日本語のテキスト".repeat(5) + "🙂e\u{301}!";
    tui.type_line(&text);
    tui.wait_for_texts(&[&format!("┃ {text}\n"), "Ready"]).await;
    tui.resize(8, 3);
    tui.wait_for_texts(&["The wind"]).await;
    tui.resize(41, 30);
    let get_delivered_text =
        |screen: &str| screen.lines().filter_map(|line| line.strip_prefix(" ┃ ")).collect::<String>();
    tui.wait_for_screen("three lines", |screen| screen.matches('┃').count() == 3 && get_delivered_text(screen) == text)
        .await;
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn signal_restores_terminal_and_preserves_queued_input() {
    let model = start_model().await;
    model.enqueue_steps([Step::Hang]);
    let host = create_tui_host(&build_agent_config(model.base_url()));
    let tui = open_tui(&host).await;
    tui.type_line("first");
    tui.type_line("second");
    model.wait_until(|requests| requests.len() == 1).await;
    tui.wait_for_texts(&["#2 queued"]).await;
    kill_process(tui.pid(), Signal::TERM).unwrap();
    tui.wait_for_texts(&["Stopping"]).await;
    tui.send_keys(&["C-c"]);
    tui.wait_for_clean_exit(0).await;

    let tui = open_tui(&host).await;
    tui.wait_for_texts(&["re: first", "re: second"]).await;
    // Closing the window stops the host too.
    drop(tui);
    wait_until("the host to stop", async || host.run_json(&["status"]).await["running"] == false).await;
}
