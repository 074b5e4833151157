//! The history requests of a catch-up. A conversation's history omits thread replies, so each thread with a recent reply
//! takes a request of its own.

use std::{collections::HashSet, time::Duration};

use chanbox_guest::{
    Result,
    catch_up::{CatchUp, report_missed_messages},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api,
    cursor::{Conversation, Cursor},
    event::parse_unix_seconds,
};

const PAGE_SIZE: &str = "200";
const MAX_PAGES_PER_CONVERSATION: usize = 5;
/// The number of the bot's threads to read in a conversation whose parents are older than the pages read.
const MAX_OLD_THREADS: usize = 20;
/// The socket is not read during a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// One request. `page_cursor` is empty for the first page.
enum Task {
    ListConversations { page_cursor: String },
    ReadConversation { conversation: Conversation, page_cursor: String, page_number: usize },
    ReadThread { conversation: Conversation, thread: String, page_cursor: String },
}

pub struct HistoryReader {
    catch_up: CatchUp<Task>,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    scheduled_conversations: HashSet<String>,
    /// The top-level messages read so far from the current conversation, newest first.
    messages: Vec<Value>,
    /// The messages that are ready to be committed, oldest first.
    output: Option<(Conversation, Vec<Value>)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    messages: Vec<Value>,
    channels: Vec<ConversationInfo>,
    response_metadata: PageMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageMetadata {
    /// Empty on the last page.
    next_cursor: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConversationInfo {
    id: String,
    is_im: bool,
    is_mpim: bool,
    is_private: bool,
}

impl HistoryReader {
    /// Creates a reader that has nothing to read on a first start.
    pub fn new(cursor: &Cursor, is_first_start: bool) -> Self {
        let mut progress = Progress::default();
        let mut tasks = progress.schedule_conversations(cursor.conversations.iter().rev().cloned());
        if !is_first_start {
            tasks.push(Task::ListConversations { page_cursor: String::new() });
        }
        Self { catch_up: CatchUp::new(cursor.watermark, tasks), progress }
    }

    pub fn is_finished(&self) -> bool {
        self.catch_up.is_finished()
    }

    pub fn limit_timeout(&self, timeout: Duration) -> Duration {
        self.catch_up.limit_timeout(timeout)
    }

    /// Makes the next request if one is due. Returns the missed messages of a conversation or a thread, oldest first.
    pub fn read_next(&mut self, cursor: &Cursor) -> Option<(Conversation, Vec<Value>)> {
        self.catch_up.run_next(|task, since| match task {
            Task::ListConversations { page_cursor } => self.progress.list_conversations(page_cursor),
            Task::ReadConversation { conversation, page_cursor, page_number } => {
                self.progress.read_conversation(conversation, page_cursor, *page_number, since, cursor)
            }
            Task::ReadThread { conversation, thread, page_cursor } => {
                self.progress.read_thread(conversation, thread, page_cursor, since)
            }
        });
        self.progress.output.take()
    }
}

impl Progress {
    fn schedule_conversations(&mut self, conversations: impl Iterator<Item = Conversation>) -> Vec<Task> {
        conversations
            .filter(|conversation| self.scheduled_conversations.insert(conversation.id.clone()))
            .map(|conversation| Task::ReadConversation { conversation, page_cursor: String::new(), page_number: 1 })
            .collect()
    }

    fn list_conversations(&mut self, page_cursor: &str) -> Result<Vec<Task>> {
        let fields = [("types", "public_channel,private_channel,mpim,im"), ("exclude_archived", "true")];
        let page = fetch_page("users.conversations", &fields, page_cursor)?;
        let mut tasks = self.schedule_conversations(page.channels.into_iter().map(ConversationInfo::into_conversation));
        let page_cursor = page.response_metadata.next_cursor;
        if !page_cursor.is_empty() {
            tasks.push(Task::ListConversations { page_cursor });
        }
        Ok(tasks)
    }

    /// The request has no lower time bound, because an older message can have a new reply.
    fn read_conversation(
        &mut self,
        conversation: &Conversation,
        page_cursor: &str,
        page_number: usize,
        since: u64,
        cursor: &Cursor,
    ) -> Result<Vec<Task>> {
        if page_number == 1 {
            self.messages.clear();
        }
        let page = fetch_page("conversations.history", &[("channel", &conversation.id)], page_cursor)?;
        self.messages.extend(page.messages);
        let page_cursor = page.response_metadata.next_cursor;
        let has_more = !page_cursor.is_empty();
        if has_more && self.messages.last().is_none_or(|oldest| is_recent(&oldest["ts"], since)) {
            if page_number < MAX_PAGES_PER_CONVERSATION {
                let conversation = conversation.clone();
                return Ok(vec![Task::ReadConversation { conversation, page_cursor, page_number: page_number + 1 }]);
            }
            let message_count = self.messages.len();
            report_missed_messages(&format!("only the last {message_count} messages of {} were read", conversation.id));
        }

        let messages = std::mem::take(&mut self.messages);
        let is_unread = |thread: &&str| has_more && messages.iter().all(|message| message["ts"] != *thread);
        let old_threads = cursor.iter_threads(&conversation.id).filter(is_unread).take(MAX_OLD_THREADS);
        let active_parents = messages.iter().rev().filter(|message| is_recent(&message["latest_reply"], since));
        let threads = active_parents.filter_map(|parent| parent["ts"].as_str()).chain(old_threads);
        let tasks = threads
            .map(|thread| Task::ReadThread {
                conversation: conversation.clone(),
                thread: thread.to_owned(),
                page_cursor: String::new(),
            })
            .collect();
        let missed_messages = messages.into_iter().rev().filter(|message| is_recent(&message["ts"], since));
        self.output = Some((conversation.clone(), missed_messages.collect()));
        Ok(tasks)
    }

    fn read_thread(
        &mut self,
        conversation: &Conversation,
        thread: &str,
        page_cursor: &str,
        since: u64,
    ) -> Result<Vec<Task>> {
        let fields = [("channel", &*conversation.id), ("ts", thread), ("oldest", &since.to_string())];
        let mut page = fetch_page("conversations.replies", &fields, page_cursor)?;
        // Each page starts with the parent, regardless of `oldest`.
        page.messages.retain(|message| message["ts"] != thread && is_recent(&message["ts"], since));
        self.output = Some((conversation.clone(), page.messages));
        let page_cursor = page.response_metadata.next_cursor;
        if page_cursor.is_empty() {
            return Ok(Vec::new());
        }
        Ok(vec![Task::ReadThread { conversation: conversation.clone(), thread: thread.to_owned(), page_cursor }])
    }
}

impl ConversationInfo {
    fn into_conversation(self) -> Conversation {
        let kind = match self {
            Self { is_im: true, .. } => "im",
            Self { is_mpim: true, .. } => "mpim",
            Self { is_private: true, .. } => "group",
            _ => "channel",
        };
        Conversation { id: self.id, kind: kind.to_owned() }
    }
}

fn is_recent(ts: &Value, since: u64) -> bool {
    ts.as_str().and_then(parse_unix_seconds).is_some_and(|seconds| seconds >= since)
}

/// Returns an empty page if the app may not read it.
fn fetch_page(method: &str, fields: &[(&str, &str)], page_cursor: &str) -> Result<Page> {
    let mut fields = [fields, &[("limit", PAGE_SIZE)]].concat();
    if !page_cursor.is_empty() {
        fields.push(("cursor", page_cursor));
    }
    let request = api::build_request(method).form(&fields).timeout(REQUEST_TIMEOUT);
    Ok(api::read_if_accessible(request)?.unwrap_or_default())
}
