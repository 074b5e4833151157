use super::*;

#[tokio::test]
async fn chats_cannot_read_adopt_message_or_approve_for_each_other_across_restarts() {
    let mut fixture = ServeFixture::start("", CHAT_APPROVALS).await;
    fixture.process_message(FIRST_CHAT, "apples").await;
    fixture.process_message(SECOND_CHAT, "pears").await;
    let sessions = [fixture.get_session_id(FIRST_CHAT).await, fixture.get_session_id(SECOND_CHAT).await];

    for signal in [Signal::TERM, Signal::KILL] {
        fixture.restart(signal).await;
        for (chat, other_chat, own_session, other_session, own_text, other_text) in [
            (FIRST_CHAT, SECOND_CHAT, &sessions[0], &sessions[1], "apples", "pears"),
            (SECOND_CHAT, FIRST_CHAT, &sessions[1], &sessions[0], "pears", "apples"),
        ] {
            let other_chat_texts = fixture.get_sent_texts(other_chat);
            assert_eq!(fixture.request_reply(chat, "again").await, "re: again");
            assert!(
                fixture.get_model_context().contains(&format!("re: {own_text}"))
                    && !fixture.get_model_context().contains(&format!("re: {other_text}"))
            );
            let listed = fixture.request_reply(chat, "/sessions").await;
            assert!(
                listed.contains(own_session) && !listed.contains(other_session) && !listed.contains(other_text),
                "{listed}"
            );

            let not_found_reply = fixture.request_reply(chat, "/session 0000000000000000").await;
            assert_eq!(fixture.request_reply(chat, &format!("/session {other_session}")).await, not_found_reply);
            assert_eq!(fixture.request_reply(chat, &format!("/session {other_text}")).await, not_found_reply);
            assert_eq!(&fixture.get_session_id(chat).await, own_session);

            let send = json!({"channel": "telegram", "destination": other_chat.to_string(), "text": "leak"});
            fixture.process_message(chat, &build_tool_input("channel_send", send)).await;
            fixture.assert_tool_error("may reach only the chat");

            let update_id = fixture.push_message(chat, &build_edit_input(other_chat));
            let allow = format!("allow:{}", fixture.wait_for_approval().await);
            assert!(fixture.press_button(other_chat, other_chat, &allow).await.contains("not yours"));
            assert!(fixture.press_button(chat, chat, &allow).await.contains("recorded"));
            fixture.wait_for_update(update_id).await;
            fixture.assert_tool_error("may reach only the chat");
            assert_eq!(fixture.get_sent_texts(other_chat), other_chat_texts);
        }
    }
    assert!(fixture.telegram.get_calls("editMessageText").is_empty());
    assert_eq!(fixture.get_list("/sessions").await.len(), 2);
}

#[tokio::test]
async fn only_offered_chat_adopts_session_and_keeps_it_after_restore() {
    let fixture = ServeFixture::start("", AUTO_REPLY).await;
    let id = fixture.create_session("plans").await;
    let path = format!("/sessions/{id}");
    let switch_command = format!("/session {id}");
    fixture.wait_for_item_state(&fixture.submit_input(&id, "the plan").await, "done").await;
    let rejection = fixture.request_reply(FIRST_CHAT, &switch_command).await;
    assert!(rejection.contains("not available"));

    fixture.api.request_ok(&format!("PUT {path}/offer"), build_owner(FIRST_CHAT)).await;
    assert_eq!(fixture.request_reply(SECOND_CHAT, &switch_command).await, rejection);
    assert!(fixture.request_reply(FIRST_CHAT, "/sessions").await.contains(&format!("{id} plans (offered")));
    assert_eq!(fixture.request_reply(FIRST_CHAT, "/session Plans").await, format!("Session: {id} plans"));
    fixture.process_message(FIRST_CHAT, "and now?").await;
    assert!(
        fixture.get_model_context().contains("the plan") && !fixture.get_model_context().contains("channel_configure")
    );
    fixture.api.assert_error(&format!("PUT {path}/offer"), build_owner(SECOND_CHAT), 409, "already owned").await;

    fixture.post(&format!("{path}/trash")).await;
    assert_eq!(fixture.request_reply(FIRST_CHAT, &switch_command).await, rejection);
    fixture.api.assert_error(&format!("GET {path}/history"), Value::Null, 409, "in the trash").await;
    fixture.api.assert_error(&format!("POST {path}/input"), json!({"text": "hi"}), 409, "in the trash").await;
    assert_eq!(fixture.post(&format!("{path}/restore")).await["owner"], build_owner(FIRST_CHAT));
    assert_eq!(fixture.request_reply(SECOND_CHAT, &switch_command).await, rejection);
    fixture.process_message(FIRST_CHAT, &switch_command).await;
    assert_eq!(fixture.get_session_id(FIRST_CHAT).await, id);

    assert_eq!(fixture.post(&format!("{path}/detach")).await["owner"], build_owner(FIRST_CHAT));
    fixture.process_message(FIRST_CHAT, "fresh").await;
    assert!(!fixture.get_model_context().contains("the plan"));
    fixture.api.assert_error(&format!("DELETE {path}"), Value::Null, 409, "not in the trash").await;
    fixture.post(&format!("{path}/trash")).await;
    fixture.api.request_ok(&format!("DELETE {path}"), Value::Null).await;
    fixture.api.assert_error(&format!("GET {path}"), Value::Null, 404, "session not found").await;
    for records in ["/inbox", "/sends"] {
        assert!(!fixture.api.get(records).await.to_string().contains("the plan"), "{records}");
    }
}

#[tokio::test]
async fn queued_input_keeps_its_session_and_commands_bypass_model() {
    let mut fixture = ServeFixture::start("", AUTO_REPLY).await;
    fixture.push_message(FIRST_CHAT, "hang");
    fixture.model.wait_until(|requests| !requests.is_empty()).await;
    let first = fixture.get_session_id(FIRST_CHAT).await;
    let queued = fixture.push_message(FIRST_CHAT, "for the first");
    assert!(fixture.request_reply(FIRST_CHAT, "/new second").await.ends_with(" second"));
    fixture.process_message(FIRST_CHAT, "for the second").await;
    fixture.api.assert_error(&format!("POST /sessions/{first}/trash"), Value::Null, 409, "queued or running").await;

    let request_count = fixture.model.requests().len();
    fixture.restart(Signal::KILL).await;
    // The first input had no side effect, so it runs again.
    fixture.model.wait_until(|requests| requests.len() > request_count).await;
    fixture.post(&format!("/sessions/{first}/stop")).await;
    fixture.wait_for_update(queued).await;
    assert_eq!(fixture.get_update_item(queued).await["session"], first);
    assert!(!fixture.get_model_context().contains("for the second"));

    assert_eq!(fixture.request_reply(FIRST_CHAT, "/compact").await, "The context was compacted.");
    assert_eq!(fixture.request_reply(FIRST_CHAT, "/start").await, "re: /start");
    assert!(!fixture.get_model_context().contains("for the second"));
    let request_bodies = fixture.model.requests().iter().map(|request| request.body.to_string()).collect::<String>();
    assert!(!request_bodies.contains("/new") && !request_bodies.contains("/compact"));
}
