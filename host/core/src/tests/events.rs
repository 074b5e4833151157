use Capability::{Notices, Typing};
use Phase::*;
use serde_json::json;

use super::*;

#[tokio::test]
async fn notices_follow_the_incoming_message_and_show_no_secret_or_result() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Notices]);
    let other = FakeChannel::with_capabilities("other", &[Notices]);
    let listener = fixture.start(&[&chat, &other]).await;
    listener.dispatcher().register_secret(Secret::new(create_credential()));
    let entries = vec![Entry::Message(Message { thread_id: "thread-1".into(), ..create_message("m") })];
    chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();
    let run = start_next_run(&listener).await;
    run.call_tool(&create_send_call("other", "elsewhere")).await.unwrap();
    run.call_tool(&ToolCall {
        id: create_credential(),
        ..create_call(&create_credential(), json!({"note": create_credential()}))
    })
    .await
    .unwrap();
    let run_id = run.run_id().to_owned();
    run.finish(Ok(())).await;

    assert_eq!(chat.list_phases(), [RunStarted, ToolRequested, ToolCompleted, ToolRequested, ToolCompleted, Completed]);
    assert!(other.list_phases().is_empty() && run_id.starts_with("channel-run-"));
    let events = chat.events.lock();
    for event in events.iter() {
        let route = [&event.conversation_id, &event.thread_id, &event.session_id, &event.message_id];
        assert_eq!(route, ["chat-1", "thread-1", "main", "m"]);
        assert_eq!([&event.run_id, &event.activation_id], [&run_id, "channel-inbox:1"]);
    }
    assert_eq!([&events[1].call_id, &events[1].tool_name], ["call-1", "channel_send"]);
    assert_eq!(events[1].tool_arguments.as_json()["channel"], "other");
    assert!(events[2].tool_arguments.as_json().is_empty() && !events[2].tool_failed && events[4].tool_failed);
    assert!(!format!("{events:?}").contains(&create_credential()));
}

#[tokio::test]
async fn a_channel_gets_no_notices_unless_the_operator_allows_them() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Notices]);
    let listener = fixture.builder(&[]).channel(chat.clone(), ChannelPolicy::allow_from(["*"])).start().await.unwrap();
    chat.submit_ids(&["1"]).await;
    start_next_run(&listener).await.finish(Ok(())).await;
    assert_eq!(chat.calls(), ["open", "listen"]);
}

#[tokio::test]
async fn the_last_notice_comes_after_the_input_is_settled() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Notices]);
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1", "2"]).await;
    let run = start_next_run(&listener).await;
    chat.inject_faults("notice", [Fault::Wait]);
    drop(run.finish(Ok(())));
    chat.wait_for_calls("notice", 2).await;
    assert_eq!(fixture.list_states().await[0], ItemState::Done);
    chat.release();

    let run = start_next_run(&listener).await;
    run.notify(&create_send_call("chat", "own"), ToolStep::WaitingForApproval).await;
    assert_eq!(run.finish(create_outage()).await, ItemState::Failed);
    assert_eq!(chat.list_phases(), [RunStarted, Completed, RunStarted, WaitingForApproval, Failed]);
}

#[tokio::test]
async fn a_notice_that_fails_panics_or_hangs_is_attempted_once_and_harms_nothing() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Notices, Typing]);
    chat.inject_faults("notice", [Fault::Fail(ChannelError::failed("no")), Fault::Panic, Fault::Hang]);
    chat.inject_faults("typing", [Fault::Hang]);
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1"]).await;
    chat.end_source();
    with_timeout(listener.run(Arc::new(ScriptedAgent))).await.unwrap();
    assert_eq!((chat.count_calls("notice"), chat.list_phases(), chat.count_calls("send")), (4, vec![Completed], 1));
    assert!(chat.calls().ends_with(&["typing stopped", "close"]));
}

#[tokio::test]
async fn cancelling_joins_the_notice_in_flight_and_starts_no_tool() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Notices]);
    chat.inject_faults("notice", [Fault::Panic, Fault::Wait]);
    let listener = fixture.start(&[&chat]).await;
    let running = spawn_agent(&listener, Arc::new(ScriptedAgent));
    chat.submit_ids(&["1"]).await;
    chat.wait_for_calls("notice", 2).await;
    listener.cancel();
    listener.cancel();
    assert_eq!(fixture.list_states().await, [ItemState::Running]);
    chat.release();
    with_timeout(running).await.unwrap().unwrap();
    assert_eq!((chat.list_phases(), chat.count_calls("send")), (vec![ToolRequested, Cancelled], 0));
    assert_eq!(fixture.list_states().await, [ItemState::Queued]);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn typing_is_renewed_and_stops_even_if_the_run_is_dropped() {
    let chat = FakeChannel::configure("chat", |fake| {
        fake.descriptor.capabilities.extend([Typing, Notices]);
        fake.descriptor.activity_interval = Some(TICK);
    });
    let fixture = TestContext::new();
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1"]).await;
    let run = start_next_run(&listener).await;
    chat.wait_for_calls("typing", 2).await;
    drop(run);
    stop_listener(listener).await;
    assert!(chat.calls().ends_with(&["typing stopped", "close"]));
    assert_eq!(chat.list_phases(), [RunStarted, Cancelled]);
}
