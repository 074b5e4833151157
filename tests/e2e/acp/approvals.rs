//! Permission requests and tool notices.

use chanbox_tests::telegram::build_button_press;

use super::*;

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn permission_is_rejected_where_nobody_can_approve() {
    let fixture = AcpFixture::new("", "", "notices = true").await;
    let _process = fixture.host.spawn(&["run"]);
    assert_eq!(fixture.request_reply(FIRST_CHAT, "shell").await, "decision reject once");
    let texts = fixture.list_sent_texts(FIRST_CHAT);
    assert!(texts[0].contains(r#"execute(command="ls")"#) && !texts.concat().contains("Let me"), "{texts:?}");
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn chat_approves_under_run() {
    let fixture = AcpFixture::new("", "", "chat_approvals = true").await;
    let _process = fixture.host.spawn(&["run"]);
    let message_id = fixture.push_message(FIRST_CHAT, "shell");
    let prompt = fixture.telegram.wait_for_calls("sendMessage", 1).await.remove(0).fields;
    assert!(prompt["text"].as_str().unwrap().contains(r#"execute(command="ls")"#), "{prompt:?}");
    let allow_data = prompt["reply_markup"]["inline_keyboard"][0][0]["callback_data"].as_str().unwrap();
    fixture.telegram.push_updates([build_button_press(message_id + 1, FIRST_CHAT, FIRST_CHAT, allow_data)]);
    fixture.wait_for_state(message_id, "done").await;
    assert_eq!(fixture.list_sent_texts(FIRST_CHAT)[1..], ["decision allow once"]);
}

#[tokio::test]
#[ignore = "needs the ACP SDK: make test-acp"]
async fn operator_denies_and_a_stop_cancels_the_pending_request() {
    let fixture = AcpFixture::new("", "", "auto_reply = true").await;
    let (_process, api) = ApiClient::start_server(&fixture.host).await;
    let message_id = fixture.push_message(FIRST_CHAT, "shell");
    let approval = decide_next_approval(&api, false).await;
    assert_eq!(approval["arguments"], json!({"command": "ls"}));
    fixture.wait_for_state(message_id, "done").await;
    let session_id = approval["session_id"].as_str().unwrap();
    let rows = api.get(&format!("/sessions/{session_id}/history")).await["rows"].take();
    assert_eq!([&rows[1]["text"], &rows[2]["calls"][0]["name"]], ["Let me check.", "execute"]);
    assert_eq!(rows[4]["text"], "decision reject once");

    let message_id = fixture.push_message(FIRST_CHAT, "shell");
    wait_until("an approval", async || api.get("/approvals").await[0].is_object()).await;
    api.request_ok(&format!("POST /sessions/{session_id}/stop"), Value::Null).await;
    fixture.wait_for_state(message_id, "interrupted").await;
    assert_eq!(fixture.wait_for_requests("decision", 2).await[1]["params"], "cancelled");
    assert_eq!(api.get("/approvals").await, json!([]));
}
