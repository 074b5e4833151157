//! Pairing, stored admissions, denied senders and `allow_chats`.

use ItemState::*;
use Verdict::{Accepted, Denied, Stale};

use super::{routing::*, *};

fn parse_channel_name() -> ChannelName {
    "chat".parse().unwrap()
}

fn create_entry(sender_id: &str, id: &str) -> Entry {
    Entry::Message(Message { sender_id: sender_id.into(), ..create_message(id) })
}

fn create_pair_entry(sender_id: &str, id: &str, code: &str) -> Entry {
    Entry::Message(Message {
        sender_id: sender_id.into(),
        text: format!("/pair {code}"),
        command: Some(Command { name: "pair".into(), arguments: code.into() }),
        ..create_message(id)
    })
}

async fn submit_entries(chat: &FakeChannel, entries: impl IntoIterator<Item = Entry>) -> Vec<Verdict> {
    chat.submit_batch(Batch { entries: entries.into_iter().collect(), cursor: None }).await.unwrap()
}

async fn start_with_policy(fixture: &TestContext, policy: ChannelPolicy) -> (Arc<FakeChannel>, Router) {
    let chat = FakeChannel::with_capabilities("chat", &[Capability::Commands, Capability::Notices]);
    let router = fixture.builder(&[]).channel(chat.clone(), policy).start_routed(Routing::default()).await.unwrap();
    (chat, router)
}

async fn issue_code(router: &Router) -> String {
    SenderManager::new(router.listener()).issue_pairing_code(parse_channel_name()).await.unwrap().code
}

#[tokio::test]
async fn a_code_admits_one_sender_from_its_index_in_the_batch_and_is_never_stored() {
    let fixture = TestContext::new();
    let (chat, router) = start_with_policy(&fixture, ChannelPolicy::default()).await;
    let code = issue_code(&router).await;
    let entries = [
        create_entry("owner", "1"),
        create_pair_entry("owner", "2", &code.to_lowercase()),
        create_entry("owner", "3"),
        create_pair_entry("second", "4", &code),
    ];
    assert_eq!(submit_entries(&chat, entries).await, [Denied, Accepted, Accepted, Denied]);
    let unused_code = issue_code(&router).await;
    assert_eq!(submit_entries(&chat, [create_pair_entry("owner", "", &unused_code)]).await, [Verdict::Quarantined]);
    stop_listener(router.listener().clone()).await;

    assert!(matches!(&chat.sent.lock()[..], [reply] if reply.starts_with("You are paired")));
    let files = std::fs::read_dir(fixture.directory.path()).unwrap();
    let bytes: Vec<u8> = files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    let stored_text = String::from_utf8_lossy(&bytes).to_uppercase();
    assert!(stored_text.contains("HELLO 3") && !stored_text.contains("HELLO 1"));
    assert!(!stored_text.contains(&code) && !stored_text.contains(&unused_code));
}

#[tokio::test]
async fn wrong_guesses_get_no_reply_and_block_only_their_sender() {
    let fixture = TestContext::new();
    let (chat, router) = start_with_policy(&fixture, ChannelPolicy::default()).await;
    let code = issue_code(&router).await;
    let guesses = (0..50).map(|index| create_pair_entry("guesser", &index.to_string(), "0000-0000-0000"));
    let entries = guesses.chain([create_pair_entry("guesser", "late", &code)]);
    assert_eq!(submit_entries(&chat, entries).await, [Denied; 51]);
    assert_eq!(submit_entries(&chat, [create_pair_entry("owner", "valid", &code)]).await, [Accepted]);
    stop_listener(router.listener().clone()).await;
    assert_eq!(chat.count_calls("send"), 1);
}

#[tokio::test]
async fn a_flood_of_denied_senders_is_recorded_within_bounds() {
    let fixture = TestContext::new();
    let (chat, router) = start_with_policy(&fixture, ChannelPolicy::default()).await;
    let entries = (0..5000).map(|index| {
        Entry::Message(Message { sender_id: index.to_string(), sender_name: "é".repeat(500), ..create_message("1") })
    });
    submit_entries(&chat, entries).await;
    stop_listener(router.listener().clone()).await;
    let records = fixture.store.list_senders(SenderFilter::default()).await.unwrap();
    assert_eq!(records.len(), MAX_DENIED_SENDERS);
    let SenderRecord { sender, state, .. } = &records[0];
    assert_eq!((sender.name.len(), &*sender.conversation_id, *state), (128, "chat-1", SenderState::Denied));
}

#[tokio::test]
async fn another_process_admits_and_revokes_with_immediate_effect() {
    let fixture = TestContext::new();
    let (chat, router) = start_with_policy(&fixture, ChannelPolicy::default()).await;
    spawn_agent(router.listener(), Arc::new(HostedAgent));
    let operator = Store::attach(fixture.path()).unwrap();
    let allow_under =
        |connector| operator.allow_sender(SenderInfo::from_id(parse_channel_name(), connector, "sender-1").unwrap());
    allow_under("another-connector").await.unwrap();
    assert_eq!(chat.submit_ids(&["0"]).await, [Denied]);
    allow_under("").await.unwrap();
    assert_eq!(chat.submit_ids(&["1", "2"]).await, [Accepted; 2]);
    wait_for_approval(&router).await;

    assert!(operator.revoke_sender(&parse_channel_name(), "sender-1").await.unwrap());
    assert_eq!(chat.submit_ids(&["3"]).await, [Denied]);
    fixture.wait_for_states(&[Failed, Failed]).await;
    assert_eq!(router.list_approvals().await.unwrap(), []);
    stop_listener(router.listener().clone()).await;
    assert_eq!(chat.count_calls("send"), 0);
    assert!(chat.list_phases().iter().all(|phase| *phase == Phase::WaitingForApproval));
}

#[tokio::test]
async fn allow_chats_admits_members_in_that_chat_only_and_not_their_decisions() {
    let fixture = TestContext::new();
    let policy = ChannelPolicy { allow_chats: ["chat-1".into()].into(), ..create_policy() };
    let policy = ChannelPolicy { allow_from: ["owner"].into_iter().collect(), ..policy };
    let (chat, router) = start_with_policy(&fixture, policy).await;
    spawn_agent(router.listener(), Arc::new(HostedAgent));
    let create_decision = |sender_id: &str| {
        Entry::Decision(Decision {
            sender_id: sender_id.into(),
            conversation_id: "chat-1".into(),
            ..Decision::default()
        })
    };
    let entries = [
        create_entry("sender-1", "1"),
        Entry::Message(Message { conversation_id: "chat-2".into(), ..create_message("2") }),
        create_decision("sender-1"),
        create_decision("owner"),
    ];
    assert_eq!(submit_entries(&chat, entries).await, [Accepted, Denied, Denied, Stale]);
    fixture.wait_for_states(&[Done]).await;
    let sink = chat.wait_for_sink().await;
    assert_eq!(["owner", "chat-1", "sender-1"].map(|id| sink.allows(id)), [true, true, false]);
}
