//! The effect of a misbehaving connector on other channels.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chanbox::{CancellationToken, Channel, ErrorKind, Outbound};
use tokio::time::sleep;

use crate::{
    Bench, load_guest, load_telegram_connector,
    measure::{read_status_kib, report_metric, report_percentiles},
};

pub async fn run(bench: Bench) {
    measure_cancellation(&bench, "spins", "cancel a looping guest", 500, 1..12).await;
    measure_cancellation(&bench, "sleeps", "cancel a blocked guest", 500, 1..4).await;
    measure_cancellation(&bench, "fills_memory", "cancel a guest that is filling 120 MiB", 100, 1..150).await;
    measure_send_under_load(&bench).await;
    report_metric("peak resident memory through all of that", read_status_kib("VmHWM") / 1024.0, "MiB");
}

/// Measures the time from a cancellation, triggered on a thread outside the runtime, until the send returns.
async fn measure_cancellation(
    bench: &Bench,
    name: &str,
    label: &str,
    sample_count: usize,
    delay_range_ms: std::ops::Range<u64>,
) {
    let channel = bench.create_channel(name, &load_guest(name)).await;
    let mut latencies = Vec::new();
    while latencies.len() < sample_count {
        let cancel = CancellationToken::new();
        let trigger = cancel.clone();
        let delay = Duration::from_micros(fastrand::u64(delay_range_ms.start * 1000..delay_range_ms.end * 1000));
        let canceller = std::thread::spawn(move || {
            std::thread::sleep(delay);
            let cancel_time = Instant::now();
            trigger.cancel();
            cancel_time
        });
        let error = channel.send(&Outbound::text("room", "hello"), &cancel).await.unwrap_err();
        let return_time = Instant::now();
        let cancel_time = canceller.join().unwrap();
        if error.kind == ErrorKind::Cancelled {
            latencies.push(return_time - cancel_time);
        }
    }
    report_percentiles(label, latencies);
}

async fn measure_send_under_load(bench: &Bench) {
    let spinning_connector = load_guest("spins");
    let stop = CancellationToken::new();
    let healthy = bench.create_channel("healthy", &load_telegram_connector()).await;
    for index in 0..8 {
        let spinner = Arc::new(bench.create_channel(&format!("spinner-{index}"), &spinning_connector).await);
        let stop = stop.clone();
        tokio::spawn(async move {
            while !stop.is_cancelled() {
                spinner.send(&Outbound::text("room", "hello"), &stop).await.unwrap_err();
            }
        });
    }
    let mut latencies = Vec::new();
    for _ in 0..1000 {
        sleep(Duration::from_millis(10)).await;
        let start_time = Instant::now();
        healthy.send(&Outbound::text("1", "hello"), &CancellationToken::new()).await.unwrap();
        latencies.push(start_time.elapsed());
    }
    stop.cancel();
    report_percentiles("a Telegram send beside eight spinning channels", latencies);
}
