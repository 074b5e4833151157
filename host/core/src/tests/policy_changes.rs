//! A replaced channel's policy applies immediately, without waiting for any run.

use ItemState::*;

use super::{routing::*, *};

#[tokio::test]
async fn a_replacement_does_not_wait_for_a_send_and_the_old_channel_closes_after_it() {
    let fixture = TestContext::new();
    let [old, new] = [(); 2].map(|()| FakeChannel::new("chat"));
    let listener = start_router(&fixture, &[&old]).await.listener().clone();
    old.inject_faults("send", [Fault::Wait]);
    spawn_agent(&listener, Arc::new(ScriptedAgent));
    old.submit_ids(&["1", "2"]).await;
    old.wait_for_calls("send", 1).await;
    with_timeout(listener.replace_channel(new.clone(), create_policy())).await.unwrap();
    new.submit_ids(&["3"]).await;
    assert!(old.submit_batch(create_batch(&["4"])).await.is_err() && old.count_calls("close") == 0);
    old.release();
    fixture.wait_for_states(&[Done; 3]).await;
    old.wait_for_calls("close", 1).await;
    assert_eq!((old.sent.lock().join(","), new.sent.lock().join(",")), ("re 1".into(), "re 2,re 3".into()));
}

#[tokio::test]
async fn a_revoked_sender_loses_the_pending_approval_and_the_queued_input() {
    let fixture = TestContext::new();
    let [old, new] = [(); 2].map(|()| FakeChannel::with_capabilities("chat", &[Capability::Notices]));
    let builder = fixture.builder(&[]).channel(old.clone(), ChannelPolicy::allow_from(["*"]));
    let router = builder.start_routed(Routing::default()).await.unwrap();
    spawn_agent(router.listener(), Arc::new(HostedAgent));
    old.submit_ids(&["1", "2"]).await;
    old.wait_for_calls("notice", 1).await;
    let policy = ChannelPolicy { auto_reply: true, ..ChannelPolicy::allow_from(["sender-2"]) };
    router.listener().replace_channel(new.clone(), policy).await.unwrap();
    fixture.wait_for_states(&[Failed, Failed]).await;
    assert_eq!(router.list_approvals().await.unwrap(), []);
    stop_listener(router.listener().clone()).await;
    assert_eq!([&old, &new].map(|chat| chat.count_calls("send")), [0, 0]);
    assert_eq!([&old, &new].map(|chat| chat.list_phases()), [vec![Phase::WaitingForApproval], Vec::new()]);
}

#[tokio::test]
async fn enabling_auto_reply_releases_a_pending_reply() {
    let fixture = TestContext::new();
    let [old, new] = [(); 2].map(|()| FakeChannel::new("chat"));
    let builder = fixture.builder(&[]).channel(old.clone(), ChannelPolicy::allow_from(["*"]));
    let router = builder.start_routed(Routing::default()).await.unwrap();
    spawn_agent(router.listener(), Arc::new(HostedAgent));
    old.submit_ids(&["1"]).await;
    wait_for_approval(&router).await;
    router.listener().replace_channel(new.clone(), create_policy()).await.unwrap();
    fixture.wait_for_states(&[Done]).await;
    assert_eq!(*new.sent.lock(), ["re 1"]);
}
