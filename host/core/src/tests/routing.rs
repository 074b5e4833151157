use std::sync::atomic::{AtomicUsize, Ordering};

use ItemState::*;
use serde_json::json;

use super::*;

pub(super) fn create_policy() -> ChannelPolicy {
    ChannelPolicy { auto_reply: true, chat_approvals: true, ..ChannelPolicy::allow_from(["*"]).with_notices(true) }
}

pub(super) async fn start_router(fixture: &TestContext, channels: &[&Arc<FakeChannel>]) -> Router {
    let builder = channels
        .iter()
        .fold(fixture.builder(&[]), |builder, &channel| builder.channel(channel.clone(), create_policy()));
    builder.start_routed(Routing::default()).await.unwrap()
}

fn create_chat() -> Chat {
    Chat { channel: "chat".parse().unwrap(), conversation_id: "chat-1".into() }
}

pub(super) fn create_command(id: &str, name: &str, arguments: &str) -> Entry {
    Entry::Message(Message {
        command: Some(Command { name: name.into(), arguments: arguments.into() }),
        ..create_message(id)
    })
}

pub(super) async fn wait_for_approval(router: &Router) -> String {
    wait_until(async || !router.list_approvals().await.unwrap().is_empty()).await;
    router.list_approvals().await.unwrap().remove(0).id
}

#[tokio::test]
async fn the_operators_input_to_an_owned_session_is_shown_to_and_reaches_only_its_owner() {
    let capabilities = [Capability::Notices, Capability::Typing];
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &capabilities);
    let other = FakeChannel::with_capabilities("other", &capabilities);
    let router = start_router(&fixture, &[&chat, &other]).await;
    chat.submit_ids(&["1"]).await;
    start_next_run(router.listener()).await.finish(Ok(())).await;
    let session = fixture.list_items().await.remove(0).session;

    router.submit_input(&session, Input::text("remind them")).await.unwrap();
    let run = start_next_run(router.listener()).await;
    assert!(!run.instructions().contains("\"other\""));
    for (channel, fails) in [("other", true), ("builtin.web", true), ("chat", false)] {
        assert_eq!(run.call_tool(&create_send_call(channel, "hi")).await.unwrap().failed, fails, "{channel}");
    }
    run.finish(Ok(())).await;
    assert!(chat.events.lock().iter().all(|event| event.conversation_id == "chat-1"));
    assert_eq!(
        (chat.count_calls("typing"), chat.list_phases().iter().filter(|phase| **phase == Phase::Completed).count()),
        (2, 2)
    );
    assert_eq!(other.count_calls("notice") + other.count_calls("typing") + other.count_calls("send"), 0);
}

#[tokio::test]
async fn auto_reply_covers_the_operators_input_that_starts_before_the_owners_channel_is_open() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let router = start_router(&fixture, &[&chat]).await;
    chat.submit_ids(&["1"]).await;
    start_next_run(router.listener()).await.finish(Ok(())).await;
    router.submit_input(&fixture.list_items().await[0].session, Input::text("remind them")).await.unwrap();
    stop_listener(router.listener().clone()).await;

    chat.inject_faults("open", [Fault::Wait]);
    let router = start_router(&fixture, &[&chat]).await;
    let run = start_next_run(router.listener()).await;
    assert_eq!(run.owner(), Some(&create_chat()));
    chat.release();
    assert!(!with_timeout(run.call_tool(&create_send_call("chat", "hi"))).await.unwrap().failed);
}

#[tokio::test]
async fn a_decision_counts_only_on_the_channel_that_was_asked_and_allows_no_unbound_action() {
    let purge = ActionSpec {
        name: "purge".into(),
        parameters: JsonObject::from_iter([("type".into(), json!("object"))]),
        ..ActionSpec::default()
    };
    let chat = FakeChannel::configure("chat", |fake| {
        fake.descriptor.capabilities.insert(Capability::Approvals);
        fake.descriptor.actions.push(purge);
    });
    let fixture = TestContext::new();
    let other = FakeChannel::new("other");
    let router = start_router(&fixture, &[&chat, &other]).await;
    chat.submit_ids(&["1"]).await;
    let run = start_next_run(router.listener()).await;
    let action = create_call("channel_action", json!({"channel": "chat", "action": "purge", "arguments": {}}));
    let decide = async {
        let conversation_id = "chat-1".into();
        let sender_id = "sender-1".into();
        let yes = Entry::Decision(Decision {
            approval_id: wait_for_approval(&router).await,
            conversation_id,
            sender_id,
            allow: true,
        });
        assert_eq!(
            other.submit_batch(Batch { entries: vec![yes.clone()], cursor: None }).await.unwrap(),
            [Verdict::Stale]
        );
        let entries = vec![yes.clone(), Entry::Message(create_message("1")), yes, Entry::Message(create_message("2"))];
        chat.submit_batch(Batch { entries, cursor: None }).await.unwrap()
    };
    let (result, verdicts) = tokio::join!(run.call_tool(&action), decide);
    assert_eq!(verdicts, [Verdict::Accepted, Verdict::Duplicate, Verdict::Stale, Verdict::Accepted]);
    assert!(result.unwrap().content.contains("may reach only the chat"));
}

#[tokio::test]
async fn a_page_has_the_deliveries_of_its_own_rows_and_pages_join_across_a_compaction() {
    let fixture = TestContext::new();
    let router = start_router(&fixture, &[]).await;
    let session = router.create_session("").await.unwrap().id;
    for text in ["one", "two", "three"] {
        router.submit_input(&session, Input::text(text)).await.unwrap();
        let run = start_next_run(router.listener()).await;
        let arguments = json!({"channel": "builtin.web", "destination": session, "text": text});
        assert!(!run.call_tool(&create_call("channel_send", arguments)).await.unwrap().failed);
        run.finish(Ok(())).await;
    }
    let read = async |before, limit| router.get_conversation(&session, Page { before, limit }).await.unwrap();
    let texts = |all: &[Receipt]| Vec::from_iter(all.iter().map(|receipt| receipt.text.clone()));
    assert_eq!(texts(&read(None, 2).await.deliveries.current), ["three"]);
    assert_eq!(texts(&read(Some(RowId(8)), 3).await.deliveries.current), ["two"]);

    let overlapping = read(None, 200).await;
    fixture.store.compact_history(&session, "notes".into(), RowId(4)).await.unwrap();
    let mut joined = read(None, 2).await;
    joined.prepend(overlapping);
    assert_eq!(texts(&joined.deliveries.earlier), ["one"]);
    assert_eq!(joined, Conversation { seq: joined.seq, ..read(None, 200).await });
}

#[tokio::test]
async fn a_command_that_comes_twice_takes_effect_once_and_in_batch_order() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let router = start_router(&fixture, &[&chat]).await;
    let entries = vec![
        Entry::Message(create_message("1")),
        create_command("2", "new", "work"),
        Entry::Message(create_message("3")),
    ];
    for _ in 0..2 {
        chat.submit_batch(Batch { entries: entries.clone(), cursor: None }).await.unwrap();
    }
    let sessions = router.list_sessions(SessionFilter::default()).await.unwrap();
    assert_eq!(
        Vec::from_iter(sessions.iter().map(|session| (&*session.title, session.queued))),
        [("work", 2), ("hello 1", 1)]
    );
}

#[tokio::test]
async fn a_shared_session_listener_keeps_other_chats_out_of_an_adopted_session() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let router = start_router(&fixture, &[&chat]).await;
    let session = router.create_session("shared").await.unwrap().id;
    router.change_session(&session, SessionChange::Offer(Some(create_chat()))).await.unwrap();
    chat.submit_batch(Batch { entries: vec![create_command("1", "session", "shared")], cursor: None }).await.unwrap();
    stop_listener(router.listener().clone()).await;

    spawn_agent(&fixture.builder(&[&chat]).session(session).start().await.unwrap(), Arc::new(ScriptedAgent));
    let unauthorized_message = Entry::Message(Message { conversation_id: "chat-2".into(), ..create_message("2") });
    chat.submit_batch(Batch { entries: vec![unauthorized_message, Entry::Message(create_message("3"))], cursor: None })
        .await
        .unwrap();
    fixture.wait_for_states(&[Done, Failed, Done]).await;
}

#[tokio::test]
async fn an_offered_session_cannot_be_adopted_while_it_runs_unowned() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let router = start_router(&fixture, &[&chat]).await;
    let session = router.create_session("admin").await.unwrap().id;
    router.change_session(&session, SessionChange::Offer(Some(create_chat()))).await.unwrap();
    router.submit_input(&session, Input::text("work")).await.unwrap();
    let _run = start_next_run(router.listener()).await;
    chat.submit_batch(Batch { entries: vec![create_command("1", "session", &session)], cursor: None }).await.unwrap();
    assert_eq!(router.get_session(&session).await.unwrap().owner, None);
}

#[tokio::test]
async fn an_external_tool_runs_only_once_it_is_approved_even_in_the_operators_session() {
    struct Counter(ToolSpec, AtomicUsize);

    #[async_trait::async_trait]
    impl Tool for Counter {
        fn spec(&self) -> &ToolSpec {
            &self.0
        }

        async fn call(&self, _: JsonObject, _: &CallContext) -> ToolOutput {
            ToolOutput::ok(self.1.fetch_add(1, Ordering::Relaxed))
        }
    }

    let counter = Arc::new(Counter(ToolSpec { name: "count".into(), ..ToolSpec::default() }, AtomicUsize::new(0)));
    let fixture = TestContext::new();
    let tools = ToolRegistry::default();
    let count = create_call("count", json!({}));
    let _registered = tools.register([counter.clone() as Arc<dyn Tool>]).unwrap();
    let router = fixture.builder(&[]).tools(tools).start_routed(Routing::default()).await.unwrap();
    router.submit_input(&router.create_session("").await.unwrap().id, Input::text("count")).await.unwrap();
    let run = start_next_run(router.listener()).await;
    for allow in [false, true] {
        let (result, decided) = tokio::join!(run.call_tool(&count), async {
            router.decide_approval(&wait_for_approval(&router).await, allow).await
        });
        assert!(decided.is_ok() && result.unwrap().failed != allow);
        assert_eq!(counter.1.load(Ordering::Relaxed), usize::from(allow));
    }
}

#[tokio::test]
async fn a_subscriber_that_joins_in_the_middle_of_a_run_gets_the_text_so_far() {
    let fixture = TestContext::new();
    let router = start_router(&fixture, &[]).await;
    let session = router.create_session("").await.unwrap().id;
    router.submit_input(&session, Input::text("hello")).await.unwrap();
    let run = start_next_run(router.listener()).await;
    let mut events = router.subscribe();
    ["a", "b"].into_iter().for_each(|piece| run.emit(RunEvent::Text(piece)));
    let conversation = router.get_conversation(&session, Page::default()).await.unwrap();
    run.emit(RunEvent::Text("c"));

    assert_eq!(conversation.run.unwrap().draft, Some(DraftText { row: RowId(2), text: "ab".into() }));
    for is_later in [false, false, true] {
        assert_eq!(events.next().await.unwrap().seq > conversation.seq, is_later);
    }
    (0..5000).for_each(|_| run.emit(RunEvent::Text("d")));
    assert_eq!(events.next().await.unwrap().kind, EventKind::Missed);
}
