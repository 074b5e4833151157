//! Kills the real binary at random points under load. `CHANBOX_TEST_KILLS` and `CHANBOX_TEST_SEED` vary the run.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::process::ExitStatusExt,
    time::{Duration, Instant},
};

use chanbox::{Entry, InboxFilter, ItemState, Outcome, SendFilter, Store};
use chanbox_tests::{
    fake::FakeResponse,
    host::Host,
    telegram::{FakeTelegram, build_update},
    wait::wait_until,
};
use fastrand::Rng;
use rustix::process::Signal;

use super::{ECHO_AGENT_CONFIG, create_telegram_host};

const BATCH_SIZE: usize = 12;

fn read_env_setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test]
async fn kills_lose_no_acknowledged_input_and_duplicate_no_send() {
    let kill_count = read_env_setting("CHANBOX_TEST_KILLS", 12);
    let seed = read_env_setting("CHANBOX_TEST_SEED", 1);
    let mut rng = Rng::with_seed(seed as u64);
    let telegram = FakeTelegram::start().await;
    // A small inbox, so that some kills occur while the connector is under backpressure.
    let host = create_telegram_host(&telegram, &format!("inbox_limit = {BATCH_SIZE}\n{ECHO_AGENT_CONFIG}"));
    let mut startup_time = Duration::ZERO;
    let mut hung_send_count = 0;

    for round in 0..kill_count {
        let last_id = (round + 1) * BATCH_SIZE;
        telegram.push_updates((last_id - BATCH_SIZE + 1..=last_id).map(|id| build_update(id as i64, &id.to_string())));
        let hangs_send = round % 4 == 0;
        telegram.queue_responses("sendMessage", hangs_send.then_some(FakeResponse::Hang));
        let sent_count = telegram.get_sent_texts().len();
        let start_time = Instant::now();
        let process = host.spawn(&["run"]);
        if hangs_send {
            telegram.wait_for_calls("sendMessage", sent_count + 1).await;
            startup_time = start_time.elapsed();
            hung_send_count += 1;
        } else {
            match rng.u8(..4) {
                0 => tokio::time::sleep(startup_time.mul_f64(rng.f64())).await,
                1 => telegram.wait_for_confirmation(last_id as i64).await,
                _ => {
                    telegram.wait_for_calls("sendMessage", sent_count + rng.usize(1..BATCH_SIZE)).await;
                }
            }
            tokio::time::sleep(Duration::from_millis(rng.u64(..12))).await;
        }
        let status = process.stop(Signal::KILL).await;
        assert_eq!(
            status.signal(),
            Some(Signal::KILL.as_raw()),
            "the process exited before the kill: {}",
            host.read_file("log")
        );
    }

    let message_count = kill_count * BATCH_SIZE + 1;
    telegram.push_updates([build_update(message_count as i64, &message_count.to_string())]);
    let process = host.spawn(&["run"]);
    wait_until("the last reply", async || telegram.get_sent_texts().contains(&message_count.to_string())).await;
    assert!(process.stop(Signal::TERM).await.success());
    assert_store_matches_platform(&host, &telegram, message_count, hung_send_count..=kill_count).await;
}

/// Compares the database with the requests that Telegram received. The text of each message and of its echo is its
/// number.
async fn assert_store_matches_platform(
    host: &Host,
    telegram: &FakeTelegram,
    message_count: usize,
    expected_range: std::ops::RangeInclusive<usize>,
) {
    let store = Store::attach(host.path("chanbox.db")).unwrap();
    let items = store.list_items(InboxFilter { limit: u32::MAX, ..InboxFilter::default() }).await.unwrap();
    let sends = store.list_sends(SendFilter { limit: u32::MAX, ..SendFilter::default() }).await.unwrap();
    let outcomes: BTreeMap<_, _> = sends.iter().map(|send| (send.text.clone(), send.outcome)).collect();
    let (replies, notices): (Vec<_>, Vec<_>) =
        telegram.get_sent_texts().into_iter().partition(|text| text.parse::<usize>().is_ok());
    let received = BTreeSet::from_iter(replies.clone());
    assert_eq!(received.len(), replies.len(), "a reply arrived twice");
    assert_eq!(outcomes.len(), sends.len(), "a reply was attempted twice");
    assert_eq!(items.len(), message_count);

    for (item, number) in items.iter().rev().zip(1..) {
        let Entry::Message(message) = &item.entry else { panic!("{item:?}") };
        assert_eq!(message.text, number.to_string());
        let observed = (item.state, outcomes.get(&message.text), received.contains(&message.text));
        // No input is lost silently: it is answered, or its reply may have arrived, or its chat gets a notice.
        let is_consistent = matches!(
            observed,
            (ItemState::Done | ItemState::Interrupted, Some(Outcome::Sent), true)
                | (ItemState::Interrupted, Some(Outcome::Unknown), _)
                | (ItemState::Failed, None, false)
        );
        assert!(is_consistent, "{observed:?} for {item:?}");
    }
    let failed_count = items.iter().filter(|item| item.state == ItemState::Failed).count();
    let interrupted_count = items.iter().filter(|item| item.state == ItemState::Interrupted).count();
    let unknown_count = sends.iter().filter(|send| send.outcome == Outcome::Unknown).count();
    // A run that was killed after a confirmed send also gets a notice. A kill can coalesce or lose a notice.
    let max_notice_count = failed_count + interrupted_count - unknown_count;
    assert!((failed_count.min(1)..=max_notice_count).contains(&notices.len()), "{failed_count} failed: {notices:?}");
    println!("{message_count} messages, {interrupted_count} interrupted, {unknown_count} sends unknown");
    assert!(
        expected_range.contains(&interrupted_count) && expected_range.contains(&unknown_count),
        "expected {expected_range:?}"
    );

    let database = rusqlite::Connection::open(host.path("chanbox.db")).unwrap();
    assert_eq!(database.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
}
