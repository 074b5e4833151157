//! An input is answered, or the agent chose silence, or the chat and the operator are told.

use ItemState::*;

use super::*;

fn create_rate_limit(retry_after: Duration) -> ChannelError {
    ChannelError::failed("slow down").with_outcome(Outcome::Refused).with_retry_after(retry_after)
}

/// Starts with the default policy, in which only failure notices are enabled.
async fn start_listener(fixture: &TestContext, chat: &Arc<FakeChannel>) -> Listener {
    let builder = fixture.per_chat_builder(&[]).keep_running(true).outage_notice_delay(TICK);
    builder.channel(chat.clone(), ChannelPolicy::allow_from(["*"])).start().await.unwrap()
}

async fn start_agent(send_faults: impl IntoIterator<Item = Fault>) -> (TestContext, Arc<FakeChannel>, Listener) {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    chat.inject_faults("send", send_faults);
    let listener = start_listener(&fixture, &chat).await;
    spawn_agent(&listener, Arc::new(HostedAgent));
    (fixture, chat, listener)
}

#[tokio::test]
async fn a_rate_limited_reply_is_resent_before_the_next_input_as_a_separate_attempt() {
    let (fixture, chat, _listener) = start_agent([Fault::Fail(create_rate_limit(TICK))]).await;
    chat.submit_ids(&["1", "2"]).await;
    fixture.wait_for_states(&[Done, Done]).await;
    assert_eq!((chat.sent.lock().clone(), chat.list_phases()), (vec!["re 1".into(), "re 2".into()], vec![]));
    let outcomes: Vec<_> = fixture.list_sends().await.iter().map(|send| send.outcome).collect();
    assert_eq!(outcomes, [Outcome::Sent, Outcome::Sent, Outcome::Refused]);
}

#[tokio::test]
async fn only_the_undelivered_part_is_resent() {
    let mut error = create_rate_limit(TICK);
    error.delivered.push("part-1".into());
    error.undelivered = Some(Outbound::text("chat-1", "the rest").into());
    let (fixture, chat, _listener) = start_agent([Fault::Fail(error)]).await;
    chat.submit_ids(&["1"]).await;
    fixture.wait_for_states(&[Done]).await;
    assert_eq!(*chat.sent.lock(), ["the rest"]);
    let Turn::Tool(result) =
        fixture.store.read_history(&fixture.list_items().await[0].session).await.unwrap().rows[2].turn.clone()
    else {
        panic!("the third row is the tool's result");
    };
    assert!(result.content.contains(r#""text":"the rest""#) && result.content.contains(r#""will_resend":true"#));
}

#[tokio::test]
async fn text_that_the_agent_sends_again_itself_is_not_resent() {
    let cases = [("one\n\ntwo", None), ("Sorry: one two", None), ("one", Some("two")), ("on", Some("one\n\ntwo"))];
    for (second_text, expected) in cases {
        let fixture = TestContext::new();
        let chat = FakeChannel::new("chat");
        chat.inject_faults("send", [Fault::Fail(ChannelError::failed("no connection"))]);
        let listener = start_listener(&fixture, &chat).await;
        chat.submit_ids(&["1"]).await;
        let run = start_next_run(&listener).await;
        for text in ["one\n\ntwo", second_text] {
            run.call_tool(&create_send_call("chat", text)).await.unwrap();
        }
        assert_eq!(run.finish(Ok(())).await, if expected.is_some() { Unanswered } else { Done });
        let undelivered = fixture.list_items().await.remove(0).undelivered.pop();
        assert_eq!(undelivered.map(|kept| kept.message.text).as_deref(), expected);
    }
}

#[tokio::test]
async fn resends_are_bounded_and_end_with_one_notice_until_the_operator_resends() {
    let (fixture, chat, _listener) =
        start_agent((0..31).map(|_| Fault::Fail(ChannelError::failed("no connection")))).await;
    chat.submit_ids(&["1"]).await;
    chat.wait_for_calls("notice", 1).await;
    assert_eq!((fixture.list_states().await, chat.count_calls("send")), (vec![Unanswered], 31));
    fixture.store.change_item(ItemId(1), ItemChange::Resend).await.unwrap();
    fixture.wait_for_states(&[Done]).await;
    assert_eq!((chat.sent.lock().len(), chat.list_phases()), (1, vec![Phase::Failed]));
}

#[tokio::test]
async fn a_permanent_refusal_is_reported_and_an_unknown_outcome_is_left_alone() {
    let faults = [Outcome::Refused, Outcome::Unknown]
        .map(|outcome| Fault::Fail(ChannelError::failed("no").with_outcome(outcome)));
    let (fixture, chat, listener) = start_agent(faults).await;
    chat.submit_ids(&["1", "2"]).await;
    fixture.wait_for_states(&[Unanswered, Done]).await;
    stop_listener(listener).await;
    assert_eq!((chat.count_calls("send"), chat.list_phases()), (2, vec![Phase::Failed]));
}

#[tokio::test]
async fn a_fatal_send_parks_the_channel_and_its_reply_survives_a_restart() {
    let revoked = ChannelError::new(ErrorKind::Fatal, "revoked").with_outcome(Outcome::Refused);
    let (fixture, chat, listener) = start_agent([Fault::Fail(revoked)]).await;
    chat.submit_ids(&["1", "2"]).await;
    fixture.wait_for_states(&[Unanswered, Queued]).await;
    assert_eq!(listener.list_channels()[0].state, ChannelState::Parked);
    stop_listener(listener).await;
    assert_eq!(chat.count_calls("send"), 1);

    spawn_agent(&start_listener(&fixture, &chat).await, Arc::new(HostedAgent));
    fixture.wait_for_states(&[Done, Done]).await;
    assert_eq!(*chat.sent.lock(), ["re 1", "re 2"]);
}

#[tokio::test]
async fn a_crash_before_any_side_effect_requeues_the_input_until_the_third() {
    let (mut fixture, chat, _listener) = start_agent([]).await;
    chat.submit_ids(&["hang"]).await;
    for attempt_count in 1..=3 {
        wait_until(async || fixture.list_items().await[0].attempts == attempt_count).await;
        fixture = fixture.simulate_crash().await;
        spawn_agent(&start_listener(&fixture, &chat).await, Arc::new(HostedAgent));
    }
    chat.wait_for_calls("notice", 1).await;
    assert_eq!((fixture.list_states().await, chat.list_phases()), (vec![Failed], vec![Phase::Failed]));
}

#[tokio::test]
async fn a_crash_under_an_agent_with_its_own_tools_interrupts_the_input_and_tells_the_chat() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    spawn_agent(&start_listener(&fixture, &chat).await, Arc::new(ScriptedAgent));
    chat.submit_ids(&["hang"]).await;
    fixture.wait_for_states(&[Running]).await;
    let fixture = fixture.simulate_crash().await;
    let _listener = start_listener(&fixture, &chat).await;
    chat.wait_for_calls("notice", 1).await;
    assert_eq!((fixture.list_states().await, chat.list_phases()), (vec![Interrupted], vec![Phase::Cancelled]));
}

#[tokio::test]
async fn an_outage_is_reported_once_and_an_input_that_causes_it_fails_once_others_succeed() {
    let (fixture, chat, listener) = start_agent([]).await;
    chat.submit_ids(&["outage", "2"]).await;
    chat.wait_for_calls("notice", 1).await;
    assert!(listener.get_conditions().problems["model"].contains("down"));
    let entries = vec![Entry::Message(Message { conversation_id: "chat-2".into(), ..create_message("3") })];
    chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();
    fixture.wait_for_states(&[Failed, Done, Done]).await;
    assert!(listener.get_conditions().problems.is_empty());
    stop_listener(listener).await;
    let events = chat.events.lock();
    let notices = Vec::from_iter(events.iter().filter(|event| event.message_id == "outage").map(|event| event.notice));
    // The chat's one notice of the delay may name either of its inputs.
    assert_eq!(events[0].notice, Some(NoticeKind::Delayed));
    assert!(matches!(notices[..], [None] | [Some(NoticeKind::Delayed), None]), "{notices:?}");
}

#[tokio::test]
async fn with_notices_an_outage_is_not_reported_as_a_failure_at_each_attempt() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1"]).await;
    for result in [create_outage(), create_outage(), Ok(())] {
        start_next_run(&listener).await.finish(result).await;
    }
    assert_eq!(chat.list_phases(), [Phase::RunStarted, Phase::Completed]);
}

#[tokio::test]
async fn failure_notices_can_be_disabled() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    let policy = ChannelPolicy { failure_notices: false, ..ChannelPolicy::allow_from(["*"]) };
    let listener = fixture.per_chat_builder(&[]).channel(chat.clone(), policy).start().await.unwrap();
    chat.submit_ids(&["1"]).await;
    assert_eq!(start_next_run(&listener).await.finish(Err(AgentError::Failed("no".into()))).await, Failed);
    assert_eq!(chat.count_calls("notice"), 0);
}

#[tokio::test]
async fn an_expired_approval_of_a_reply_is_unanswered() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    let builder = fixture.builder(&[]).channel(chat.clone(), ChannelPolicy::allow_from(["*"]));
    let router =
        builder.start_routed(Routing { approval_timeout: Duration::ZERO, ..Routing::default() }).await.unwrap();
    spawn_agent(router.listener(), Arc::new(HostedAgent));
    chat.submit_ids(&["1"]).await;
    wait_until(async || chat.list_phases() == [Phase::WaitingForApproval, Phase::Failed]).await;
    assert_eq!((fixture.list_states().await, chat.count_calls("send")), (vec![Unanswered], 0));
}

#[tokio::test]
async fn only_a_send_from_a_later_turn_corrects_a_permanent_refusal() {
    for (is_same_turn, expected) in [(true, Unanswered), (false, Done)] {
        let fixture = TestContext::new();
        let chat = FakeChannel::new("chat");
        chat.inject_faults("send", [Fault::Fail(ChannelError::failed("no").with_outcome(Outcome::Refused))]);
        let listener = start_listener(&fixture, &chat).await;
        chat.submit_ids(&["1"]).await;
        let run = start_next_run(&listener).await;
        let calls = ["the answer", "anything else?"].map(|text| ToolCall::reply(run.message(), text));
        if is_same_turn {
            run.transcript().push(String::new(), calls.to_vec());
        }
        for call in &calls {
            assert!(!run.has_replied());
            run.call_tool(call).await.unwrap();
        }
        assert_eq!(run.finish(Ok(())).await, expected);
    }
}

#[tokio::test]
async fn a_resend_with_an_unknown_outcome_cannot_be_resent() {
    let timeout = ChannelError::failed("timeout").with_outcome(Outcome::Unknown);
    let (fixture, chat, _listener) = start_agent([create_rate_limit(TICK), timeout].map(Fault::Fail)).await;
    chat.submit_ids(&["1"]).await;
    fixture.wait_for_states(&[Failed]).await;
    assert!(fixture.store.change_item(ItemId(1), ItemChange::Resend).await.is_err());
}

#[tokio::test]
async fn a_run_that_fails_after_a_rate_limited_send_is_reported() {
    struct FailingAgent;

    #[async_trait::async_trait]
    impl Agent for FailingAgent {
        async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
            run.call_tool(&ToolCall::reply(run.message(), "one moment")).await?;
            create_outage()
        }

        fn requests_resend(&self) -> bool {
            true
        }
    }

    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    chat.inject_faults("send", [Fault::Fail(create_rate_limit(TICK * 50))]);
    spawn_agent(&start_listener(&fixture, &chat).await, Arc::new(FailingAgent));
    chat.submit_ids(&["1"]).await;
    chat.wait_for_calls("notice", 1).await;
    assert_eq!((fixture.list_states().await, chat.count_calls("send")), (vec![Unanswered], 1));
}

#[tokio::test]
async fn parts_after_an_unknown_one_are_kept_for_the_operator_and_reported() {
    let mut error = ChannelError::failed("timeout").with_outcome(Outcome::Unknown);
    error.undelivered = Some(Outbound::text("chat-1", "the rest").into());
    let (fixture, chat, _listener) = start_agent([Fault::Fail(error)]).await;
    chat.submit_ids(&["1"]).await;
    wait_until(async || !chat.events.lock().is_empty()).await;
    assert_eq!(chat.events.lock()[0].notice, Some(NoticeKind::Incomplete));
    assert_eq!((fixture.list_states().await, chat.count_calls("send")), (vec![Unanswered], 1));
    fixture.store.change_item(ItemId(1), ItemChange::Resend).await.unwrap();
    fixture.wait_for_states(&[Done]).await;
    assert_eq!(*chat.sent.lock(), ["the rest"]);
}

#[tokio::test]
async fn after_a_shutdown_only_a_final_call_is_resent() {
    for is_final in [true, false] {
        let fixture = TestContext::new();
        let chat = FakeChannel::new("chat");
        chat.inject_faults("send", [Fault::Fail(create_rate_limit(TICK))]);
        let listener = start_listener(&fixture, &chat).await;
        spawn_agent(&listener, Arc::new(StalledAgent { is_final }));
        chat.submit_ids(&["1"]).await;
        chat.wait_for_calls("send", 1).await;
        listener.cancel();
        stop_listener(listener).await;
        let item = fixture.list_items().await.remove(0);
        assert_eq!((item.state, item.due_at.is_some()), (Unanswered, is_final));
    }
}

/// Makes one send, and never returns.
struct StalledAgent {
    is_final: bool,
}

#[async_trait::async_trait]
impl Agent for StalledAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        let call = ToolCall::reply(run.message(), "text");
        if self.is_final { run.call_final_tool(&call) } else { run.call_tool(&call) }.await?;
        std::future::pending().await
    }

    fn requests_resend(&self) -> bool {
        true
    }
}

#[tokio::test]
async fn a_notice_for_a_rate_limited_chat_stays_due_across_a_crash() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    chat.inject_faults("send", [Fault::Fail(create_rate_limit(TEST_TIMEOUT))]);
    spawn_agent(&start_listener(&fixture, &chat).await, Arc::new(ScriptedAgent));
    let other = Message { conversation_id: "chat-2".into(), ..create_message("") };
    let reject = Reject { id: "2".into(), origin: Some((&other).into()), ..Reject::default() };
    chat.submit_ids(&["1"]).await;
    fixture.wait_for_states(&[Unanswered]).await;
    // The later notice shows that the earlier one has been considered.
    chat.submit_batch(Batch { entries: vec![Entry::Reject(reject)], cursor: None }).await.unwrap();
    chat.wait_for_calls("notice", 1).await;
    let fixture = fixture.simulate_crash().await;
    let _listener = start_listener(&fixture, &chat).await;
    wait_until(async || chat.events.lock().len() == 2).await;
    let notices = Vec::from_iter(chat.events.lock().iter().map(|event| (event.message_id.clone(), event.notice)));
    assert_eq!(notices, [("2".into(), Some(NoticeKind::Unreadable)), ("1".into(), None)]);
}

#[tokio::test]
async fn a_reply_stays_in_the_thread_of_its_input() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    chat.inject_faults("send", [Fault::Fail(ChannelError::failed("no connection"))]);
    let listener = start_listener(&fixture, &chat).await;
    let entries = vec![Entry::Message(Message { thread_id: "thread-1".into(), ..create_message("1") })];
    chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();
    let run = start_next_run(&listener).await;
    run.call_tool(&create_send_call("chat", "text")).await.unwrap();
    run.finish(Ok(())).await;
    assert_eq!(fixture.list_items().await[0].undelivered[0].message.thread_id, "thread-1");
}

#[tokio::test]
async fn a_failure_notice_is_repeated_only_if_it_provably_did_not_arrive() {
    let (fixture, chat, _listener) = start_agent([]).await;
    let timeout = ChannelError::failed("timeout").with_outcome(Outcome::Unknown);
    chat.inject_faults("notice", [timeout, create_rate_limit(TICK)].map(Fault::Fail));
    chat.submit_ids(&["fail", "panic"]).await;
    wait_until(async || !chat.events.lock().is_empty()).await;
    assert_eq!((chat.events.lock()[0].message_id.clone(), chat.count_calls("notice")), ("panic".into(), 3));
    assert_eq!(fixture.store.list_due_notices(ItemId(0), 9).await.unwrap(), []);
}
