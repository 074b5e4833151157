//! Sends through the dispatcher, each in a fresh instance under the default limits.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chanbox::{CallContext, Dispatcher, File, Outbound, sandbox::Connector};
use chanbox_tests::guests;

use crate::{Bench, load_telegram_connector, measure::report_metric};

const ROUND_COUNT: usize = 5;
const ROUND_DURATION: Duration = Duration::from_millis(400);

pub async fn run(bench: Bench) {
    // With no effect rule in its manifest, the host does not require a request to confirm the reported success.
    let offline =
        guests::patch_manifest(guests::read_wasm("sends_nothing"), r#"kind = "effect""#, r#"kind = "read"  "#);
    let dispatcher = Dispatcher::new(None);
    dispatcher.add(Arc::new(bench.create_channel("offline", &Connector::from_bytes(offline).unwrap()).await)).unwrap();
    dispatcher.add(Arc::new(bench.create_channel("telegram", &load_telegram_connector()).await)).unwrap();

    let short_message = Outbound::text("1", "hello");
    let large_message = build_long_message();
    let file = File {
        filename: "a.bin".into(),
        media_type: "application/octet-stream".into(),
        bytes: generate_random_bytes(20 << 20).into(),
    };
    let upload = Outbound { files: vec![file], ..short_message.clone() };
    report_metric(
        "send to a no-network guest",
        1e6 / measure_send_rate(&dispatcher, "offline", &short_message, 1).await,
        "µs",
    );
    report_metric(
        "Telegram sends, 1 at a time",
        measure_send_rate(&dispatcher, "telegram", &short_message, 1).await,
        "/s",
    );
    report_metric(
        "Telegram sends, 64 at a time",
        measure_send_rate(&dispatcher, "telegram", &short_message, 64).await,
        "/s",
    );
    report_metric(
        "Telegram send of 250 KiB of text",
        1e3 / measure_send_rate(&dispatcher, "telegram", &large_message, 1).await,
        "ms",
    );
    report_metric(
        "Telegram send of a 20 MiB file",
        1e3 / measure_send_rate(&dispatcher, "telegram", &upload, 1).await,
        "ms",
    );
}

/// Builds a message of about 250 KiB.
pub fn build_long_message() -> Outbound {
    Outbound::text("1", "A line of words, naïve 日本語 🙂.\n".repeat(6500))
}

fn generate_random_bytes(length: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect()
}

/// Returns sends per second, as the median of `ROUND_COUNT` rounds.
pub async fn measure_send_rate(
    dispatcher: &Dispatcher,
    channel: &'static str,
    message: &Outbound,
    concurrency: usize,
) -> f64 {
    let mut rates = Vec::new();
    for _ in 0..ROUND_COUNT {
        let start_time = Instant::now();
        let senders = (0..concurrency).map(|_| {
            let dispatcher = dispatcher.clone();
            let message = message.clone();
            let context = CallContext::default();
            async move {
                let mut sent_count = 0;
                while start_time.elapsed() < ROUND_DURATION {
                    dispatcher.send(channel, message.clone(), &context).await.unwrap();
                    sent_count += 1;
                }
                sent_count
            }
        });
        let sent_count: u32 = tokio::task::JoinSet::from_iter(senders).join_all().await.into_iter().sum();
        rates.push(f64::from(sent_count) / start_time.elapsed().as_secs_f64());
    }
    rates.sort_by(f64::total_cmp);
    rates[ROUND_COUNT / 2]
}
