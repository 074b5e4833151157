use std::assert_matches;

use ItemState::*;

use super::*;

#[tokio::test]
async fn a_running_listener_follows_retries_and_discards_from_another_process() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.builder(&[&chat]).inbox_limit(3).start().await.unwrap();
    let operator = Store::attach(fixture.path()).unwrap();
    chat.submit_ids(&["1", "2", "3"]).await;
    let run = start_next_run(&listener).await;
    run.call_tool(&create_send_call("chat", "first try")).await.unwrap();
    assert_matches!(
        operator.change_item(ItemId(1), ItemChange::Discard).await,
        Err(StoreError::WrongState { state: Running, .. })
    );
    operator.change_item(ItemId(2), ItemChange::Discard).await.unwrap();
    assert!(with_timeout(chat.wait_for_sink().await.receive(create_batch(&["4"]), None)).await.is_ok());
    run.finish(Err(AgentError::Failed("no".into()))).await;
    spawn_agent(&listener, Arc::new(ScriptedAgent));
    fixture.wait_for_states(&[Failed, Discarded, Done, Done]).await;

    let already_sent =
        operator.list_sends(SendFilter { item: Some(ItemId(1)), ..SendFilter::default() }).await.unwrap();
    assert_eq!(already_sent.iter().map(|send| &send.text).collect::<Vec<_>>(), ["first try"]);
    assert_matches!(
        operator.change_item(ItemId(3), ItemChange::Retry).await,
        Err(StoreError::WrongState { state: Done, .. })
    );
    assert_matches!(operator.change_item(ItemId(9), ItemChange::Retry).await, Err(StoreError::NoSuchItem(ItemId(9))));
    operator.change_item(ItemId(1), ItemChange::Retry).await.unwrap();
    fixture.wait_for_states(&[Done, Discarded, Done, Done]).await;
    assert_eq!(*chat.sent.lock(), ["first try", "re 3", "re 4", "re 1"]);
}

#[tokio::test]
async fn status_is_readable_from_another_process() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let lost = ChannelError::failed("reset").with_outcome(Outcome::Unknown);
    chat.inject_faults("send", [Fault::Fail(lost)]);
    spawn_agent(&fixture.start(&[&chat]).await, Arc::new(ScriptedAgent));
    chat.submit_ids(&["1", "fail", "hang", "4", ""]).await;
    let operator = Store::attach(fixture.path()).unwrap();
    fixture.wait_for_states(&[Quarantined, Done, Failed, Running, Queued]).await;
    wait_until(async || {
        operator.get_status().await.unwrap().channels.iter().any(|channel| channel.health.fuel_used == 1)
    })
    .await;

    let status = operator.get_status().await.unwrap();
    assert_eq!(
        status.counts,
        InboxCounts { queued: 1, running: 1, unanswered: 0, failed: 1, interrupted: 0, quarantined: 1 }
    );
    assert!(status.running && status.unknown_sends == 1 && status.channels[0].last_progress.is_some());
    let unknown = operator.list_sends(SendFilter { outcome: Some(Outcome::Unknown), ..SendFilter::default() }).await;
    assert_eq!(unknown.unwrap()[0].error, "reset");
    for (channel, count) in [("chat", 1), ("other", 0)] {
        let sends = operator.list_sends(SendFilter { channel: channel.parse().ok(), ..SendFilter::default() }).await;
        assert_eq!(sends.unwrap().len(), count);
    }
    let of_chat = InboxFilter { channel: "chat".parse().ok(), ..InboxFilter::default() };
    for (filter, ids) in [
        (InboxFilter { state: Some(Failed), ..InboxFilter::default() }, vec![3]),
        (InboxFilter { state: Some(Done), ..InboxFilter::default() }, vec![2]),
        (InboxFilter { before: Some(ItemId(5)), limit: 2, ..InboxFilter::default() }, vec![4, 3]),
        (InboxFilter { before: Some(ItemId(5)), limit: 3, ..of_chat.clone() }, vec![4, 3, 2]),
        (InboxFilter { before: Some(ItemId(2)), ..of_chat.clone() }, vec![1]),
        (InboxFilter { state: Some(Done), ..of_chat.clone() }, vec![2]),
        (InboxFilter { state: Some(Queued), ..of_chat }, vec![5]),
        (InboxFilter { channel: "other".parse().ok(), ..InboxFilter::default() }, vec![]),
    ] {
        assert_eq!(operator.list_items(filter).await.unwrap().iter().map(|item| item.id.0).collect::<Vec<_>>(), ids);
    }
}

#[tokio::test]
async fn pruning_keeps_unfinished_items_and_keeps_dedup_keys_for_a_month() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    spawn_agent(&listener, Arc::new(ScriptedAgent));
    chat.submit_ids(&["fail", "2", "3"]).await;
    fixture.wait_for_states(&[Failed, Done, Done]).await;
    listener.dispatcher().send("chat", Outbound::text("chat-1", "no run"), &listener.call_context()).await.unwrap();
    assert_eq!(fixture.list_sends().await[0].outcome, Outcome::Sent);

    assert_eq!(fixture.store.prune_inbox(TEST_TIMEOUT * 100).await.unwrap(), PruneCounts::default());
    fixture
        .execute_sql(&format!("UPDATE seen SET at = at - {} WHERE message_id = '3'", DEDUP_KEY_RETENTION.as_millis()));
    assert_eq!(
        fixture.store.prune_inbox(Duration::ZERO).await.unwrap(),
        PruneCounts { items: 2, sends: 1, duplicate_keys: 1 }
    );
    assert_eq!((fixture.list_states().await, fixture.list_sends().await), (vec![Failed], vec![]));
    assert_eq!(chat.submit_ids(&["2", "3"]).await, [Verdict::Duplicate, Verdict::Accepted]);
    assert_eq!(fixture.list_items().await[1].id.0, 4);
}

#[tokio::test]
async fn a_backup_never_overwrites() {
    let fixture = TestContext::new();
    let existing_path = fixture.directory.path().join("existing");
    std::fs::write(&existing_path, "existing content").unwrap();
    assert_matches!(fixture.store.write_backup(&existing_path).await, Err(StoreError::Io { .. }));
    assert_eq!(std::fs::read(&existing_path).unwrap(), b"existing content");
}
