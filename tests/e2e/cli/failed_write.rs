//! Makes the running host's writes fail by lowering its file size limit.

use chanbox_tests::telegram::{FakeTelegram, build_update};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};

use super::{ECHO_AGENT_CONFIG, create_telegram_host, wait_for_done_items};

#[tokio::test]
async fn failed_write_is_logged_not_acknowledged_and_recovered() {
    let telegram = FakeTelegram::start().await;
    let host = create_telegram_host(&telegram, ECHO_AGENT_CONFIG);
    let process = host.spawn(&["run"]);
    telegram.push_updates([build_update(1, "before")]);
    telegram.wait_for_confirmation(1).await;
    wait_for_done_items(&host, 1).await;

    let original_limit = getrlimit(Resource::Fsize);
    let exhausted_limit =
        Rlimit { current: Some(host.path("chanbox.db-wal").metadata().unwrap().len()), ..original_limit };
    prlimit(Some(process.pid()), Resource::Fsize, exhausted_limit).unwrap();
    let poll_count = telegram.get_calls("getUpdates").len();
    telegram.push_updates([build_update(2, "meanwhile")]);
    telegram.wait_for_calls("getUpdates", poll_count + 2).await;
    host.wait_for_log("input was not stored").await;
    assert_eq!((telegram.offset(), telegram.get_sent_texts().len()), (2, 1));

    prlimit(Some(process.pid()), Resource::Fsize, original_limit).unwrap();
    telegram.wait_for_confirmation(2).await;
    wait_for_done_items(&host, 2).await;
    assert!(process.stop(Signal::TERM).await.success());
    assert_eq!(telegram.get_sent_texts(), ["before", "meanwhile"]);
}
