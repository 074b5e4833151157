//! Looks up what events omit: user profiles and the parent messages of threads.

use std::time::Duration;

use chanbox_guest::{MAX_QUOTE_BYTES, Quote, Result, cache::LookupCache};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{api, content, cursor::build_thread_key, event::SlackMessage};

/// Slack requires the acknowledgement within 3 s.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_CACHED_USERS: usize = 10_000;
const MAX_CACHED_PARENTS: usize = 1000;

pub struct Lookups {
    users: LookupCache<UserProfile>,
    parents: LookupCache<Option<Quote>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct UserProfile {
    pub name: String,
    pub real_name: String,
    pub is_bot: bool,
}

impl Lookups {
    pub fn new() -> Self {
        Self {
            users: LookupCache::new("a user's profile", MAX_CACHED_USERS),
            parents: LookupCache::new("a thread's parent message", MAX_CACHED_PARENTS),
        }
    }

    pub fn get_user(&mut self, id: &str) -> Option<UserProfile> {
        get_user(&mut self.users, id)
    }

    pub fn get_thread_parent(&mut self, channel: &str, thread: &str) -> Option<Quote> {
        #[derive(Deserialize)]
        struct RepliesResponse {
            messages: Vec<SlackMessage>,
        }
        let fetch_parent = || {
            let RepliesResponse { messages } =
                send_lookup("conversations.replies", &[("channel", channel), ("ts", thread), ("limit", "1")])?;
            let Some(parent) = messages.into_iter().find(|message| message.ts == thread) else { return Ok(None) };
            let mut text = content::describe_message(&parent);
            // Bounds the cache. The text stays above the limit, so that serialization marks it as truncated.
            text.truncate(text.ceil_char_boundary(MAX_QUOTE_BYTES + 1));
            text.shrink_to_fit();
            let profile = parent.user.and_then(|id| get_user(&mut self.users, &id));
            let author = parent.username.or(profile.map(|profile| profile.real_name));
            Ok(Quote::new(text, author.unwrap_or_default()))
        };
        self.parents.get_or_fetch(&build_thread_key(channel, thread), fetch_parent).flatten()
    }

    /// Discards the cached text of the message `ts`, which was edited or deleted.
    pub fn invalidate_message(&mut self, channel: &str, ts: &str) {
        self.parents.invalidate(&build_thread_key(channel, ts));
    }
}

fn get_user(cache: &mut LookupCache<UserProfile>, id: &str) -> Option<UserProfile> {
    #[derive(Deserialize)]
    struct UserInfoResponse {
        user: UserProfile,
    }
    cache.get_or_fetch(id, || Ok(send_lookup::<UserInfoResponse>("users.info", &[("user", id)])?.user))
}

fn send_lookup<T: DeserializeOwned>(method: &str, fields: &[(&str, &str)]) -> Result<T> {
    api::send_read_request(api::build_request(method).form(fields).timeout(LOOKUP_TIMEOUT))
}
