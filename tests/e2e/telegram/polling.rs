//! Opening, the cursor, and the listener's handling of Telegram's errors.

use std::time::Duration;

use chanbox::{ChannelError, ErrorKind, ReceiveError, Secret};
use chanbox_tests::{
    fake::FakeResponse,
    sink::ListenTask,
    telegram::{BOT_ID, FakeTelegram, build_error, build_error_with, build_update},
};
use serde_json::json;

use super::{build_grant, create_channel, open_channel, open_channel_with};

async fn get_poll_error(response: FakeResponse) -> ChannelError {
    let (telegram, channel) = open_channel().await;
    telegram.queue_responses("getUpdates", [response]);
    ListenTask::start(channel, None).wait_for_result().await.unwrap_err()
}

#[tokio::test]
async fn account_id_is_bot_id() {
    let telegram = FakeTelegram::start().await;
    assert_eq!(create_channel(build_grant(&telegram)).await.open().await.unwrap(), BOT_ID.to_string());
}

#[tokio::test]
async fn wrong_token_is_fatal_with_advice() {
    let telegram = FakeTelegram::start().await;
    let mut grant = build_grant(&telegram);
    grant.secrets.insert("token".into(), Secret::new(format!("1:{}", "wrong".repeat(7))));
    let error = create_channel(grant).await.open().await.unwrap_err();
    assert!(error.kind == ErrorKind::Fatal && error.message.contains("@BotFather"), "{error:?}");
}

#[tokio::test]
async fn polling_starts_at_cursor_and_reads_backlog_in_order() {
    let (telegram, channel) = open_channel().await;
    telegram.push_updates((1..=250).map(|id| build_update(id, "x")));
    let listen_task = ListenTask::start(channel, Some("11"));
    telegram.wait_for_confirmation(250).await;
    assert!(listen_task.messages().iter().map(|message| message.id.parse::<i64>().unwrap()).eq(11..=250));
    assert!(telegram.get_calls("getUpdates").iter().all(|poll| poll.fields["allowed_updates"][0] == "message"));
}

#[tokio::test]
async fn cursor_follows_update_id_reset() {
    let (telegram, channel) = open_channel().await;
    telegram.push_updates([build_update(40, "after an idle week")]);
    let listen_task = ListenTask::start(channel, Some("900000"));
    telegram.wait_for_confirmation(40).await;
    assert_eq!((listen_task.messages().len(), listen_task.cursor()), (1, Some("41".into())));
}

#[tokio::test]
async fn unstored_update_is_not_confirmed() {
    let (telegram, channel) = open_channel().await;
    telegram.push_updates([build_update(1, "x")]);
    let fail_with_full_disk = |_: &_| Err(ReceiveError::Failed("the disk is full".into()));
    ListenTask::start_with_verdicts(channel.clone(), None, fail_with_full_disk).wait_for_result().await.unwrap_err();
    assert_eq!(telegram.offset(), 0);
    assert_eq!(ListenTask::start(channel, None).wait_for_entries(1).await.len(), 1);
}

#[tokio::test]
async fn only_invalid_token_or_active_webhook_is_fatal() {
    let webhook = "Conflict: can't use getUpdates method while webhook is active; use deleteWebhook first";
    for (response, kind) in [
        (build_error(401, "Unauthorized"), ErrorKind::Fatal),
        (build_error(409, webhook), ErrorKind::Fatal),
        (build_error(502, "Bad Gateway"), ErrorKind::Failed),
        (FakeResponse::new(404, "application/json", "<html>a proxy's page</html>"), ErrorKind::Failed),
        (FakeResponse::new(200, "application/json", "<html>a login page</html>"), ErrorKind::Failed),
        (FakeResponse::Reset, ErrorKind::Failed),
    ] {
        assert_eq!(get_poll_error(response.clone()).await.kind, kind, "{response:?}");
    }
}

#[tokio::test]
async fn rate_limited_poll_reports_retry_after() {
    let error = get_poll_error(build_error_with(429, "Too Many Requests", json!({ "retry_after": 7 }))).await;
    assert_eq!((error.kind, error.retry_after), (ErrorKind::Failed, Some(Duration::from_secs(7))));
}

#[tokio::test]
async fn hung_poll_times_out() {
    let (telegram, channel) = open_channel_with(|grant| grant.limits.request_timeout = Duration::from_secs(3)).await;
    telegram.queue_responses("getUpdates", [FakeResponse::Hang]);
    assert_eq!(ListenTask::start(channel, None).wait_for_result().await.unwrap_err().kind, ErrorKind::Failed);
}

#[tokio::test]
async fn poller_conflict_is_reported_until_poll_succeeds() {
    let (telegram, channel) = open_channel().await;
    telegram.queue_responses("getUpdates", [build_error(409, "Conflict: terminated by other getUpdates request")]);
    assert_eq!(ListenTask::start(channel.clone(), None).wait_for_result().await.unwrap_err().kind, ErrorKind::Failed);
    assert!(channel.health().conditions["conflict"].contains("stop the other program"));

    telegram.push_updates([build_update(1, "x")]);
    ListenTask::start(channel.clone(), None).wait_for_entries(1).await;
    assert!(channel.health().conditions.is_empty());
}
