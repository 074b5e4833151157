//! Messages that were sent during a downtime. Each test runs once for Slack and once for Discord.

use chanbox_tests::{
    fake::{FakeResponse, FakeServer},
    wait::wait_until,
};
use rustix::process::Signal;

use super::{
    ChannelFixture, SocketPlatform, get_texts, get_unix_seconds,
    shared::{init_host, spawn_host},
};
use crate::cli::wait_for_done_items;

macro_rules! catch_up_tests {
    ($platform:ty) => {
        catch_up_tests!($platform:
            missed_message_is_answered_once_and_older_history_never
            catch_up_reads_pages_in_order_and_finds_unknown_channels
            catch_up_retries_without_blocking_live_messages
            incomplete_catch_up_is_reported
        );
    };
    ($platform:ty: $($name:ident)+) => {
        $(#[tokio::test]
        async fn $name() {
            super::catch_up::$name::<$platform>().await;
        })+
    };
}

pub(super) async fn missed_message_is_answered_once_and_older_history_never<P: SocketPlatform>() {
    let fake = FakeServer::<P>::start().await;
    let old_message = P::build_message(true, get_unix_seconds() - 10, 1, "before the first start");
    fake.with_state(|state| state.extend_history(vec![old_message]));
    let host = init_host::<P>(fake.origin(), &[]).await;
    let process = spawn_host(&host, &fake).await;
    let live_message = P::build_message(true, get_unix_seconds(), 2, "live");
    P::push_message(&fake, live_message.clone());
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::KILL).await;
    assert!(fake.get_calls(P::HISTORY_CALL).is_empty());

    let missed_message = P::build_message(true, get_unix_seconds(), 3, "missed");
    fake.with_state(|state| {
        state.expire_events();
        state.extend_history(vec![live_message, missed_message.clone()]);
    });
    let _process = spawn_host(&host, &fake).await;
    wait_for_done_items(&host, 2).await;
    P::push_message(&fake, missed_message);
    P::push_message(&fake, P::build_message(true, get_unix_seconds(), 4, "later"));
    wait_for_done_items(&host, 3).await;
    assert_eq!(P::list_sent_texts(&fake), ["live", "missed", "later"]);
}

pub(super) async fn catch_up_reads_pages_in_order_and_finds_unknown_channels<P: SocketPlatform>() {
    let fixture = ChannelFixture::<P>::open().await;
    let since = get_unix_seconds() - 3600;
    let mut history = vec![P::build_message(false, since - 1, 0, "@bot too old")];
    history.extend((1..=450).map(|number| {
        let text = if number % 150 == 1 { format!("@bot {number}") } else { "chatter".into() };
        P::build_message(false, since + u64::from(number), number, &text)
    }));
    history.push(P::build_message(true, since, 500, "direct"));
    fixture.with_state(|state| state.extend_history(history));
    let mut listen_task = fixture.listen(Some(&P::build_downtime_cursor(since)));
    listen_task.wait_for_entries(4).await;
    assert_eq!(get_texts(&listen_task.messages()), ["direct", "1", "151", "301"]);
}

pub(super) async fn catch_up_retries_without_blocking_live_messages<P: SocketPlatform>() {
    let fixture = ChannelFixture::<P>::open().await;
    let since = get_unix_seconds() - 3600;
    fixture.with_state(|state| state.extend_history(vec![P::build_message(true, since, 1, "missed")]));
    let responses = [FakeResponse::new(502, "text/html", "Bad Gateway"), P::build_rate_limit_error(600)];
    fixture.queue_responses(P::HISTORY_CALL, responses);
    let mut listen_task = fixture.listen(Some(&P::build_downtime_cursor(since)));
    fixture.wait_for_calls(P::HISTORY_CALL, 2).await;
    P::push_message(&fixture, P::build_message(true, get_unix_seconds(), 2, "live"));
    listen_task.wait_for_entries(1).await;
    assert_eq!((get_texts(&listen_task.messages()), fixture.get_calls(P::HISTORY_CALL).len()), (vec!["live"], 2));

    // The stored cursor still has the gap, so the next listener repeats the catch-up.
    let cursor = listen_task.cursor();
    drop(listen_task);
    let listen_task = fixture.listen(cursor.as_deref());
    let has_missed_message = async || get_texts(&listen_task.messages()).contains(&"missed");
    wait_until("the missed message", has_missed_message).await;
}

pub(super) async fn incomplete_catch_up_is_reported<P: SocketPlatform>() {
    let fake = FakeServer::<P>::start().await;
    let host = init_host::<P>(fake.origin(), &[]).await;
    let process = spawn_host(&host, &fake).await;
    P::push_message(&fake, P::build_message(true, get_unix_seconds(), 1, "live"));
    wait_for_done_items(&host, 1).await;
    process.stop(Signal::KILL).await;

    fake.with_state(P::expire_events);
    fake.queue_responses(P::HISTORY_CALL, vec![P::build_rate_limit_error(0); 6]);
    let _process = spawn_host(&host, &fake).await;
    let is_reported = async || host.run_json(&["status"]).await.to_string().contains("may be unanswered");
    wait_until("the condition in the status", is_reported).await;
}
