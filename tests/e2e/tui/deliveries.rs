use chanbox::{Capability, Channel, ContentCapabilities, ReceiveVia, SendCapabilities, Store};
use serde_json::json;

use super::*;
use crate::cli::ECHO_AGENT_CONFIG;

#[tokio::test]
async fn tui_channel_receives_text_from_host_and_does_not_listen() {
    let host = create_host();
    let channel = LocalChannel::tui(Journal::new(Store::open(host.path("chanbox.db")).unwrap()));
    let descriptor = channel.descriptor();
    assert!(
        descriptor
            .capabilities
            .iter()
            .all(|capability| matches!(capability, Capability::SendText | Capability::Markdown))
    );
    let receive = descriptor.content.unwrap().receive.unwrap();
    assert!(receive.via == ReceiveVia::Host && receive.text && receive.file_media_types.is_empty());
    let result = chanbox_tests::sink::ListenTask::start(std::sync::Arc::new(channel), None).wait_for_result().await;
    assert!(result.unwrap_err().to_string().contains("listening"));
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn identical_sends_stay_distinct_after_restart_and_compaction() {
    let model = start_model().await;
    let host = create_tui_host(&build_agent_config(model.base_url()));
    let mut session = String::new();
    seed_session(&host, LocalChannel::tui, |id| {
        session = id.into();
        Vec::new()
    })
    .await;
    let build_send_call = |text| {
        ("channel_send".into(), json!({"channel": "builtin.tui", "destination": session, "text": text}).to_string())
    };
    model.enqueue_steps([Step::Calls(vec![build_send_call("twice"), build_send_call("twice")])]);
    let tui = open_tui(&host).await;
    tui.type_line("deliver");
    let delivery_texts = ["✓ channel_send", "Delivery · builtin.tui", "┃ twice"];
    let expected_texts = [&delivery_texts[..], &delivery_texts[..], &["Agent", "done", "Ready"]].concat();
    let before = tui.wait_for_texts(&expected_texts).await;
    assert!(model.requests()[0].input().unwrap().contains(&format!("builtin.tui · user operator · chat {session}")));
    quit_tui(tui).await;

    let tui = open_tui(&host).await;
    assert_eq!(tui.wait_for_texts(&expected_texts).await, before);
    model.enqueue_steps([Step::Text("A summary.".into()), Step::Calls(vec![build_send_call("later")])]);
    tui.type_line("/compact");
    tui.type_line("more");
    tui.resize(100, 60);
    let expected_texts =
        ["A summary.", "Deliveries from earlier context", "┃ twice", "┃ twice", "Current context", "┃ later"];
    assert_eq!(tui.wait_for_texts(&expected_texts).await.matches("┃ twice").count(), 2);
    quit_tui(tui).await;
    open_tui(&host).await.wait_for_texts(&expected_texts).await;
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn existing_attachment_renders_as_note_and_new_attachment_fails_send() {
    fn create_channel_with_files(journal: Journal) -> LocalChannel {
        let send =
            Some(SendCapabilities { text: true, file_media_types: vec!["text/plain".into()], ..Default::default() });
        LocalChannel::new(
            "builtin.web".parse().unwrap(),
            "",
            ContentCapabilities { send, ..Default::default() },
            journal,
        )
    }
    let model = start_model().await;
    let host = create_tui_host(&build_agent_config(model.base_url()));
    seed_session(&host, create_channel_with_files, |session| {
        let build_send_call = |channel, text| {
            let arguments =
                json!({"channel": channel, "destination": session, "text": text, "attachments": ["notes.txt"]});
            Step::call("channel_send", arguments)
        };
        model.enqueue_steps([
            build_send_call("builtin.web", "old"),
            Step::Text("sent".into()),
            build_send_call("builtin.tui", "new"),
        ]);
        vec!["on the web".into()]
    })
    .await;
    let tui = open_tui(&host).await;
    tui.type_line("in the terminal");
    let note = "┃ [file: notes.txt · text/plain · 20 B] sent to builtin.web";
    tui.wait_for_texts(&["┃ old", note, "✗ channel_send · failed", "done", "Ready"]).await;
    tui.send_keys(&["C-o"]);
    let screen =
        tui.wait_for_texts(&["✗", "this channel does not support", "attachments", r#""outcome":"not_sent""#]).await;
    assert!(screen.matches("Delivery ·").count() == 1 && !screen.contains("own words"), "{screen}");
}

#[tokio::test]
#[ignore = "needs tmux"]
async fn second_host_is_rejected() {
    let host = create_tui_host(ECHO_AGENT_CONFIG);
    let _first = open_tui(&host).await;
    let screen = Tmux::start(host.build_command(&["tui"]).as_std(), 200, 20).wait_for_clean_exit(1).await;
    assert!(screen.contains("chanbox.db"), "{screen}");
}
