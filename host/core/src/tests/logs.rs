use super::*;

/// The subscriber is global, since `tracing` caches its interest across threads. Other tests' lines are ignored.
#[tokio::test]
async fn the_log_names_unauthorized_senders_and_silent_runs_but_not_why_a_notice_failed() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::TRACE);
    subscriber.with_writer(Arc::new(log.reopen().unwrap())).init();

    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("logged", &[Capability::Notices]);
    chat.inject_faults("notice", [Fault::Fail(ChannelError::failed("the connector's own words"))]);
    let policy = ChannelPolicy::allow_from(["sender-1"]).with_notices(true);
    let listener = fixture.builder(&[]).channel(chat.clone(), policy).start().await.unwrap();
    let unauthorized_message = Entry::Message(Message { sender_id: "sender-2\n".into(), ..create_message("0") });
    chat.submit_batch(Batch { entries: vec![unauthorized_message; 100], cursor: None }).await.unwrap();
    chat.submit_ids(&["1", "2"]).await;
    start_next_run(&listener).await.finish(Ok(())).await;
    let run = start_next_run(&listener).await;
    run.call_tool(&create_send_call("logged", "re")).await.unwrap();
    run.finish(Ok(())).await;

    let log = std::fs::read_to_string(log.path()).unwrap();
    let count = |text| log.lines().filter(|line| line.contains("channel=logged") && line.contains(text)).count();
    assert_eq!([count("`sender-2\\n`"), count("sent nothing"), count("a notice failed")], [30, 1, 1]);
    assert!(!log.contains("own words"));
}
