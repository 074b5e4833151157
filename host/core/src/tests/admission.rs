use std::assert_matches;

use Verdict::*;
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_batch_and_its_cursor_are_on_disk_when_receive_returns() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let _listener = fixture.start(&[&chat]).await;
    let verdicts = chat.submit_batch(Batch { cursor: Some("3".into()), ..create_batch(&["1", "2", "1"]) }).await;
    assert_eq!(verdicts.unwrap(), [Accepted, Accepted, Duplicate]);

    let fixture = fixture.simulate_crash().await;
    let chat = FakeChannel::new("chat");
    let _listener = fixture.builder(&[&chat]).session("another").start().await.unwrap();
    assert_eq!(chat.submit_ids(&["2", "3"]).await, [Duplicate, Accepted]);
    assert_eq!(*chat.cursors.lock(), [Some("3".into())]);
    let items = fixture.list_items().await;
    assert_eq!(items.iter().map(|item| item.session.as_str()).collect::<Vec<_>>(), ["main", "main", "another"]);
    assert_eq!(items[0].entry, Entry::Message(create_message("1")));
}

#[tokio::test]
async fn cursors_and_duplicate_keys_belong_to_one_account_of_one_channel() {
    let fixture = TestContext::new();
    for account in ["bot-1", "bot-2"] {
        let channels = ["a", "b"].map(|name| FakeChannel::configure(name, |fake| fake.account = account.into()));
        let listener = fixture.start(&channels.each_ref()).await;
        for chat in &channels {
            assert_eq!(
                chat.submit_batch(Batch { cursor: Some("9".into()), ..create_batch(&["1"]) }).await.unwrap(),
                [Accepted]
            );
            assert_eq!(*chat.cursors.lock(), [None]);
        }
        stop_listener(listener).await;
    }
}

#[tokio::test]
async fn only_listed_senders_are_admitted() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let builder = fixture.builder(&[]).channel(chat.clone(), ChannelPolicy::allow_from(["sender-1"]));
    let _listener = builder.start().await.unwrap();
    let decision = |sender: &str| Entry::Decision(Decision { sender_id: sender.into(), ..Decision::default() });
    let unauthorized_message = Entry::Message(Message { sender_id: "sender-2".into(), ..create_message("1") });
    let entries =
        vec![unauthorized_message, decision("sender-2"), decision("sender-1"), Entry::Message(create_message("2"))];
    assert_eq!(chat.submit_batch(Batch { entries, cursor: None }).await.unwrap(), [Denied, Denied, Stale, Accepted]);
    assert_eq!(fixture.list_states().await, [ItemState::Queued]);
    assert!(!AllowFrom::default().allows("sender-1"));
}

#[tokio::test]
async fn invalid_entries_are_quarantined_with_a_reason_and_the_rest_are_admitted() {
    let fixture = TestContext::new();
    let chat = FakeChannel::configure("chat", |fake| fake.secrets = vec![Secret::new(create_credential())]);
    let _listener = fixture.start(&[&chat]).await;
    let nested = |depth| (1..depth).fold(json!({}), |inner, _| json!({"a": inner})).as_object().unwrap().clone();
    let reject =
        Entry::Reject(Reject { id: "6".into(), reason: "unreadable".into(), raw: create_credential(), origin: None });
    let messages = [
        create_message(""),
        Message { thread_id: "x".repeat(513), ..create_message("2") },
        Message { text: "é".repeat((256 << 10) + 1), ..create_message("3") },
        Message { metadata: nested(33), ..create_message("4") },
        Message { attachments: vec![Attachment::default(); 101], ..create_message("5") },
    ];
    let largest =
        Entry::Message(Message { text: "😀".repeat(256 << 10), metadata: nested(32), ..create_message("6") });
    let entries = messages.map(Entry::Message).into_iter().chain([reject.clone(), reject, largest]).collect();
    let verdicts = chat.submit_batch(Batch { entries, cursor: None }).await.unwrap();
    assert_eq!(verdicts, [[Quarantined; 7].as_slice(), &[Accepted]].concat());

    let items = fixture.list_items().await;
    assert_eq!(items.len(), 7);
    for (item, cause) in items.iter().zip(["no id", "thread id", "text", "nested", "attachments", "unreadable"]) {
        let Entry::Reject(reject) = &item.entry else { panic!("{item:?}") };
        assert!(item.state == ItemState::Quarantined && item.note.contains(cause), "{}", item.note);
        assert!(reject.raw.len() <= 16 << 10 && !reject.raw.contains(&create_credential()));
    }
}

#[tokio::test]
async fn batches_and_the_quarantine_are_bounded() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let _listener = fixture.start(&[&chat]).await;
    let rejects = |count| Batch { entries: vec![Entry::Reject(Reject::default()); count], cursor: None };
    assert_matches!(chat.submit_batch(rejects(10_001)).await, Err(ReceiveError::Failed(_)));
    assert!(chat.submit_batch(Batch { cursor: Some("x".repeat(65 << 10)), ..create_batch(&["1"]) }).await.is_err());
    chat.submit_batch(rejects(1005)).await.unwrap();
    let items = fixture.list_items().await;
    assert_eq!((items.len(), items[0].id), (1000, ItemId(6)));
}

#[tokio::test]
async fn a_full_inbox_makes_receive_wait_until_a_run_ends() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.builder(&[&chat]).inbox_limit(2).start().await.unwrap();
    chat.submit_ids(&["1"]).await;
    assert_eq!(chat.submit_ids(&["2", "1"]).await, [Accepted, Duplicate]);
    let run = start_next_run(&listener).await;
    assert_eq!(chat.submit_batch(create_batch(&["3"])).await, Err(ReceiveError::Full));
    assert_eq!(chat.submit_batch(Batch { entries: vec![], cursor: Some("9".into()) }).await, Ok(vec![]));

    let sink = chat.wait_for_sink().await;
    let (verdicts, _) = with_timeout(async {
        tokio::join!(sink.receive(create_batch(&["3"]), None), async { run.finish(Ok(())).await })
    })
    .await;
    assert_eq!(verdicts.unwrap(), [Accepted]);
}

#[tokio::test]
async fn a_flood_keeps_no_other_channel_from_the_inbox_or_the_worker() {
    let fixture = TestContext::new();
    let flood = FakeChannel::new("flood");
    let quiet = FakeChannel::new("quiet");
    let listener = fixture.builder(&[&flood, &quiet]).inbox_limit(4).start().await.unwrap();
    flood.submit_ids(&["1", "2", "3", "4", "5", "6"]).await;
    assert_eq!(flood.submit_batch(create_batch(&["7"])).await, Err(ReceiveError::Full));
    assert_eq!(quiet.submit_ids(&["1"]).await, [Accepted]);
    start_next_run(&listener).await.finish(Ok(())).await;
    assert_eq!(start_next_run(&listener).await.message().0.as_str(), "quiet");
}

#[tokio::test]
async fn a_batch_whose_receive_is_dropped_still_runs_if_it_was_stored() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    futures_util::FutureExt::now_or_never(chat.wait_for_sink().await.receive(create_batch(&["1"]), None));
    assert_eq!(start_next_run(&listener).await.message().1.id, "1");
}
