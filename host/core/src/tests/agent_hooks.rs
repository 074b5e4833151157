//! Provider state, warnings, token usage, conditions and reply tracking.

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;

use super::*;

const REQUEST_USAGE: TokenUsage = TokenUsage { input_tokens: 100, output_tokens: 7, cached_input_tokens: 60 };

async fn start_gated_router(fixture: &TestContext, chat: &Arc<FakeChannel>) -> Router {
    let policy = ChannelPolicy::allow_from(["*"]);
    fixture.builder(&[]).channel(chat.clone(), policy).start_routed(Routing::default()).await.unwrap()
}

async fn start_run(listener: &Listener, chat: &FakeChannel, message: Message) -> ActiveRun {
    chat.submit_batch(Batch { entries: vec![Entry::Message(message)], cursor: None }).await.unwrap();
    start_next_run(listener).await
}

#[tokio::test]
async fn provider_state_is_stored_and_only_warnings_are_serialized() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let router = start_gated_router(&fixture, &chat).await;
    let run = start_run(router.listener(), &chat, create_message("1")).await;
    let session = SessionId::from(run.transcript().session_id());
    let provider_state = Some(json!({"signature": "opaque"}));
    let warnings = vec!["truncated".to_owned()];
    let turn = AssistantTurn { provider_state: provider_state.clone(), warnings, ..AssistantTurn::default() };
    run.transcript().push_turn(turn);
    run.finish(Ok(())).await;

    let history = fixture.simulate_crash().await.store.read_history(&session).await.unwrap();
    assert_eq!(history.rows[1].provider_state, provider_state);
    let conversation = json!(router.get_conversation(&session, Page::default()).await.unwrap());
    assert_eq!(conversation["rows"][1]["warnings"], json!(["truncated"]));
    assert!(!json!([conversation, *history.rows[1]]).to_string().contains("opaque"));
}

#[tokio::test]
async fn usage_is_summed_for_each_run_and_totals_survive_pruning_and_deletion() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let router = start_gated_router(&fixture, &chat).await;
    let unanswered = || Err(AgentError::Unanswered("no send".into()));
    for (id, request_count, result) in [("1", 1, unanswered()), ("2", 2, Ok(())), ("3", 0, Ok(())), ("4", 3, Ok(()))] {
        let run = start_run(router.listener(), &chat, create_message(id)).await;
        (0..request_count).for_each(|_| run.transcript().record_usage(REQUEST_USAGE));
        run.finish(result).await;
    }
    let first_item = fixture.list_items().await.remove(0);
    assert_eq!(first_item.state, ItemState::Unanswered);
    let session = first_item.session;
    fixture.store.prune_inbox(Duration::ZERO).await.unwrap();

    let mut conversation = router.get_conversation(&session, Page { before: None, limit: 1 }).await.unwrap();
    assert_eq!(conversation.usage.len(), 1);
    conversation.prepend(router.get_conversation(&session, Page { before: Some(RowId(4)), limit: 9 }).await.unwrap());
    let runs =
        conversation.usage.iter().map(|run| (run.item.map(|item| item.0), run.last_row.0, run.tokens.input_tokens));
    assert_eq!(Vec::from_iter(runs), [(Some(1), 1, 100), (Some(2), 2, 200), (Some(4), 4, 300)]);

    wait_until(async || router.change_session(&session, SessionChange::Trash).await.is_ok()).await;
    router.change_session(&session, SessionChange::Delete).await.unwrap();
    let expected = TokenUsage { input_tokens: 600, output_tokens: 42, cached_input_tokens: 360 };
    assert_eq!(fixture.store.get_status().await.unwrap().usage, expected);
}

#[tokio::test]
async fn usage_is_observed_and_saturates() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let observed_counts = Arc::new(Mutex::new(Vec::new()));
    let counts = observed_counts.clone();
    let builder = fixture.builder(&[&chat]).observer(move |observed| {
        if let RunEvent::Usage(usage) = observed.event {
            counts.lock().push(usage.input_tokens);
        }
    });
    let listener = builder.start().await.unwrap();
    for id in ["1", "2"] {
        let run = start_run(&listener, &chat, create_message(id)).await;
        run.transcript().record_usage(TokenUsage { input_tokens: u64::MAX, ..REQUEST_USAGE });
        assert_eq!(run.finish(Ok(())).await, ItemState::Done);
    }
    assert_eq!(*observed_counts.lock(), [u64::MAX; 2]);
    assert_eq!(fixture.store.get_status().await.unwrap().usage.input_tokens, i64::MAX.unsigned_abs());
}

#[tokio::test]
async fn a_condition_is_masked_and_lasts_until_it_is_cleared_or_the_listener_restarts() {
    let fixture = TestContext::new();
    let chat = FakeChannel::configure("chat", |fake| fake.secrets.push(Secret::new(create_credential())));
    let listener = fixture.start(&[&chat]).await;
    let run = start_run(&listener, &chat, create_message("1")).await;
    run.set_condition("context", Some("too small"));
    run.set_condition("key", Some(&create_credential()));
    run.set_condition("context", None);
    run.finish(Ok(())).await;
    stop_listener(listener).await;

    let conditions = Store::attach(fixture.path()).unwrap().get_status().await.unwrap().conditions.agent_conditions;
    assert_eq!(Vec::from_iter(conditions.keys()), ["key"]);
    assert!(!conditions["key"].contains(&create_credential()));
    let _listener = fixture.start(&[&chat]).await;
    wait_until(async || fixture.store.get_status().await.unwrap().conditions.agent_conditions.is_empty()).await;
}

#[tokio::test]
async fn a_reply_is_expected_in_a_private_chat_or_when_addressed() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let router = start_gated_router(&fixture, &chat).await;
    let cases =
        [("private", false, true), ("dm", false, true), ("im", false, true), ("group", false, false), ("", true, true)];
    for (conversation_type, is_addressed, expected) in cases {
        let metadata = JsonObject::from_iter([("is_addressed".into(), json!(is_addressed))]);
        let id = format!("in {conversation_type}");
        let input = Message { conversation_type: conversation_type.into(), metadata, ..create_message(&id) };
        let run = start_run(router.listener(), &chat, input).await;
        assert_eq!((run.can_reply(), run.expects_reply()), (true, expected), "{conversation_type}");
        run.finish(Ok(())).await;
    }
    router.submit_input(&fixture.list_items().await[0].session, Input::text("from the operator")).await.unwrap();
    let run = start_next_run(router.listener()).await;
    assert_eq!((run.can_reply(), run.expects_reply()), (false, false));
}

#[tokio::test]
async fn only_a_valid_send_to_the_originating_chat_counts_as_a_reply() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat, &FakeChannel::new("other")]).await;
    let run = start_run(&listener, &chat, create_message("1")).await;
    assert!(!run.call_tool(&create_send_call("other", "hi")).await.unwrap().failed);
    assert!(run.call_tool(&create_send_call("chat", "")).await.unwrap().failed);
    assert!(!run.has_replied());
    chat.inject_faults("send", [Fault::Fail(ChannelError::failed("refused"))]);
    assert!(run.call_tool(&ToolCall::reply_markdown(run.message(), "*hi*")).await.unwrap().failed);
    assert!(run.has_replied());
}

#[tokio::test]
async fn a_send_that_is_not_approved_counts_as_a_reply() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let policy = ChannelPolicy { auto_reply: false, ..ChannelPolicy::allow_from(["*"]) };
    let routing = Routing { approval_timeout: Duration::ZERO, ..Routing::default() };
    let router = fixture.builder(&[]).channel(chat.clone(), policy).start_routed(routing).await.unwrap();
    let run = start_run(router.listener(), &chat, create_message("1")).await;
    assert!(run.call_tool(&create_send_call("chat", "hi")).await.unwrap().failed);
    assert_eq!((run.has_replied(), chat.count_calls("send")), (true, 0));
}

#[tokio::test]
async fn the_instructions_match_the_reply_mode() {
    struct InstructionsEcho(ReplyMode);

    #[async_trait]
    impl Agent for InstructionsEcho {
        async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
            run.call_tool(&ToolCall::reply(run.message(), run.instructions())).await.map(drop)
        }

        fn reply_mode(&self) -> ReplyMode {
            self.0
        }
    }

    for (mode, expected, unexpected) in
        [(ReplyMode::Tool, "Nobody sees", "is delivered"), (ReplyMode::Text, "NO_REPLY", "Nobody sees")]
    {
        let fixture = TestContext::new();
        let chat = FakeChannel::new("chat");
        spawn_agent(&fixture.start(&[&chat]).await, Arc::new(InstructionsEcho(mode)));
        chat.submit_ids(&["1"]).await;
        fixture.wait_for_states(&[ItemState::Done]).await;
        let instructions = chat.sent.lock().remove(0);
        assert!(instructions.contains(expected) && !instructions.contains(unexpected), "{instructions}");
    }
}
