//! A thousand Telegram channels under one listener, each in a long poll.

use std::{sync::Arc, time::Duration};

use chanbox::{ChannelPolicy, Dispatcher, Listener, Store};
use tokio::time::sleep;

use crate::{
    Bench, load_telegram_connector,
    measure::{count_epoch_wakeups, get_cpu_time, read_pss_kib, read_status_kib, report_metric},
};

const CHANNEL_COUNT: usize = 1000;

/// Long enough for every channel to renew its poll once.
const MEASUREMENT_DURATION: Duration = Duration::from_secs(25);
const IDLE_DURATION: Duration = Duration::from_secs(5);

pub async fn run(bench: Bench) {
    let directory = tempfile::tempdir().unwrap();
    let connector = load_telegram_connector();
    let store = Store::open(directory.path().join("bench.db")).unwrap();
    let listener = Listener::builder(store, Dispatcher::new(None)).keep_running(true).start().await.unwrap();
    let mut baseline_kib = (0.0, 0.0);
    for index in 0..=CHANNEL_COUNT {
        let channel = bench.create_channel(&format!("channel-{index}"), &connector).await;
        listener.add_channel(Arc::new(channel), ChannelPolicy::allow_from(["*"])).unwrap();
        // The first channel allocates the shared resources, so the baseline is taken after it.
        if index == 0 {
            sleep(Duration::from_millis(500)).await;
            baseline_kib = (read_pss_kib(), read_status_kib("VmRSS"));
        }
    }
    sleep(Duration::from_secs(3)).await;
    assert!(listener.list_channels().iter().all(|channel| channel.health.memory_used > 0 && channel.restarts == 0));

    let start_time = get_cpu_time();
    let wakeups = count_epoch_wakeups();
    sleep(IDLE_DURATION).await;
    report_metric("epoch ticks in 5 s with no poll ending", count_epoch_wakeups() - wakeups, "");
    sleep(MEASUREMENT_DURATION - IDLE_DURATION).await;
    let cpu_fraction = (get_cpu_time() - start_time).as_secs_f64() / MEASUREMENT_DURATION.as_secs_f64();
    report_metric("1,000 idle channels, in all", cpu_fraction * 100.0, "% of a core");
    report_metric("1,000 idle channels, each (PSS)", (read_pss_kib() - baseline_kib.0) / CHANNEL_COUNT as f64, "KiB");
    report_metric(
        "1,000 idle channels, each (RSS)",
        (read_status_kib("VmRSS") - baseline_kib.1) / CHANNEL_COUNT as f64,
        "KiB",
    );
    listener.cancel();
}
