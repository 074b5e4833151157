//! An in-memory inbox that allows every sender, and validates and deduplicates messages as the host does.

use std::time::Duration;

use async_trait::async_trait;
use chanbox_core::{Batch, Decision, Entry, Message, ReceiveError, Reject, Sink, Verdict, find_validation_error};
use serde::Serialize;
use tokio::sync::watch;

/// Far more than any scenario contains, so only a connector that fabricates entries reaches it.
pub const MAX_ENTRIES: usize = 10_000;

pub struct MemoryInbox {
    should_fail_writes: bool,
    pub contents: watch::Sender<InboxContents>,
}

#[derive(Clone, Default, Serialize)]
pub struct InboxContents {
    pub messages: Vec<Message>,
    pub decisions: Vec<Decision>,
    pub rejects: Vec<Reject>,
    pub cursor: Option<String>,
    /// The validation error of the first message that the host would quarantine.
    #[serde(skip)]
    pub validation_error: Option<String>,
    /// The number of entries submitted, including those that were not stored.
    #[serde(skip)]
    pub submitted_count: usize,
}

impl MemoryInbox {
    pub fn new(should_fail_writes: bool) -> Self {
        Self { should_fail_writes, contents: Default::default() }
    }

    pub fn store_batch(&self, batch: Batch) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        self.contents.send_modify(|contents| {
            verdicts = batch.entries.into_iter().map(|entry| contents.insert_entry(entry)).collect();
            contents.cursor = batch.cursor.or(contents.cursor.take());
        });
        verdicts
    }
}

impl InboxContents {
    fn insert_entry(&mut self, entry: Entry) -> Verdict {
        match entry {
            Entry::Message(message) => {
                if let Some(error) = find_validation_error(&message) {
                    self.validation_error.get_or_insert(error);
                    return Verdict::Quarantined;
                }
                if self.messages.iter().any(|stored| stored.id == message.id) {
                    return Verdict::Duplicate;
                }
                self.messages.push(message);
            }
            Entry::Decision(decision) => self.decisions.push(decision),
            Entry::Reject(reject) => {
                self.rejects.push(reject);
                return Verdict::Quarantined;
            }
        }
        Verdict::Accepted
    }
}

#[async_trait]
impl Sink for MemoryInbox {
    async fn receive(&self, batch: Batch, _: Option<Duration>) -> Result<Vec<Verdict>, ReceiveError> {
        self.contents.send_modify(|contents| contents.submitted_count += batch.entries.len());
        let is_over_limit = self.contents.borrow().submitted_count > MAX_ENTRIES;
        if (self.should_fail_writes && !batch.entries.is_empty()) || is_over_limit {
            return Err(ReceiveError::Failed("the inbox failed to store this batch".into()));
        }
        Ok(self.store_batch(batch))
    }

    fn allows(&self, _: &str) -> bool {
        true
    }
}
