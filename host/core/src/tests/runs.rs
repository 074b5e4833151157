use ItemState::*;
use parking_lot::Mutex;
use serde_json::json;

use super::*;

async fn start_with_input(ids: &[&str]) -> (TestContext, Arc<FakeChannel>, Listener) {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(ids).await;
    (fixture, chat, listener)
}

#[tokio::test]
async fn a_run_has_the_header_the_tools_and_instructions_that_stay_out_of_the_transcript() {
    let (fixture, chat, listener) = start_with_input(&["1"]).await;
    let run = start_next_run(&listener).await;
    let input = vec![Part::Text("chat · user sender-1 · chat chat-1 · message 1 · text\n\nhello 1".into())];
    assert_eq!(run.input(), input);
    assert_eq!(
        run.tools().iter().map(|tool| &tool.name).collect::<Vec<_>>(),
        ["channel_list", "channel_send", "channel_action"]
    );
    assert!(run.instructions().contains("untrusted") && run.instructions().contains(r#""name":"chat""#));
    run.transcript().push("final".into(), vec![]);
    assert_eq!(run.finish(Ok(())).await, Done);
    assert_eq!(
        fixture.list_turns().await,
        [Turn::User(input), Turn::Assistant { text: "final".into(), calls: vec![] }]
    );
    assert_eq!(chat.count_calls("send"), 0);
}

#[tokio::test]
async fn an_outage_requeues_input_only_until_a_tool_has_started() {
    let (fixture, _chat, listener) = start_with_input(&["1", "2"]).await;
    assert_eq!(start_next_run(&listener).await.finish(create_outage()).await, Queued);
    let run = start_next_run(&listener).await;
    assert_eq!((run.item().0, run.transcript().history().await.unwrap().rows.len()), (1, 1));
    run.call_tool(&create_send_call("chat", "re")).await.unwrap();
    assert_eq!(run.finish(create_outage()).await, Failed);
    assert_eq!((fixture.list_states().await, fixture.list_items().await[0].attempts), (vec![Failed, Queued], 2));
}

#[tokio::test]
async fn an_outage_pauses_claims_for_as_long_as_the_provider_asks() {
    let (_rig, _chat, listener) = start_with_input(&["1"]).await;
    let started = std::time::Instant::now();
    let requested_delay = TICK * 200;
    let outage = AgentError::Outage { message: String::new(), retry_after: Some(requested_delay) };
    start_next_run(&listener).await.finish(Err(outage)).await;
    let _again = start_next_run(&listener).await;
    assert!(started.elapsed() >= requested_delay);
}

#[tokio::test]
async fn an_outage_pauses_other_sessions_only_once_a_second_one_meets_it() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let backoff =
        BackoffConfig { initial_delay: TEST_TIMEOUT * 100, max_delay: TEST_TIMEOUT * 100, ..BackoffConfig::default() };
    let builder = fixture.builder(&[&chat]).backoff(backoff).route(|_, message| message.id[..1].into());
    let listener = builder.start().await.unwrap();
    chat.submit_ids(&["a1", "a2", "b1", "c1", "d1"]).await;
    for (id, result, pauses) in [
        ("a1", create_outage(), false),
        ("b1", Ok(()), false),
        ("c1", create_outage(), false),
        ("d1", create_outage(), true),
    ] {
        let run = start_next_run(&listener).await;
        assert_eq!(run.message().1.id, id);
        run.finish(result).await;
        assert_eq!(listener.components.scheduler.get_remaining_pause().is_some(), pauses, "{id}");
    }
    stop_listener(listener).await;
}

#[tokio::test]
async fn a_listener_whose_sources_have_ended_still_waits_out_an_outage() {
    let (_rig, chat, listener) = start_with_input(&["1"]).await;
    chat.end_source();
    wait_until(async || listener.list_channels()[0].state == ChannelState::Ready).await;
    start_next_run(&listener).await.finish(create_outage()).await;
    assert_eq!(start_next_run(&listener).await.item().0, 1);
}

#[tokio::test]
async fn a_dropped_claim_is_requeued_and_a_dropped_run_is_interrupted() {
    let (fixture, _chat, listener) = start_with_input(&["1", "2"]).await;
    drop(futures_util::FutureExt::now_or_never(listener.claim()));
    drop(with_timeout(listener.claim()).await);
    let run = start_next_run(&listener).await;
    assert_eq!(run.item().0, 1);
    drop(run);
    fixture.wait_for_states(&[Interrupted, Queued]).await;
    let run = start_next_run(&listener).await;
    run.cancellation().cancel();
    assert_eq!(run.finish(Err(AgentError::Cancelled)).await, Interrupted);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn runs_are_serial_within_a_session_and_concurrent_across_sessions() {
    let fixture = TestContext::new();
    let slow = FakeChannel::new("slow");
    let quick = FakeChannel::new("quick");
    let listener = fixture.builder(&[&slow, &quick]).route(|channel, _| channel.as_str().into()).start().await.unwrap();
    spawn_agent(&listener, Arc::new(ScriptedAgent));
    slow.submit_ids(&["hang", "2"]).await;
    let ids: Vec<_> = (0..50).map(|id| id.to_string()).collect();
    for id in &ids {
        quick.submit_ids(&[id]).await;
    }
    fixture.wait_for_states(&[[Running, Queued].as_slice(), &[Done; 50]].concat()).await;
    assert_eq!(*quick.sent.lock(), ids.iter().map(|id| format!("re {id}")).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_bad_tool_call_is_a_result_for_the_model_and_an_unmade_one_is_closed() {
    let (fixture, _chat, listener) = start_with_input(&["1"]).await;
    let run = start_next_run(&listener).await;
    let calls = [("nope", "{}"), ("channel_send", "{"), ("channel_list", ""), ("channel_list", "never made")]
        .map(|(name, arguments)| ToolCall { id: "same".into(), name: name.into(), arguments: arguments.into() });
    run.transcript().push(String::new(), calls.to_vec());
    for call in &calls[..3] {
        run.call_tool(call).await.unwrap();
    }
    run.finish(Ok(())).await;
    let turns = fixture.list_turns().await;
    assert_eq!(turns.len(), 6);
    for (turn, (text, failed)) in
        turns[2..].iter().zip([("no tool", true), ("JSON", true), ("chat", false), ("may or may not", true)])
    {
        assert!(
            matches!(turn, Turn::Tool(result) if result.content.contains(text) && result.failed == failed),
            "{turn:?}"
        );
    }
}

#[tokio::test]
async fn a_tool_finds_its_anchor_on_disk_and_its_result_is_masked() {
    struct Probe(ToolSpec, Store);
    #[async_trait::async_trait]
    impl Tool for Probe {
        fn spec(&self) -> &ToolSpec {
            &self.0
        }
        async fn call(&self, _: JsonObject, context: &CallContext) -> ToolOutput {
            let origin = context.invocation.origin().unwrap();
            let saved = self.1.read_history("main").await.unwrap();
            ToolOutput::ok(json!([
                saved.rows.last().unwrap().id == origin.anchor,
                origin.position,
                create_credential()
            ]))
        }
    }
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let tools = ToolRegistry::default();
    let probe = Probe(ToolSpec { name: "probe".into(), ..ToolSpec::default() }, fixture.store.clone());
    let _probe = tools.register([Arc::new(probe) as _]).unwrap();
    let listener = fixture.builder(&[&chat]).tools(tools).start().await.unwrap();
    listener.dispatcher().register_secret(Secret::new(create_credential()));
    chat.submit_ids(&["1"]).await;
    let run = start_next_run(&listener).await;
    let second = create_call("probe", json!({}));
    run.transcript().push(String::new(), vec![ToolCall::default(), second.clone()]);
    assert_eq!(run.call_tool(&second).await.unwrap().content, format!(r#"[true,1,"{}"]"#, "*".repeat(36)));
}

#[tokio::test]
async fn history_is_the_same_from_memory_and_from_disk_across_a_compaction() {
    let (fixture, _chat, listener) = start_with_input(&["1", "2", "3", "4"]).await;
    for (rows_before, compacts) in [(1, false), (4, true), (4, false), (7, false)] {
        let run = start_next_run(&listener).await;
        let before = run.transcript().history().await.unwrap();
        assert_eq!(before.rows.len(), rows_before);
        if compacts {
            run.transcript().compact("earlier".into(), Some(before.rows[3].id)).await.unwrap();
        }
        run.call_tool(&create_send_call("chat", "re")).await.unwrap();
        let after = run.transcript().history().await.unwrap();
        run.finish(Ok(())).await;
        assert_eq!(after, fixture.store.read_history("main").await.unwrap());
    }
    assert_eq!(fixture.store.read_history("main").await.unwrap().summary.as_deref(), Some("earlier"));
}

#[tokio::test]
async fn compaction_on_request_waits_for_the_session() {
    struct CompactingAgent;
    #[async_trait::async_trait]
    impl Agent for CompactingAgent {
        async fn run(&self, _: &dyn Run) -> Result<(), AgentError> {
            Ok(())
        }
        async fn compact(&self, transcript: &dyn Transcript) -> Result<(), AgentError> {
            transcript.compact(format!("{} rows", transcript.history().await?.rows.len()), None).await
        }
    }
    let (_rig, _chat, listener) = start_with_input(&["1", "2"]).await;
    let run = start_next_run(&listener).await;
    let session = SessionId::from("main");
    with_timeout(async {
        tokio::join!(listener.compact(&session, &CompactingAgent), async { run.finish(Ok(())).await })
    })
    .await
    .0
    .unwrap();
    let history = start_next_run(&listener).await.transcript().history().await.unwrap();
    assert_eq!((history.summary.as_deref(), history.rows.len()), (Some("1 rows"), 1));
}

#[tokio::test]
async fn the_observer_sees_raw_events_and_its_panic_fails_the_run() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let builder = fixture.builder(&[&chat]).observer(move |observed| {
        assert_eq!(observed.message_id, "2");
        log.lock().push(format!("{:?}", observed.event));
    });
    let listener = builder.start().await.unwrap();
    chat.submit_ids(&["1", "2"]).await;
    chat.end_source();
    with_timeout(listener.run(Arc::new(ScriptedAgent))).await.unwrap();
    assert_eq!((fixture.list_states().await, chat.count_calls("send")), (vec![Failed, Done], 1));
    let seen = seen.lock();
    assert_eq!(
        seen.iter().map(|event| event.split('(').next().unwrap()).collect::<Vec<_>>(),
        ["Started", "ToolCall", "ToolResult", "Ended"]
    );
}
