use ItemState::*;

use super::*;

fn create_transient_fault() -> Fault {
    Fault::Fail(ChannelError::failed("down"))
}

fn create_fatal_fault() -> Fault {
    Fault::Fail(ChannelError::new(ErrorKind::Fatal, format!("revoked\x1b {}", create_credential())))
}

#[tokio::test]
async fn each_failed_open_is_closed_and_tried_again() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    chat.inject_faults("open", [create_transient_fault(), Fault::Panic]);
    chat.inject_faults("close", [Fault::Panic]);
    let listener = fixture.start(&[&chat]).await;
    chat.wait_for_calls("listen", 1).await;
    assert_eq!(chat.calls(), ["open", "close", "open", "close", "open", "listen"]);
    let status = listener.list_channels().remove(0);
    assert_eq!((status.state, status.restarts), (ChannelState::Listening, 2));
    assert_eq!(status.last_error.unwrap(), "the channel panicked");
}

#[tokio::test]
async fn only_listen_restarts_and_it_resumes_from_the_cursor() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let _listener = fixture.start(&[&chat]).await;
    chat.submit_batch(Batch { entries: vec![], cursor: Some("5".into()) }).await.unwrap();
    chat.inject_faults("end", [Fault::Panic]);
    chat.end_source();
    chat.wait_for_calls("listen", 2).await;
    assert_eq!(chat.calls(), ["open", "listen", "end", "listen"]);
    assert_eq!(*chat.cursors.lock(), [None, Some("5".into())]);
}

#[tokio::test]
async fn failures_between_new_messages_do_not_add_up() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let backoff = BackoffConfig { initial_delay: TICK, max_delay: Duration::MAX, stable_after: Duration::MAX };
    let _listener = fixture.builder(&[&chat]).backoff(backoff).start().await.unwrap();
    // Had the wait doubled each time, it would end in days.
    for round in 1..=30 {
        assert_eq!(chat.submit_ids(&[&round.to_string()]).await, [Verdict::Accepted]);
        chat.inject_faults("end", [create_transient_fault()]);
        chat.end_source();
        chat.wait_for_calls("listen", round + 1).await;
    }
}

#[tokio::test]
async fn input_is_answered_while_listen_waits_out_a_retry_after() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1"]).await;
    chat.inject_faults("end", [Fault::Fail(ChannelError::failed("slow down").with_retry_after(TEST_TIMEOUT * 100))]);
    chat.end_source();
    wait_until(async || listener.list_channels()[0].state == ChannelState::Retrying).await;
    spawn_agent(&listener, Arc::new(ScriptedAgent));
    fixture.wait_for_states(&[Done]).await;
    stop_listener(listener).await;
    assert_eq!((chat.count_calls("listen"), chat.count_calls("send")), (1, 1));
}

#[tokio::test]
async fn a_fatal_error_parks_one_channel_and_ends_the_listener_once_no_source_is_left() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let revoked = FakeChannel::configure("revoked", |fake| fake.secrets = vec![Secret::new(create_credential())]);
    revoked.inject_faults("open", [create_fatal_fault()]);
    let listener = fixture.start(&[&chat, &revoked]).await;
    chat.submit_ids(&["1"]).await;
    let run = start_next_run(&listener).await;
    assert!(run.call_tool(&create_send_call("revoked", "hello")).await.unwrap().content.contains("not open"));
    run.finish(Ok(())).await;
    chat.end_source();
    let error = with_timeout(listener.run(Arc::new(ScriptedAgent))).await.unwrap_err();
    assert_eq!(error.to_string(), format!("the channel `revoked` failed: revoked\\u{{1b}} {}", "*".repeat(36)));
    assert_eq!(revoked.calls(), ["open", "close"]);
    let states: Vec<_> =
        fixture.store.get_status().await.unwrap().channels.iter().map(|channel| channel.state).collect();
    assert_eq!(states, [ChannelState::Stopped, ChannelState::Parked]);
}

#[tokio::test]
async fn stop_on_failure_closes_every_channel_and_names_the_one_that_failed() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let broken = FakeChannel::new("broken");
    chat.inject_faults("open", [Fault::Hang]);
    broken.inject_faults("listen", [create_transient_fault()]);
    let listener = fixture.builder(&[&chat, &broken]).stop_on_failure(true).start().await.unwrap();
    let error = with_timeout(listener.run(Arc::new(ScriptedAgent))).await.unwrap_err();
    assert_eq!(error.to_string(), "the channel `broken` failed: down");
    assert_eq!((chat.calls(), broken.calls()), (vec!["open", "close"], vec!["open", "listen", "close"]));
}

#[tokio::test]
async fn queued_input_waits_for_its_channel_and_blocks_no_other() {
    let fixture = TestContext::new();
    let late = FakeChannel::new("late");
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&late]).await;
    late.submit_ids(&["1"]).await;
    stop_listener(listener).await;

    late.inject_faults("open", [Fault::Wait]);
    spawn_agent(&fixture.start(&[&late, &chat]).await, Arc::new(ScriptedAgent));
    chat.submit_ids(&["2"]).await;
    fixture.wait_for_states(&[Queued, Done]).await;
    late.release();
    fixture.wait_for_states(&[Done, Done]).await;
}
