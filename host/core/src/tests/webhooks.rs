//! Webhook requests are stored before they are acknowledged, whatever the channel's state.

use std::assert_matches;

use ItemState::*;
use Verdict::{Accepted, Duplicate};

use super::*;

fn create_webhook_channel() -> Arc<FakeChannel> {
    FakeChannel::configure("hook", |fake| fake.descriptor.receives_webhooks = true)
}

async fn post_webhook(listener: &Listener, body: &'static str) -> Result<Vec<Verdict>, WebhookError> {
    listener.webhook("hook", WebhookRequest { headers: vec![], body: body.into() }).await
}

#[tokio::test]
async fn webhooks_overflow_the_inbox_up_to_a_bound() {
    let fixture = TestContext::new();
    let hook = create_webhook_channel();
    let chat = FakeChannel::new("chat");
    let listener = fixture.builder(&[&hook, &chat]).inbox_limit(1).overflow_limit(2).start().await.unwrap();
    hook.inject_faults("webhook", [Fault::Fail(ChannelError::new(ErrorKind::Unverified, "")), Fault::Panic]);
    assert_matches!(post_webhook(&listener, "1").await, Err(WebhookError::Unverified(_)));
    assert_matches!(post_webhook(&listener, "1").await, Err(WebhookError::Connector(_)));
    assert_eq!(listener.webhook("chat", WebhookRequest::default()).await, Err(WebhookError::NoSuchChannel));
    for (id, verdict) in [("1", Accepted), ("1", Duplicate), ("2", Accepted), ("3", Accepted)] {
        assert_eq!(post_webhook(&listener, id).await, Ok(vec![verdict]));
    }
    assert_eq!(post_webhook(&listener, "4").await, Err(WebhookError::Full));
    assert_eq!((fixture.list_items().await.len(), hook.count_calls("listen")), (3, 0));
}

#[tokio::test]
async fn verified_requests_to_a_retrying_or_parked_channel_survive_a_crash_in_order() {
    let retrying = ChannelError::failed("down").with_retry_after(TEST_TIMEOUT * 100);
    for error in [retrying, ChannelError::new(ErrorKind::Fatal, "revoked")] {
        let fixture = TestContext::new();
        let hook = FakeChannel::configure("hook", |fake| {
            fake.descriptor.receives_webhooks = true;
            fake.valid_webhook_prefix = Some("signed");
        });
        hook.inject_faults("open", [Fault::Fail(error)]);
        let listener = fixture.builder(&[&hook]).keep_running(true).start().await.unwrap();
        assert_matches!(post_webhook(&listener, "forged").await, Err(WebhookError::Unverified(_)));
        for body in ["signed 1", "signed 2", "signed 1"] {
            assert_eq!(post_webhook(&listener, body).await, Ok(vec![]));
        }

        let fixture = fixture.simulate_crash().await;
        let listener = fixture.start(&[&hook]).await;
        post_webhook(&listener, "signed 3").await.unwrap();
        spawn_agent(&listener, Arc::new(ScriptedAgent));
        fixture.wait_for_states(&[Done; 3]).await;
        assert_eq!(*hook.sent.lock(), ["re signed 1", "re signed 2", "re signed 3"]);
    }
}

#[tokio::test]
async fn a_request_during_shutdown_is_admitted_by_the_next_host() {
    let fixture = TestContext::new();
    let hook = create_webhook_channel();
    let listener = fixture.start(&[&hook]).await;
    post_webhook(&listener, "1").await.unwrap();
    let run = start_next_run(&listener).await;
    listener.stop();
    assert_eq!(post_webhook(&listener, "2").await, Ok(vec![]));
    run.finish(Ok(())).await;
    stop_listener(listener).await;
    let _listener = fixture.start(&[&hook]).await;
    fixture.wait_for_states(&[Done, Queued]).await;
}

#[tokio::test]
async fn replacing_a_channel_keeps_its_backlog_and_quarantines_what_cannot_be_parsed() {
    let fixture = TestContext::new();
    let [old, new] = [(); 2].map(|()| create_webhook_channel());
    old.inject_faults("open", [Fault::Fail(ChannelError::new(ErrorKind::Fatal, "revoked"))]);
    new.inject_faults("webhook", [Fault::Panic]);
    let listener = fixture.builder(&[&old]).keep_running(true).start().await.unwrap();
    for body in ["1", "2"] {
        post_webhook(&listener, body).await.unwrap();
    }
    listener.replace_channel(new.clone(), ChannelPolicy::allow_from(["*"])).await.unwrap();
    post_webhook(&listener, "3").await.unwrap();
    fixture.wait_for_states(&[Quarantined, Queued, Queued]).await;
    assert_eq!((old.count_calls("webhook"), new.count_calls("webhook")), (0, 3));
}
