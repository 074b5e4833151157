use std::assert_matches;

use ItemState::*;

use super::*;

#[tokio::test]
async fn a_finite_source_is_answered_in_order_and_then_closed() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let tools = ToolRegistry::default();
    let listener = fixture.builder(&[&chat]).tools(tools.clone()).start().await.unwrap();
    chat.submit_ids(&["1", "2", "3"]).await;
    chat.end_source();
    assert_eq!(tools.list().len(), 3);
    with_timeout(listener.run(Arc::new(ScriptedAgent))).await.unwrap();
    assert_eq!(*chat.sent.lock(), ["re 1", "re 2", "re 3"]);
    assert_eq!((fixture.list_states().await, chat.calls().pop()), (vec![Done; 3], Some("close")));
    assert!(tools.list().is_empty() && listener.dispatcher().channels().is_empty());
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn a_failed_run_is_kept_and_the_next_one_runs() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    spawn_agent(&listener, Arc::new(ScriptedAgent));
    chat.submit_ids(&["fail", "panic", "3"]).await;
    fixture.wait_for_states(&[Failed, Failed, Done]).await;
    assert_eq!(fixture.list_items().await[0].note, "scripted");
    assert_eq!(
        fixture.list_turns().await.len(),
        3,
        "input that failed before any tool must not appear in later contexts"
    );
}

#[tokio::test]
async fn after_a_crash_queued_input_runs_and_running_input_never_does() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    chat.inject_faults("send", [Fault::Hang]);
    spawn_agent(&fixture.start(&[&chat]).await, Arc::new(ScriptedAgent));
    chat.submit_ids(&["1", "2"]).await;
    chat.wait_for_calls("send", 1).await;

    let fixture = fixture.simulate_crash().await;
    let chat = FakeChannel::new("chat");
    spawn_agent(&fixture.start(&[&chat]).await, Arc::new(ScriptedAgent));
    fixture.wait_for_states(&[Interrupted, Done]).await;
    assert_eq!(*chat.sent.lock(), ["re 2"]);
    let sends = fixture.list_sends().await;
    assert_eq!((sends[1].item, sends[1].outcome, sends[1].settled_at), (Some(ItemId(1)), Outcome::Unknown, None));
    assert_eq!((sends[0].outcome, &*sends[0].message_ids[0], &*sends[0].text), (Outcome::Sent, "out-1", "re 2"));
    let turns = fixture.list_turns().await;
    assert_matches!(&turns[2], Turn::Tool(result) if result.call_id == "call-1" && result.failed);
    assert_matches!(turns[3], Turn::User(_));
}

#[tokio::test]
async fn queued_input_from_a_missing_channel_refuses_the_start() {
    let fixture = TestContext::new();
    let old = FakeChannel::new("old");
    let new = FakeChannel::new("new");
    let listener = fixture.start(&[&old]).await;
    old.submit_ids(&["1", "2"]).await;
    stop_listener(listener).await;
    let error = fixture.builder(&[&new]).start().await.err().unwrap();
    assert_matches!(error, ListenError::MissingChannel { channel, queued: 2 } if channel.as_str() == "old");
    assert_eq!((fixture.list_states().await, new.calls()), (vec![Queued; 2], vec![]));
    spawn_agent(&fixture.start(&[&old]).await, Arc::new(ScriptedAgent));
    fixture.wait_for_states(&[Done; 2]).await;
}

#[tokio::test]
async fn a_store_has_one_listener_and_a_name_one_channel() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    assert_matches!(fixture.builder(&[]).start().await.err(), Some(ListenError::NoChannels));
    assert_matches!(fixture.builder(&[&chat, &chat]).start().await.err(), Some(ListenError::Bind(_)));
    let _listener = fixture.start(&[&chat]).await;
    assert_matches!(fixture.builder(&[&chat]).start().await.err(), Some(ListenError::Store(StoreError::Locked(_))));
    let attached = Listener::builder(Store::attach(fixture.path()).unwrap(), Dispatcher::default());
    assert_matches!(attached.keep_running(true).start().await.err(), Some(ListenError::Store(StoreError::Attached(_))));
}

#[tokio::test]
async fn an_orderly_stop_lets_the_run_finish_on_every_channel_and_claims_no_more() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let other = FakeChannel::new("other");
    let listener = fixture.start(&[&chat, &other]).await;
    chat.submit_ids(&["1", "2"]).await;
    let run = start_next_run(&listener).await;
    listener.stop();
    assert!(chat.submit_batch(create_batch(&["3"])).await.is_err() && listener.claim().await.is_none());
    assert!(!run.call_tool(&create_send_call("other", "late")).await.unwrap().failed);
    run.finish(Ok(())).await;
    stop_listener(listener).await;
    assert_eq!(
        (fixture.list_states().await, other.calls()),
        (vec![Done, Queued], vec!["open", "listen", "send", "close"])
    );
}

#[tokio::test]
async fn after_the_shutdown_timeout_input_that_started_no_tool_stays_queued() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    let listener = fixture.builder(&[&chat]).shutdown_timeout(TICK).start().await.unwrap();
    spawn_agent(&listener, Arc::new(ScriptedAgent));
    chat.submit_ids(&["hang"]).await;
    chat.wait_for_calls("notice", 1).await;
    stop_listener(listener).await;
    assert_eq!((fixture.list_states().await, fixture.list_turns().await), (vec![Queued], vec![]));
    assert_eq!(chat.list_phases(), [Phase::RunStarted, Phase::Cancelled]);
}

#[tokio::test]
async fn cancelling_or_dropping_settles_a_send_in_flight_and_closes_last() {
    for dropped in [false, true] {
        let fixture = TestContext::new();
        let chat = FakeChannel::with_capabilities("chat", &[Capability::Typing]);
        chat.inject_faults("send", [Fault::Hang]);
        let listener = fixture.start(&[&chat]).await;
        let running = spawn_agent(&listener, Arc::new(ScriptedAgent));
        chat.submit_ids(&["1", "2"]).await;
        chat.wait_for_calls("send", 1).await;
        if dropped {
            running.abort()
        } else {
            listener.cancel()
        }
        with_timeout(listener.closed()).await.unwrap();
        assert_eq!(fixture.list_states().await, [Interrupted, Queued]);
        let sends = fixture.list_sends().await;
        assert!(sends[0].outcome == Outcome::Unknown && sends[0].settled_at.is_some());
        assert!(chat.calls().ends_with(&["typing stopped", "close"]));
    }
}

#[tokio::test]
async fn dropping_the_last_handle_closes_the_channels_and_frees_the_database() {
    let TestContext { directory, store, backend } = TestContext::new();
    drop(backend);
    let chat = FakeChannel::new("chat");
    let listener =
        Listener::builder(store, Dispatcher::default()).channel(chat.clone(), ChannelPolicy::default()).start();
    let listener = listener.await.unwrap();
    chat.wait_for_calls("listen", 1).await;
    drop(listener);
    chat.wait_for_calls("close", 1).await;
    wait_until(async || Store::open(directory.path().join("test.db")).is_ok()).await;
}

#[test]
fn a_runtime_that_ends_first_leaves_what_a_crash_would() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    chat.inject_faults("send", [Fault::Hang]);
    runtime().block_on(async {
        spawn_agent(&fixture.start(&[&chat]).await, Arc::new(ScriptedAgent));
        chat.submit_ids(&["1"]).await;
        chat.wait_for_calls("send", 1).await;
    });
    runtime().block_on(async {
        let _listener = fixture.start(&[&FakeChannel::new("chat")]).await;
        assert_eq!(
            (fixture.list_states().await, fixture.list_sends().await[0].outcome),
            (vec![Interrupted], Outcome::Unknown)
        );
    });
    assert_eq!(chat.count_calls("close"), 0);
}

#[tokio::test]
async fn a_channel_can_be_replaced_while_running_and_loses_no_input() {
    let fixture = TestContext::new();
    let old = FakeChannel::new("chat");
    let new = FakeChannel::new("chat");
    let listener = fixture.builder(&[&old]).keep_running(true).start().await.unwrap();
    old.submit_ids(&["1", "2"]).await;
    let run = start_next_run(&listener).await;
    let finish = async {
        run.call_tool(&create_send_call("chat", "re 1")).await.unwrap();
        run.finish(Ok(())).await
    };
    assert_eq!(with_timeout(async { tokio::join!(listener.remove_channel("chat"), finish) }).await, (true, Done));
    assert!(old.calls().ends_with(&["send", "close"]) && listener.list_channels().is_empty());

    spawn_agent(&listener, Arc::new(ScriptedAgent));
    listener.add_channel(new.clone(), ChannelPolicy::allow_from(["*"])).unwrap();
    fixture.wait_for_states(&[Done; 2]).await;
    assert_eq!(*new.sent.lock(), ["re 2"]);
}
