use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::{Entry, Result, Verdict, inbox};

/// Above this many entries, the listener blocks until the inbox has capacity, which applies backpressure to its source.
const CAPACITY: usize = 1000;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The host admits a batch whole, so this also bounds how far one commit can exceed the inbox limit.
const MAX_BATCH_ENTRIES: usize = 100;
/// Keeps a batch far below the host's size limit for one call. A larger entry is committed alone.
const MAX_BATCH_BYTES: usize = 64 << 10;
/// The size limit of a batch that ends with `/stop`, which is also below the host's.
const MAX_STOP_BATCH_BYTES: usize = 1 << 20;
/// The maximum time that an entry waits for its batch to fill while frames continue to arrive.
const MAX_BATCH_DELAY: Duration = Duration::from_millis(50);

/// Buffers a socket's entries while the inbox is full, so that heartbeats and approval decisions are still processed.
/// Commits them in batches, because each commit costs one sync to disk.
///
/// Each entry has a `Receipt`: the data needed to acknowledge it to the source. It is returned with the entry's
/// verdict once the entry is committed.
#[derive(Debug)]
pub struct Backlog<Receipt> {
    entries: VecDeque<Entry>,
    /// The cursor and receipt of the entry at the same index.
    checkpoints: VecDeque<(Option<String>, Receipt)>,
    /// The time of the first push since the last commit attempt.
    batch_started_at: Option<Instant>,
}

impl<Receipt> Backlog<Receipt> {
    /// Enqueues `entry` with the `cursor` that follows it. Call [`store`](Self::store) next, or as soon as the socket
    /// is idle or [`is_batch_due`](Self::is_batch_due) returns true.
    pub fn push(&mut self, entry: Entry, cursor: Option<String>, receipt: Receipt) {
        self.batch_started_at.get_or_insert_with(Instant::now);
        if is_decision(&entry) {
            // A decision needs no inbox capacity, and the inbox may stay full until its run resumes, so it goes first.
            // Its cursor is discarded, because committing it would skip the earlier entries.
            self.entries.push_front(entry);
            self.checkpoints.push_front((None, receipt));
        } else {
            self.entries.push_back(entry);
            self.checkpoints.push_back((cursor, receipt));
        }
    }

    /// Returns true if the listener must call [`store`](Self::store) even though its socket may have more frames.
    pub fn is_batch_due(&self) -> bool {
        self.entries.len() >= MAX_BATCH_ENTRIES
            || self.entries.front().is_some_and(is_decision)
            || self.batch_started_at.is_none_or(|started_at| started_at.elapsed() >= MAX_BATCH_DELAY)
    }

    /// Commits entries while the inbox has capacity, and returns their receipts.
    pub fn store(&mut self) -> Result<Vec<(Receipt, Verdict)>> {
        self.commit_entries(CAPACITY)
    }

    /// Commits every entry, blocking while the inbox is full. Call it before `listen` returns.
    pub fn flush(&mut self) -> Result<Vec<(Receipt, Verdict)>> {
        self.commit_entries(0)
    }

    /// Returns true if every entry is committed.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the timeout for the next socket read: zero while a batch is filling, so that only frames that have
    /// already arrived join it; at most the retry interval while the inbox is full; otherwise `timeout`.
    pub fn limit_timeout(&self, timeout: Duration) -> Duration {
        if self.batch_started_at.is_some() {
            Duration::ZERO
        } else if self.is_empty() {
            timeout
        } else {
            timeout.min(RETRY_INTERVAL)
        }
    }

    /// Commits batches until the inbox is full. Blocks for capacity while more than `max_remaining` entries remain.
    fn commit_entries(&mut self, max_remaining: usize) -> Result<Vec<(Receipt, Verdict)>> {
        self.batch_started_at = None;
        let mut receipts = Vec::new();
        while !self.is_empty() {
            let must_block = self.entries.len() > max_remaining;
            let (entries, cursor) = self.peek_batch();
            let entry_count = entries.len();
            let verdicts = if must_block {
                Some(inbox::receive(entries, cursor)?)
            } else {
                inbox::receive_within(entries, cursor, Duration::ZERO)?
            };
            let Some(verdicts) = verdicts else { break };
            self.entries.drain(..entry_count);
            receipts.extend(self.checkpoints.drain(..entry_count).map(|(_, receipt)| receipt).zip(verdicts));
        }
        Ok(receipts)
    }

    /// Returns the entries of the next commit, and the last cursor among them.
    fn peek_batch(&mut self) -> (&[Entry], Option<&str>) {
        let entries = self.entries.make_contiguous();
        // The host admits the entries before `/stop` even into a full inbox, so the batch extends to that command.
        let (max_entries, max_bytes) = match entries.iter().position(is_stop_command) {
            Some(index) => (index + 1, MAX_STOP_BATCH_BYTES),
            None => (MAX_BATCH_ENTRIES, MAX_BATCH_BYTES),
        };
        let mut entry_count = 0;
        let mut byte_count = 0;
        for entry in entries.iter().take(max_entries) {
            byte_count += estimate_size(entry);
            // A full inbox rejects a whole batch, so decisions never share one with other entries.
            if entry_count > 0 && (byte_count > max_bytes || is_decision(entry) != is_decision(&entries[0])) {
                break;
            }
            entry_count += 1;
        }
        let cursor = self.checkpoints.range(..entry_count).rev().find_map(|(cursor, _)| cursor.as_deref());
        (&entries[..entry_count], cursor)
    }
}

impl<Receipt> Default for Backlog<Receipt> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), checkpoints: VecDeque::new(), batch_started_at: None }
    }
}

fn is_decision(entry: &Entry) -> bool {
    matches!(entry, Entry::Decision(_))
}

fn is_stop_command(entry: &Entry) -> bool {
    matches!(entry, Entry::Message(message) if message.command.as_ref().is_some_and(|command| command.name == "stop"))
}

/// Returns the size in bytes of the fields of `entry` that can be large.
fn estimate_size(entry: &Entry) -> usize {
    match entry {
        Entry::Message(message) => {
            let attachments = message.attachments.iter();
            let attachment_bytes: usize =
                attachments.map(|file| file.reference.len() + file.filename.len() + file.metadata.len()).sum();
            message.text.len() + message.metadata.len() + attachment_bytes
        }
        Entry::Decision(decision) => decision.metadata.len(),
        Entry::Reject(reject) => reject.reason.len() + reject.raw.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Command, Decision, Message};

    /// Builds a backlog of messages with these text lengths. Each message's cursor is its index.
    fn build_backlog(text_lengths: &[usize]) -> Backlog<()> {
        let mut backlog = Backlog::default();
        for (index, &length) in text_lengths.iter().enumerate() {
            let message = Message { text: "a".repeat(length), ..Message::default() };
            backlog.push(Entry::Message(message), Some(index.to_string()), ());
        }
        backlog
    }

    #[track_caller]
    fn assert_next_batch(mut backlog: Backlog<()>, expected_count: usize, expected_cursor: Option<&str>) {
        let (entries, cursor) = backlog.peek_batch();
        assert_eq!((entries.len(), cursor), (expected_count, expected_cursor));
    }

    #[test]
    fn batch_is_limited_by_entry_count() {
        let backlog = build_backlog(&[1; 1000]);
        assert!(backlog.is_batch_due());
        assert_next_batch(backlog, 100, Some("99"));
    }

    #[test]
    fn batch_is_limited_by_size_but_never_empty() {
        assert_next_batch(build_backlog(&[MAX_BATCH_BYTES / 2; 3]), 2, Some("1"));
        assert_next_batch(build_backlog(&[MAX_BATCH_BYTES + 1, 1]), 1, Some("0"));
    }

    #[test]
    fn entry_without_cursor_keeps_previous_cursor() {
        let mut backlog = build_backlog(&[1, 1]);
        backlog.push(Entry::reject("", "invalid", "{"), None, ());
        assert_next_batch(backlog, 3, Some("1"));
    }

    #[test]
    fn decision_is_committed_first_alone_and_without_cursor() {
        let mut backlog = build_backlog(&[1, 1]);
        backlog.push(Entry::Decision(Decision::default()), Some("2".into()), ());
        assert!(backlog.is_batch_due());
        assert_next_batch(backlog, 1, None);
    }

    #[test]
    fn batch_extends_to_stop_command_and_ends_there() {
        let mut backlog = build_backlog(&[1; 150]);
        let stop = Message { command: Command::parse("/stop", '/'), ..Message::default() };
        backlog.push(Entry::Message(stop), Some("stop".into()), ());
        backlog.push(Entry::Message(Message::default()), Some("later".into()), ());
        assert_next_batch(backlog, 151, Some("stop"));
    }

    #[test]
    fn socket_read_does_not_block_while_batch_is_filling() {
        let timeout = Duration::from_secs(15);
        assert_eq!(build_backlog(&[]).limit_timeout(timeout), timeout);
        assert_eq!(build_backlog(&[1]).limit_timeout(timeout), Duration::ZERO);
    }
}
