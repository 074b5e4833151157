//! `/stop` and `/help`.

use ItemState::*;
use Verdict::{Accepted, Duplicate};

use super::{routing::*, *};

fn create_stop_from(conversation_id: &str, id: &str) -> Entry {
    let command = Some(Command { name: "stop".into(), arguments: String::new() });
    Entry::Message(Message { conversation_id: conversation_id.into(), command, ..create_message(id) })
}

async fn submit_entries<const N: usize>(chat: &FakeChannel, entries: [Entry; N]) -> Vec<Verdict> {
    chat.submit_batch(Batch { entries: entries.into(), cursor: None }).await.unwrap()
}

#[tokio::test]
async fn stop_bypasses_a_full_inbox_and_sends_only_its_confirmation() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    let listener = fixture.per_chat_builder(&[&chat]).inbox_limit(2).start().await.unwrap();
    spawn_agent(&listener, Arc::new(HostedAgent));
    chat.submit_ids(&["hang", "2"]).await;
    chat.wait_for_calls("notice", 1).await;
    assert_eq!(chat.submit_batch(create_batch(&["3"])).await, Err(ReceiveError::Full));

    assert_eq!(submit_entries(&chat, [create_stop_from("chat-1", "stop")]).await, [Accepted]);
    fixture.wait_for_states(&[Discarded, Done]).await;
    stop_listener(listener).await;
    chat.sent.lock().sort();
    assert_eq!(*chat.sent.lock(), ["Stopped.", "re 2"]);
    assert!(!chat.list_phases().iter().any(|phase| matches!(phase, Phase::Failed | Phase::Cancelled)));
    assert_eq!(fixture.store.get_status().await.unwrap().counts, InboxCounts::default());
}

#[tokio::test]
async fn stop_in_a_shared_session_affects_only_its_own_chat_and_only_once() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    submit_entries(&chat, [create_stop_from("chat-1", "early")]).await;
    chat.submit_ids(&["1"]).await;
    let run = start_next_run(&listener).await;

    let stops = [create_stop_from("chat-2", "other"), create_stop_from("chat-1", "early")];
    assert_eq!(submit_entries(&chat, stops).await, [Accepted, Duplicate]);
    chat.wait_for_calls("send", 2).await;
    assert_eq!(*chat.sent.lock(), ["Nothing is running for this chat."; 2]);
    assert!(!run.cancellation().is_cancelled());

    submit_entries(&chat, [create_stop_from("chat-1", "own")]).await;
    with_timeout(run.cancellation().cancelled()).await;
    assert_eq!(run.finish(Err(AgentError::Cancelled)).await, Discarded);
}

#[tokio::test]
async fn stop_discards_the_message_before_it_in_its_batch_and_not_the_one_after() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.per_chat_builder(&[&chat]).start().await.unwrap();
    spawn_agent(&listener, Arc::new(HostedAgent));
    let [before, after] = ["hang", "2"].map(|id| Entry::Message(create_message(id)));
    assert_eq!(submit_entries(&chat, [before, create_stop_from("chat-1", "stop"), after]).await, [Accepted; 3]);
    fixture.wait_for_states(&[Discarded, Done]).await;
}

#[tokio::test]
async fn stop_withdraws_a_pending_approval() {
    let fixture = TestContext::new();
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Notices]);
    let builder = fixture.builder(&[]).channel(chat.clone(), ChannelPolicy::allow_from(["*"]));
    let router = builder.start_routed(Routing::default()).await.unwrap();
    spawn_agent(router.listener(), Arc::new(HostedAgent));
    chat.submit_ids(&["1"]).await;
    wait_for_approval(&router).await;
    submit_entries(&chat, [create_stop_from("chat-1", "stop")]).await;
    fixture.wait_for_states(&[Discarded]).await;
    assert_eq!(router.list_approvals().await.unwrap(), []);
    stop_listener(router.listener().clone()).await;
    assert_eq!(*chat.sent.lock(), ["Stopped."]);
    assert!(chat.list_phases().iter().all(|phase| *phase == Phase::WaitingForApproval));
}

#[tokio::test]
async fn a_stopped_input_is_not_recovered_after_a_crash() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.start(&[&chat]).await;
    chat.submit_ids(&["1"]).await;
    let _run = start_next_run(&listener).await;
    submit_entries(&chat, [create_stop_from("chat-1", "stop")]).await;

    let recovered = fixture.simulate_crash().await;
    let _listener = recovered.start(&[&FakeChannel::new("chat")]).await;
    assert_eq!(recovered.list_states().await, [Discarded]);
}

#[tokio::test]
async fn help_is_answered_without_a_worker_and_lists_only_available_commands() {
    for is_per_chat in [true, false] {
        let fixture = TestContext::new();
        let chat = FakeChannel::new("chat");
        let builder = if is_per_chat { fixture.per_chat_builder(&[&chat]) } else { fixture.builder(&[&chat]) };
        let listener = builder.start().await.unwrap();
        submit_entries(&chat, [create_command("1", "help", "")]).await;
        stop_listener(listener).await;
        let help = chat.sent.lock().concat();
        assert!(help.contains("/stop") && help.contains("/pair"), "{help}");
        assert_eq!(help.contains("/new"), is_per_chat);
        assert_eq!(fixture.list_states().await, []);
    }
}

#[tokio::test]
async fn a_forwarded_command_is_ordinary_input() {
    let fixture = TestContext::new();
    let chat = FakeChannel::new("chat");
    let listener = fixture.per_chat_builder(&[&chat]).start().await.unwrap();
    spawn_agent(&listener, Arc::new(HostedAgent));
    let forwards = ["stop", "new"].map(|name| {
        let metadata = JsonObject::from_iter([("forwarded_from".into(), "".into())]);
        let command = Some(Command { name: name.into(), arguments: String::new() });
        Entry::Message(Message { command, metadata, ..create_message(name) })
    });
    submit_entries(&chat, forwards).await;
    fixture.wait_for_states(&[Done, Done]).await;
    assert_eq!(*chat.sent.lock(), ["re stop", "re new"]);
}
