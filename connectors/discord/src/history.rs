//! The history requests of a catch-up, which follows a session that could not be resumed.

use std::{collections::HashSet, time::Duration};

use chanbox_guest::{
    Result,
    catch_up::{CatchUp, report_missed_messages},
    http,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api,
    cursor::{Conversation, Cursor},
    event::get_unix_seconds,
};

const PAGE_SIZE: usize = 100;
const MAX_PAGES_PER_CHANNEL: usize = 10;
/// `GUILD_FORUM` and `GUILD_MEDIA`, which contain only threads.
const THREAD_ONLY_CHANNEL_TYPES: [u8; 2] = [15, 16];

/// One request.
enum Task {
    /// Returns the first 200 servers.
    ListGuilds,
    ListChannels {
        guild_id: String,
    },
    ListThreads {
        guild_id: String,
    },
    /// Reads backwards from the message `before`, or from the newest.
    ReadChannel {
        conversation: Conversation,
        before: Option<String>,
    },
}

pub struct HistoryReader {
    catch_up: CatchUp<Task>,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    scheduled_channels: HashSet<String>,
    /// The messages read so far from the current channel, newest first.
    messages: Vec<Value>,
    /// The messages that are ready to be committed, oldest first.
    output: Option<(Conversation, Vec<Value>)>,
}

#[derive(Deserialize)]
struct Guild {
    id: String,
}

#[derive(Deserialize)]
struct Channel {
    id: String,
    #[serde(rename = "type")]
    kind: u8,
    last_message_id: Option<String>,
}

#[derive(Default, Deserialize)]
struct ThreadList {
    threads: Vec<Channel>,
}

impl HistoryReader {
    pub fn new(cursor: &Cursor) -> Self {
        let mut progress = Progress::default();
        let tasks = progress.schedule_conversations(cursor.conversations.iter().rev().cloned());
        Self { catch_up: CatchUp::new(cursor.watermark, tasks.into_iter().chain([Task::ListGuilds])), progress }
    }

    pub fn is_finished(&self) -> bool {
        self.catch_up.is_finished()
    }

    pub fn limit_timeout(&self, timeout: Duration) -> Duration {
        self.catch_up.limit_timeout(timeout)
    }

    /// Makes the next request if one is due. Returns the missed messages of a channel, oldest first.
    pub fn read_next(&mut self) -> Option<(Conversation, Vec<Value>)> {
        self.catch_up.run_next(|task, since| match task {
            Task::ListGuilds => {
                let guilds: Vec<Guild> = api::read_if_accessible("/users/@me/guilds")?;
                let build_tasks =
                    |Guild { id }| [Task::ListChannels { guild_id: id.clone() }, Task::ListThreads { guild_id: id }];
                Ok(guilds.into_iter().flat_map(build_tasks).collect())
            }
            Task::ListChannels { guild_id } => {
                let channels = api::read_if_accessible(&format!("/guilds/{}/channels", http::segment(guild_id)))?;
                Ok(self.progress.schedule_active_channels(guild_id, channels, since))
            }
            Task::ListThreads { guild_id } => {
                let ThreadList { threads } =
                    api::read_if_accessible(&format!("/guilds/{}/threads/active", http::segment(guild_id)))?;
                Ok(self.progress.schedule_active_channels(guild_id, threads, since))
            }
            Task::ReadChannel { conversation, before } => {
                self.progress.read_channel(conversation, before.as_deref(), since)
            }
        });
        self.progress.output.take()
    }
}

impl Progress {
    fn schedule_conversations(&mut self, conversations: impl Iterator<Item = Conversation>) -> Vec<Task> {
        conversations
            .filter(|conversation| self.scheduled_channels.insert(conversation.id.clone()))
            .map(|conversation| Task::ReadChannel { conversation, before: None })
            .collect()
    }

    fn schedule_active_channels(&mut self, guild_id: &str, channels: Vec<Channel>, since: u64) -> Vec<Task> {
        let active_channels = channels.into_iter().filter(|channel| {
            !THREAD_ONLY_CHANNEL_TYPES.contains(&channel.kind) && is_recent(channel.last_message_id.as_deref(), since)
        });
        self.schedule_conversations(
            active_channels.map(|channel| Conversation { id: channel.id, guild_id: Some(guild_id.to_owned()) }),
        )
    }

    fn read_channel(&mut self, conversation: &Conversation, before: Option<&str>, since: u64) -> Result<Vec<Task>> {
        let mut path = format!("/channels/{}/messages?limit={PAGE_SIZE}", http::segment(&conversation.id));
        match before {
            Some(before) => path.push_str(&format!("&before={}", http::segment(before))),
            None => self.messages.clear(),
        }
        let mut page: Vec<Value> = api::read_if_accessible(&path)?;
        page.retain(|message| is_recent(message["id"].as_str(), since));
        let next_before = page.get(PAGE_SIZE - 1).and_then(|oldest| oldest["id"].as_str()).map(str::to_owned);
        self.messages.extend(page);
        if next_before.is_some() {
            let message_count = self.messages.len();
            if message_count < MAX_PAGES_PER_CHANNEL * PAGE_SIZE {
                return Ok(vec![Task::ReadChannel { conversation: conversation.clone(), before: next_before }]);
            }
            report_missed_messages(&format!("only the last {message_count} messages of {} were read", conversation.id));
        }
        self.output = Some((conversation.clone(), self.messages.drain(..).rev().collect()));
        Ok(Vec::new())
    }
}

fn is_recent(message_id: Option<&str>, since: u64) -> bool {
    message_id.and_then(get_unix_seconds).is_some_and(|seconds| seconds >= since)
}
