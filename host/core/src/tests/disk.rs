use ItemState::*;

use super::*;

impl TestContext {
    fn break_writes(&self, trigger_event: &str) {
        self.execute_sql(&format!(
            "CREATE TRIGGER broken BEFORE {trigger_event} BEGIN SELECT RAISE(ROLLBACK, 'broken'); END"
        ));
    }

    fn restore_writes(&self) {
        self.execute_sql("DROP TRIGGER broken");
    }
}

#[tokio::test]
async fn a_full_disk_acknowledges_nothing_and_intake_recovers_with_the_space() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let _listener = fixture.builder(&[&chat]).inbox_limit(1).start().await.unwrap();
    let large = Entry::Message(Message { text: "x".repeat(100_000), ..create_message("2") });
    let both = Batch { entries: vec![Entry::Message(create_message("1")), large], cursor: Some("2".into()) };
    chat.wait_for_sink().await;
    fixture.backend.limit_pages(1).await;
    assert_eq!(chat.submit_batch(both.clone()).await, Err(ReceiveError::Failed(StoreError::DiskFull.to_string())));
    assert_eq!(fixture.list_states().await, []);
    chat.inject_faults("end", [Fault::Fail(ChannelError::failed("not stored"))]);
    chat.end_source();
    chat.wait_for_calls("listen", 2).await;
    assert_eq!(*chat.cursors.lock(), [None, None]);

    fixture.backend.limit_pages(u32::MAX).await;
    assert_eq!(chat.submit_batch(both).await.unwrap(), [Verdict::Accepted; 2]);
}

#[tokio::test]
async fn a_send_that_cannot_be_recorded_never_leaves_and_its_input_stays_queued() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    fixture.break_writes("INSERT ON sends");
    spawn_agent(&fixture.start(&[&chat]).await, Arc::new(ScriptedAgent));
    chat.submit_ids(&["1"]).await;
    wait_until(async || fixture.list_items().await[0].attempts > 1).await;
    assert_eq!(chat.count_calls("send"), 0);
    fixture.restore_writes();
    fixture.wait_for_states(&[Done]).await;
    assert_eq!((chat.count_calls("send"), fixture.list_turns().await.len()), (1, 3));
}

#[tokio::test]
async fn a_failed_claim_or_finish_is_written_later_and_nothing_runs_twice() {
    for state in ["running", "done"] {
        let fixture = TestContext::new();
        let chat = FakeChannel::new("chat");
        fixture.break_writes(&format!("UPDATE ON inbox WHEN new.state = '{state}'"));
        spawn_agent(&fixture.start(&[&chat]).await, Arc::new(ScriptedAgent));
        wait_until(async || chat.submit_batch(create_batch(&["1", "2"])).await.is_ok()).await;
        // Leaves time for several failures; the outcome must be the same after any number.
        tokio::time::sleep(TICK * 100).await;
        fixture.restore_writes();
        fixture.wait_for_states(&[Done; 2]).await;
        assert_eq!(*chat.sent.lock(), ["re 1", "re 2"]);
    }
}

#[tokio::test]
async fn a_run_whose_end_cannot_be_stored_is_not_called_completed() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1"]).await;
    let run = start_next_run(&listener).await;
    fixture.break_writes("UPDATE ON inbox");
    listener.cancel();
    assert_eq!(with_timeout(run.finish(Ok(()))).await, Running);
    assert_eq!(chat.list_phases(), [Phase::RunStarted, Phase::Failed]);
}

#[tokio::test]
async fn a_corrupt_item_fails_and_the_next_one_runs() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1", "2"]).await;
    fixture.execute_sql("UPDATE inbox SET entry = '{' WHERE id = 1");
    start_next_run(&listener).await.finish(Ok(())).await;
    assert_eq!(fixture.list_states().await, [Failed, Done]);
}

#[tokio::test]
async fn a_requeue_that_cannot_be_stored_is_written_later() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1"]).await;
    let claim = with_timeout(listener.claim()).await;
    fixture.break_writes("UPDATE ON inbox");
    drop(claim);
    wait_until(async || listener.get_conditions().problems.contains_key("database")).await;
    fixture.restore_writes();
    start_next_run(&listener).await.finish(Ok(())).await;
    assert_eq!(fixture.list_states().await, [Done]);
    assert!(listener.get_conditions().problems.is_empty());
}

#[tokio::test]
async fn a_corrupt_transcript_row_is_omitted_and_the_session_continues() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1", "2", "3"]).await;
    for _ in 0..2 {
        start_next_run(&listener).await.finish(Ok(())).await;
    }
    fixture.execute_sql("UPDATE transcript SET turn = '{' WHERE id = 1");
    let history = start_next_run(&listener).await.transcript().history().await.unwrap();
    assert_eq!(Vec::from_iter(history.rows.iter().map(|row| row.id.0)), [2, 3]);
}
