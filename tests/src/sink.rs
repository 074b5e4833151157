//! Runs a channel's `listen` against a recording sink, to test a connector's inbound path without a store.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use chanbox_core::{Batch, Channel, ChannelError, Entry, Message, ReceiveError, Sink, Verdict};
use tokio::{sync::watch, task::JoinHandle};

use crate::wait::with_timeout;

/// A running `listen` call and the batches received from it. Dropping it aborts the call, and prints the entries if
/// the test is failing.
pub struct ListenTask {
    batches: watch::Receiver<Vec<Batch>>,
    task: JoinHandle<Result<(), ChannelError>>,
}

type VerdictFn = Box<dyn Fn(&Entry) -> Result<Verdict, ReceiveError> + Send + Sync>;

struct RecordingSink {
    batches: watch::Sender<Vec<Batch>>,
    get_verdict: VerdictFn,
}

#[async_trait]
impl Sink for RecordingSink {
    async fn receive(&self, batch: Batch, _: Option<Duration>) -> Result<Vec<Verdict>, ReceiveError> {
        let verdicts = batch.entries.iter().map(&self.get_verdict).collect::<Result<_, _>>()?;
        self.batches.send_modify(|batches| batches.push(batch));
        Ok(verdicts)
    }

    fn allows(&self, _: &str) -> bool {
        true
    }
}

impl ListenTask {
    /// Listens to an open channel, and accepts every entry.
    pub fn start(channel: Arc<dyn Channel>, cursor: Option<&str>) -> Self {
        Self::start_with_verdicts(channel, cursor, |_| Ok(Verdict::Accepted))
    }

    /// Like [`start`](Self::start), but calls `get_verdict` for each entry. An error rejects the whole batch.
    pub fn start_with_verdicts(
        channel: Arc<dyn Channel>,
        cursor: Option<&str>,
        get_verdict: impl Fn(&Entry) -> Result<Verdict, ReceiveError> + Send + Sync + 'static,
    ) -> Self {
        let (sender, batches) = watch::channel(Vec::new());
        let sink = Arc::new(RecordingSink { batches: sender, get_verdict: Box::new(get_verdict) });
        let cursor = cursor.map(str::to_owned);
        Self { batches, task: tokio::spawn(async move { channel.listen(sink, cursor).await }) }
    }

    /// The entries received so far.
    pub fn entries(&self) -> Vec<Entry> {
        self.batches.borrow().iter().flat_map(|batch| batch.entries.clone()).collect()
    }

    /// The entry count of each non-empty batch received so far.
    pub fn batch_sizes(&self) -> Vec<usize> {
        self.batches.borrow().iter().map(|batch| batch.entries.len()).filter(|&size| size > 0).collect()
    }

    /// The messages among [`entries`](Self::entries).
    pub fn messages(&self) -> Vec<Message> {
        let into_message = |entry| if let Entry::Message(message) = entry { Some(message) } else { None };
        self.entries().into_iter().filter_map(into_message).collect()
    }

    /// The latest cursor, which a store would have persisted.
    pub fn cursor(&self) -> Option<String> {
        self.batches.borrow().iter().rev().find_map(|batch| batch.cursor.clone())
    }

    /// Waits for at least `count` entries, and returns them all.
    pub async fn wait_for_entries(&mut self, count: usize) -> Vec<Entry> {
        let has_enough = |batches: &Vec<Batch>| batches.iter().map(|batch| batch.entries.len()).sum::<usize>() >= count;
        if with_timeout(&format!("{count} entries"), self.batches.wait_for(has_enough)).await.is_err() {
            panic!("`listen` returned before {count} entries: {:?}", self.wait_for_result().await);
        }
        self.entries()
    }

    /// Waits for `listen` to return.
    pub async fn wait_for_result(&mut self) -> Result<(), ChannelError> {
        with_timeout("`listen` to return", &mut self.task).await.unwrap()
    }
}

impl Drop for ListenTask {
    fn drop(&mut self) {
        self.task.abort();
        if std::thread::panicking() {
            eprintln!("last entries, newest first: {:#?}", Vec::from_iter(self.entries().iter().rev().take(8)));
        }
    }
}
