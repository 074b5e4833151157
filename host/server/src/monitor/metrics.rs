//! The Prometheus metrics. `docs/monitoring.md` is the reference.

use std::{fmt, sync::Arc, time::UNIX_EPOCH};

use chanbox_core::{ChannelMetrics, ChannelStatus, HostStatus, Outcome, Verdict};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, prometheus_text},
    metrics::{TypedMetric, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

const VERDICT_LABELS: [(Verdict, &str); 5] = [
    (Verdict::Accepted, "accepted"),
    (Verdict::Duplicate, "duplicate"),
    (Verdict::Denied, "denied"),
    (Verdict::Quarantined, "quarantined"),
    (Verdict::Stale, "stale"),
];

const OUTCOME_LABELS: [(Outcome, &str); 4] = [
    (Outcome::Sent, "sent"),
    (Outcome::Refused, "refused"),
    (Outcome::NotSent, "not_sent"),
    (Outcome::Unknown, "unknown"),
];

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// The values of one scrape. The listener and the store own the counters, so a removed channel leaves no stale series.
#[derive(Debug)]
pub struct MetricsSnapshot {
    pub status: HostStatus,
    pub channels: Vec<(ChannelStatus, Arc<ChannelMetrics>)>,
}

impl MetricsSnapshot {
    /// Encodes the snapshot in the Prometheus text format.
    pub fn into_text(self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("chanbox");
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }

    fn encode_host_metrics(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let counts = &self.status.counts;
        let item_counts = [
            ("queued", counts.queued),
            ("running", counts.running),
            ("unanswered", counts.unanswered),
            ("failed", counts.failed),
            ("interrupted", counts.interrupted),
            ("quarantined", counts.quarantined),
        ];
        let samples = item_counts.map(|(state, count)| (vec![("state", state)], ConstGauge::new(count)));
        encode_family(encoder, "inbox_items", "Unfinished inbox items.", samples)?;

        let problems = &self.status.conditions.problems;
        let samples = ["model", "database", "admission", "webhooks"]
            .map(|name| (vec![("component", name)], ConstGauge::new(u32::from(problems.contains_key(name)))));
        encode_family(encoder, "component_failing", "1 if the component is failing, otherwise 0.", samples)?;

        let samples = [(Labels::new(), ConstGauge::new(self.status.unknown_sends))];
        encode_family(encoder, "unknown_sends", "Recorded sends with an unknown outcome.", samples)
    }

    fn encode_token_metrics(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let usage = &self.status.usage;
        // Separate families instead of a label: cached tokens are a subset of input tokens, so a sum would be wrong.
        for (name, help, token_count) in [
            ("model_input_tokens", "Prompt tokens, including cached ones.", usage.input_tokens),
            ("model_cached_input_tokens", "Prompt tokens read from the provider's cache.", usage.cached_input_tokens),
            ("model_output_tokens", "Generated tokens, including reasoning.", usage.output_tokens),
        ] {
            encode_family(encoder, name, help, [(Labels::new(), ConstCounter::new(token_count))])?;
        }
        Ok(())
    }

    fn encode_channel_metrics(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let samples = self.sample_counts("verdict", &VERDICT_LABELS, ChannelMetrics::entry_count);
        encode_family(encoder, "entries", "Inbound entries, by admission verdict.", samples)?;

        let samples = self.sample_counts("outcome", &OUTCOME_LABELS, ChannelMetrics::attempt_count);
        encode_family(encoder, "attempts", "Sends and actions, by outcome.", samples)?;

        let samples = self.sample_channels(|_, metrics| ConstCounter::new(metrics.total_attempt_time().as_secs_f64()));
        encode_family(encoder, "attempt_seconds", "Total duration of sends and actions.", samples)?;

        let samples = self.sample_channels(|_, metrics| metrics.attempt_duration.clone());
        encode_family(encoder, "attempt_duration_seconds", "Duration of each send and action.", samples)?;

        let samples = self.sample_channels(|_, metrics| metrics.queue_duration.clone());
        encode_family(encoder, "queue_duration_seconds", "Time from admission to the first claim.", samples)?;

        let samples = self.sample_channels(|_, metrics| metrics.run_duration.clone());
        encode_family(encoder, "run_duration_seconds", "Time from a claim to its end.", samples)?;

        let samples = self.sample_channels(|channel, _| ConstGauge::new(u32::from(channel.state.is_up())));
        encode_family(encoder, "channel_up", "1 if the channel is listening or ready, otherwise 0.", samples)?;

        let samples = self.sample_channels(|channel, _| ConstCounter::new(channel.restarts));
        encode_family(encoder, "channel_restarts", "Retries of open or listen.", samples)?;

        let samples = self.sample_channels(|channel, _| ConstGauge::new(channel.health.conditions.len()));
        encode_family(encoder, "channel_conditions", "Persistent problems reported by the connector.", samples)?;

        let samples = self.sample_channels(|channel, _| {
            let since_epoch = channel.last_progress.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            ConstGauge::new(since_epoch.unwrap_or_default().as_secs())
        });
        let help = "Unix time at which the channel last received data from its source.";
        encode_family(encoder, "channel_progress_timestamp_seconds", help, samples)?;

        let samples = self.sample_channels(|channel, _| ConstCounter::new(channel.health.fuel_used));
        encode_family(encoder, "guest_fuel", "Fuel consumed by the connector.", samples)?;

        let samples = self.sample_channels(|channel, _| ConstGauge::new(channel.health.memory_used));
        encode_family(encoder, "guest_memory_bytes", "Linear memory of the connector's instances.", samples)
    }

    /// Returns one sample per channel.
    fn sample_channels<M>(&self, get_metric: impl Fn(&ChannelStatus, &ChannelMetrics) -> M) -> Vec<(Labels<'_>, M)> {
        self.channels
            .iter()
            .map(|(channel, metrics)| (vec![("channel", channel.name.as_str())], get_metric(channel, metrics)))
            .collect()
    }

    /// Returns one sample per channel and key. Zero counts are included, so that `rate()` sees the first increment.
    fn sample_counts<K: Copy>(
        &self,
        label_name: &'static str,
        label_values: &[(K, &'static str)],
        get_count: impl Fn(&ChannelMetrics, K) -> u64,
    ) -> Vec<(Labels<'_>, ConstCounter)> {
        let mut samples = Vec::new();
        for (channel, metrics) in &self.channels {
            for (key, label_value) in label_values {
                let labels = vec![("channel", channel.name.as_str()), (label_name, *label_value)];
                samples.push((labels, ConstCounter::new(get_count(metrics, *key))));
            }
        }
        samples
    }
}

impl Collector for MetricsSnapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.encode_host_metrics(&mut encoder)?;
        self.encode_token_metrics(&mut encoder)?;
        self.encode_channel_metrics(&mut encoder)
    }
}

/// Encodes one metric family. The encoder appends `_total` to the `name` of a counter.
fn encode_family<'a, M: EncodeMetric + TypedMetric>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels<'a>, M)>,
) -> fmt::Result {
    let mut family_encoder = encoder.encode_descriptor(name, help, None, M::TYPE)?;
    for (labels, metric) in samples {
        metric.encode(family_encoder.encode_family(&labels)?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use chanbox_core::{ChannelState, Health, Store, TokenUsage};

    use super::*;

    #[tokio::test]
    async fn every_documented_metric_is_encoded_with_its_labels_and_type() {
        let directory = tempfile::tempdir().unwrap();
        let mut status = Store::open(directory.path().join("test.db")).unwrap().get_status().await.unwrap();
        status.counts.failed = 2;
        status.unknown_sends = 3;
        status.usage = TokenUsage { input_tokens: 30, output_tokens: 20, cached_input_tokens: 10 };
        let conditions = [("key".into(), "message".into())].into();
        let channel = ChannelStatus {
            name: "chat".parse().unwrap(),
            state: ChannelState::Listening,
            last_progress: Some(UNIX_EPOCH + Duration::from_secs(4)),
            last_error: None,
            last_error_at: None,
            restarts: 5,
            webhook_url: None,
            pairing_url: None,
            admitted_senders: 0,
            health: Health { fuel_used: 6, memory_used: 7, conditions, ..Health::default() },
        };
        status.conditions.problems.insert("model".into(), "message".into());
        let metrics = Arc::new(ChannelMetrics::default());
        metrics.run_duration.observe(1.5);

        let text = MetricsSnapshot { status, channels: vec![(channel, metrics)] }.into_text().unwrap();

        for expected in [
            r#"chanbox_inbox_items{state="failed"} 2"#,
            "chanbox_unknown_sends 3",
            "chanbox_model_input_tokens_total 30",
            "chanbox_model_output_tokens_total 20",
            "chanbox_model_cached_input_tokens_total 10",
            r#"chanbox_entries_total{channel="chat",verdict="denied"} 0"#,
            r#"chanbox_entries_total{channel="chat",verdict="stale"} 0"#,
            r#"chanbox_attempts_total{channel="chat",outcome="not_sent"} 0"#,
            r#"chanbox_attempt_seconds_total{channel="chat"} 0.0"#,
            r#"chanbox_component_failing{component="model"} 1"#,
            r#"chanbox_component_failing{component="database"} 0"#,
            r#"chanbox_channel_up{channel="chat"} 1"#,
            r#"chanbox_channel_restarts_total{channel="chat"} 5"#,
            r#"chanbox_channel_conditions{channel="chat"} 1"#,
            r#"chanbox_channel_progress_timestamp_seconds{channel="chat"} 4"#,
            r#"chanbox_guest_fuel_total{channel="chat"} 6"#,
            r#"chanbox_guest_memory_bytes{channel="chat"} 7"#,
        ] {
            let name = expected.split(['{', ' ']).next().unwrap();
            let metric_type = if name.ends_with("_total") { "counter" } else { "gauge" };
            assert!(text.lines().any(|line| line == expected), "{expected}\n{text}");
            assert!(text.contains(&format!("# TYPE {name} {metric_type}\n")), "{name}\n{text}");
        }
        assert!(text.contains("chanbox_run_duration_seconds_sum{channel=\"chat\"} 1.5\n"), "{text}");
    }
}
