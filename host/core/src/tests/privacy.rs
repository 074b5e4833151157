//! By default nothing from one chat reaches another, secrets are masked, and deleted text is erased.

use ItemState::*;

use super::{routing::*, *};

fn create_message_from(conversation_id: &str, id: &str, text: &str) -> Batch {
    let message = Message { conversation_id: conversation_id.into(), text: text.into(), ..create_message(id) };
    Batch { entries: vec![Entry::Message(message)], cursor: None }
}

fn is_in_database_files(fixture: &TestContext, text: &str) -> bool {
    // Another process reads them, since closing a descriptor here would drop this process's SQLite locks.
    let grep = std::process::Command::new("grep").args(["-rqF", text]).arg(fixture.directory.path()).status();
    grep.unwrap().success()
}

#[tokio::test]
async fn each_chat_has_its_own_session_and_reaches_no_other_by_default() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.per_chat_builder(&[&chat]).start().await.unwrap();
    chat.submit_ids(&["1"]).await;
    start_next_run(&listener).await.finish(Ok(())).await;
    chat.submit_batch(create_message_from("chat-2", "2", "what did they say?")).await.unwrap();
    let run = start_next_run(&listener).await;
    assert_eq!(run.transcript().history().await.unwrap().rows.len(), 1);
    assert!(run.call_tool(&create_send_call("chat", "to chat-1")).await.unwrap().failed);
    assert!(!run.call_tool(&ToolCall::reply(run.message(), "to chat-2")).await.unwrap().failed);
}

#[tokio::test]
async fn the_pull_api_never_returns_a_chat_command() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.per_chat_builder(&[&chat]).start().await.unwrap();
    let entries = vec![
        create_command("1", "new", "work"),
        create_command("2", "sessions", ""),
        Entry::Message(create_message("3")),
    ];
    chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();
    assert_eq!(start_next_run(&listener).await.message().1.id, "3");
    let sent = chat.sent.lock();
    assert!(sent[0].starts_with("New session") && sent[1].ends_with("work (current)"), "{sent:?}");
}

#[tokio::test]
async fn input_left_in_a_shared_session_does_not_get_the_operator_s_authority() {
    let fixture = TestContext::new();
    let [chat, other] = ["chat", "other"].map(FakeChannel::new);
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1"]).await;
    stop_listener(listener).await;

    let router = start_router(&fixture, &[&chat, &other]).await;
    assert_eq!(router.get_session(&"main".into()).await.unwrap().kind, SessionKind::Shared);
    let run = start_next_run(router.listener()).await;
    assert_eq!(run.owner().unwrap().conversation_id, "chat-1");
    assert!(run.call_tool(&create_send_call("other", "hi")).await.unwrap().failed);
}

#[tokio::test]
async fn a_secret_is_masked_in_inbound_text_in_streamed_chunks_and_in_rows() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let router = start_router(&fixture, &[&chat]).await;
    let secret = create_credential();
    router.listener().dispatcher().register_secret(Secret::new(&secret));
    let mut events = router.subscribe();
    chat.submit_batch(create_message_from("chat-1", "1", &format!("my key is {secret}"))).await.unwrap();
    let run = start_next_run(router.listener()).await;
    secret.as_bytes().chunks(4).for_each(|chunk| run.emit(RunEvent::Text(str::from_utf8(chunk).unwrap())));
    run.transcript().push(secret.clone(), Vec::new());
    run.finish(Ok(())).await;
    stop_listener(router.listener().clone()).await;

    let mut streamed_text = String::new();
    while let Some(event) = events.next().await {
        if let EventKind::Text { text, .. } = &event.kind {
            streamed_text.push_str(text);
        }
    }
    assert_eq!(streamed_text, "*".repeat(secret.len()));
    assert!(!is_in_database_files(&fixture, &secret));
}

#[tokio::test]
async fn deletion_and_retention_erase_text_from_the_files_and_return_the_space() {
    for uses_retention in [false, true] {
        let fixture = TestContext::new();
        let chat = FakeChannel::new("chat");
        let router = start_router(&fixture, &[&chat]).await;
        spawn_agent(router.listener(), Arc::new(ScriptedAgent));
        for id in ["1", "2", "3"] {
            chat.submit_batch(create_message_from("chat-1", id, &"private-marker ".repeat(15_000))).await.unwrap();
        }
        fixture.wait_for_states(&[Done; 3]).await;
        assert!(is_in_database_files(&fixture, "private-marker"));
        let session = fixture.list_items().await.remove(0).session;
        let _listener = if uses_retention {
            stop_listener(router.listener().clone()).await;
            fixture.builder(&[&chat]).retention(Some(Duration::ZERO)).start().await.unwrap()
        } else {
            router.change_session(&session, SessionChange::Trash).await.unwrap();
            router.change_session(&session, SessionChange::Delete).await.unwrap();
            router.listener().clone()
        };
        wait_until(async || !is_in_database_files(&fixture, "private-marker")).await;
        wait_until(async || std::fs::metadata(fixture.path()).unwrap().len() < 500_000).await;
    }
}
