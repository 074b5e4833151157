use super::*;
use crate::cli::edit_config;

/// Waits for the approval prompt, and returns the callback data of its Approve and Deny buttons.
async fn wait_for_buttons(fixture: &ServeFixture) -> [String; 2] {
    let find_prompt =
        || fixture.telegram.get_calls("sendMessage").into_iter().find(|call| call.fields["reply_markup"].is_object());
    wait_until("a prompt", async || find_prompt().is_some()).await;
    let row = find_prompt().unwrap().fields["reply_markup"]["inline_keyboard"][0].take();
    [0, 1].map(|index| row[index]["callback_data"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn button_approves_despite_backlog_and_full_inbox() {
    let fixture = ServeFixture::start("inbox_limit = 1", CHAT_APPROVALS).await;
    fixture.process_message(FIRST_CHAT, "first").await;
    fixture.push_message(FIRST_CHAT, &build_edit_input(FIRST_CHAT));
    let [allow, deny] = wait_for_buttons(&fixture).await;

    // Each message is a separate batch, so the first would block polling if `inbox_limit` applied.
    let mut last_update_id = 0;
    for number in 0..3 {
        last_update_id = fixture.push_message(FIRST_CHAT, &format!("waiting {number}"));
        fixture.telegram.wait_for_confirmation(last_update_id).await;
    }
    assert_eq!(fixture.api.get("/status").await["counts"]["queued"], 3);
    assert!(
        fixture.press_button(FIRST_CHAT, FIRST_CHAT, &format!("allow:{}", "0".repeat(32))).await.contains("closed")
    );
    assert!(fixture.telegram.get_calls("editMessageText").is_empty());

    assert!(fixture.press_button(FIRST_CHAT, FIRST_CHAT, &allow).await.contains("recorded"));
    fixture.wait_for_update(last_update_id).await;
    assert!(fixture.get_sent_texts(FIRST_CHAT).ends_with(&[0, 1, 2].map(|number| format!("re: waiting {number}"))));
    for stale_data in [allow, deny] {
        assert!(fixture.press_button(FIRST_CHAT, FIRST_CHAT, &stale_data).await.contains("closed"));
    }
    assert_eq!(fixture.telegram.get_calls("editMessageText").len(), 1);
    assert_eq!(fixture.get_list("/inbox").await.len(), 5);
    assert!(!fixture.get_model_context().contains("allow:"));
}

#[tokio::test]
async fn unauthorized_sender_cannot_decide_and_owner_can_deny() {
    let fixture = ServeFixture::start("", CHAT_APPROVALS).await;
    edit_config(&fixture.host, r#"["*"]"#, &format!("[{FIRST_CHAT}]"));
    fixture.post("/reload").await;
    let update_id = fixture.push_message(FIRST_CHAT, &build_edit_input(FIRST_CHAT));
    let [allow, deny] = wait_for_buttons(&fixture).await;
    assert!(fixture.press_button(FIRST_CHAT, SECOND_CHAT, &allow).await.contains("not yours"));
    assert!(fixture.press_button(FIRST_CHAT, FIRST_CHAT, &deny).await.contains("recorded"));
    fixture.wait_for_update(update_id).await;
    fixture.assert_tool_error("denied");
    assert!(fixture.telegram.get_calls("editMessageText").is_empty());
}

#[tokio::test]
async fn reply_requires_approval_by_default_and_survives_restart() {
    let mut fixture = ServeFixture::start("", "notices = true\n").await;
    let update_id = fixture.push_message(FIRST_CHAT, "hello");
    let old_approval_id = fixture.wait_for_approval().await;
    let notice = fixture.telegram.wait_for_calls("sendMessage", 1).await.remove(0).fields;
    assert!(notice["text"].as_str().unwrap().starts_with("Approval needed") && notice["reply_markup"].is_null());
    assert!(
        fixture.press_button(FIRST_CHAT, FIRST_CHAT, &format!("allow:{old_approval_id}")).await.contains("not yours")
    );

    let history = fixture.api.get(&format!("/sessions/{}/history", fixture.get_session_id(FIRST_CHAT).await)).await;
    assert_eq!(history["approvals"][0]["arguments"]["text"], "re: hello");
    assert_eq!(
        (&history["rows"][0]["text"], &history["rows"][1]["calls"][0]["name"]),
        (&json!("hello"), &json!("channel_send"))
    );

    fixture.restart(Signal::TERM).await;
    fixture
        .api
        .assert_error(&format!("POST /approvals/{old_approval_id}"), json!({"allow": true}), 404, "approval not found")
        .await;
    fixture.decide_next_approval(true).await;
    fixture.wait_for_update(update_id).await;
    assert_eq!(fixture.get_sent_texts(FIRST_CHAT).iter().filter(|text| *text == "re: hello").count(), 1);
}

#[tokio::test]
async fn approval_timeout_denies_call() {
    let fixture = ServeFixture::start("[serve]\napproval_timeout = \"50ms\"", AUTO_REPLY).await;
    let mut events = fixture.api.open_event_stream("").await;
    fixture.process_message(FIRST_CHAT, &build_edit_input(FIRST_CHAT)).await;
    fixture.assert_tool_error("its approval timed out");
    assert_eq!(events.read_until("approval_settled").await.pop().unwrap()["ruling"], "expired");
    assert!(
        fixture.telegram.get_calls("editMessageText").is_empty() && fixture.get_list("/approvals").await.is_empty()
    );
}
