use chanbox_tests::telegram::{FakeTelegram, build_update};
use serde_json::json;

use super::*;
use crate::cli::{ECHO_AGENT_CONFIG, create_telegram_host};

#[tokio::test]
#[ignore = "needs tmux"]
async fn only_approval_keys_decide_prompt_and_arguments_are_scrollable() {
    let model = start_model().await;
    let long_arguments = json!({"first": (1..60).collect::<Vec<_>>(), "last": "the \u{202e}end"});
    model.enqueue_steps([
        Step::call("channel_configuration", long_arguments),
        Step::call("channel_configuration", json!({})),
    ]);
    let host = create_tui_host(&build_agent_config(model.base_url()));
    let tui = open_tui(&host).await;
    tui.type_line("look");
    tui.wait_for_texts(&["awaiting approval", "Allow this call?", "for your session: look", "Ctrl-Y", "more below"])
        .await;
    tui.type_text("yes ");
    tui.paste("\x19");
    tui.send_keys(&["PageDown"; 4]);
    tui.wait_for_texts(&["the \\u{202e}end", "Ctrl-Y", "│ yes \\u{19}"]).await;
    assert_eq!(model.requests().len(), 1);

    tui.send_keys(&["C-n"]);
    tui.wait_for_texts(&["✗ channel_configuration", "it was denied", "awaiting approval", "Ctrl-Y"]).await;
    tui.send_keys(&["C-y"]);
    tui.wait_for_texts(&["✓ channel_configuration", "done", "│ yes", "Ready"]).await;
    assert!(model.requests()[2].get_tool_result().unwrap()["revision"].is_string());
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn chat_reply_can_be_approved_from_any_session() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    let tui = open_tui(&host).await;
    telegram.push_updates([build_update(1, "from a chat")]);
    tui.wait_for_texts(&["Allow this call?", "channel_send", "for telegram chat", "from a chat", "Ctrl-Y"]).await;
    telegram.wait_for_calls("sendMessage", 1).await;
    let [notice] = &telegram.get_sent_texts()[..] else { panic!("expected only the waiting notice") };
    assert!(notice.to_lowercase().contains("approval"), "{notice}");
    tui.send_keys(&["C-y"]);
    telegram.wait_for_calls("sendMessage", 2).await;
    tui.type_line("/sessions");
    tui.wait_for_texts(&["Sessions", "telegram chat"]).await;
    tui.send_keys(&["Home", "Enter"]);
    tui.wait_for_texts(&["chanbox · telegram chat", "telegram · ", "  from a chat", "✓ channel_send"]).await;
}
