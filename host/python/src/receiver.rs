//! A listening channel whose batches a Python task receives one at a time.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use chanbox::{
    AllowFrom, Batch, CancellationToken, Channel, ChannelError, Entry, Escaped, ReceiveError, Sink, Verdict,
    find_validation_error,
};
use pyo3::prelude::*;
use pyo3_async_runtimes::tokio::{future_into_py, get_runtime};
use serde_json::json;
use tokio::sync::{Mutex, Notify, mpsc};

use crate::convert::{to_channel_error, to_json};

/// A batch as JSON, or the error that ended the source.
type BatchResult = Result<String, ChannelError>;

#[pyclass(frozen)]
pub struct BatchReceiver {
    batches: Arc<Mutex<mpsc::Receiver<BatchResult>>>,
    acknowledged: Arc<Notify>,
    stop: CancellationToken,
}

struct PythonSink {
    channel: Arc<dyn Channel>,
    allow_from: AllowFrom,
    batches: mpsc::Sender<BatchResult>,
    acknowledged: Arc<Notify>,
}

impl BatchReceiver {
    pub fn start(channel: Arc<dyn Channel>, allow_from: AllowFrom, cursor: Option<String>) -> Self {
        let (sender, batches) = mpsc::channel(1);
        let acknowledged = Arc::new(Notify::new());
        let stop = CancellationToken::new();
        let sink = PythonSink {
            channel: channel.clone(),
            allow_from,
            batches: sender.clone(),
            acknowledged: acknowledged.clone(),
        };
        get_runtime().spawn(stop.clone().run_until_cancelled_owned(async move {
            if let Err(error) = channel.listen(Arc::new(sink), cursor).await {
                let _ = sender.send(Err(error)).await;
            }
        }));
        Self { batches: Arc::new(Mutex::new(batches)), acknowledged, stop }
    }
}

#[pymethods]
impl BatchReceiver {
    /// Returns the next batch, or `None` once the source has ended.
    fn receive_batch<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let batches = self.batches.clone();
        future_into_py(py, async move { batches.lock().await.recv().await.transpose().map_err(to_channel_error) })
    }

    /// Lets the connector acknowledge the last batch to its source.
    fn acknowledge_batch(&self) {
        self.acknowledged.notify_one();
    }

    fn stop(&self) {
        self.stop.cancel();
    }
}

#[async_trait]
impl Sink for PythonSink {
    /// Ignores the timeout, because a batch that Python has started to store cannot be rolled back.
    async fn receive(&self, batch: Batch, _: Option<Duration>) -> Result<Vec<Verdict>, ReceiveError> {
        let channel = self.channel.name();
        let mut messages = Vec::new();
        let skip_entry = |reason: &str| {
            let reason = Escaped::truncated(reason, 300);
            tracing::warn!(target: "chanbox", %channel, %reason, "skipped an invalid event");
            Verdict::Quarantined
        };
        let classify_entry = |entry| match entry {
            Entry::Message(message) if self.allows(&message.sender_id) => match find_validation_error(&message) {
                Some(reason) => skip_entry(&reason),
                None => {
                    messages.push(message);
                    Verdict::Accepted
                }
            },
            Entry::Message(message) => {
                let sender = Escaped::truncated(&message.sender_id, 100);
                tracing::info!(target: "chanbox", %channel, %sender, "ignored a sender who is not in allow_from");
                Verdict::Denied
            }
            Entry::Decision(_) => Verdict::Stale,
            Entry::Reject(reject) => skip_entry(&reject.reason),
        };
        let verdicts = batch.entries.into_iter().map(classify_entry).collect();
        if !messages.is_empty() || batch.cursor.is_some() {
            let batch_json = to_json(json!({"messages": messages, "cursor": batch.cursor}));
            self.batches
                .send(Ok(batch_json))
                .await
                .map_err(|_| ReceiveError::Failed("the Python receiver is closed".into()))?;
            self.acknowledged.notified().await;
        }
        Ok(verdicts)
    }

    fn allows(&self, sender_id: &str) -> bool {
        self.allow_from.allows(sender_id)
    }
}
