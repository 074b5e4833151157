//! The `/sync` and `/messages` requests, and their responses.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use chanbox_guest::{Result, http::Response, log};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};

use crate::{
    Matrix, api,
    event::{ENCRYPTED, ENCRYPTION, MEMBER, MESSAGE, POLL, STICKER, TOMBSTONE},
};

const POLL_TIMEOUT: Duration = Duration::from_secs(30);
/// The time after `POLL_TIMEOUT` at which a request without a response fails.
const RESPONSE_GRACE_PERIOD: Duration = Duration::from_secs(30);
/// The maximum number of events per room in one sync. Further events are reported as a gap.
const TIMELINE_LIMIT: usize = 20;
const PAGE_LIMIT: usize = 100;

const STATE_EVENT_TYPES: &[&str] = &[MEMBER, ENCRYPTION, TOMBSTONE];
const TIMELINE_EVENT_TYPES: &[&str] = &[MESSAGE, STICKER, POLL, ENCRYPTED, MEMBER, ENCRYPTION, TOMBSTONE];

pub type RawEvent = Box<RawValue>;

#[derive(Deserialize)]
pub struct SyncResponse {
    pub next_batch: String,
    #[serde(default)]
    pub rooms: RoomUpdates,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RoomUpdates {
    pub join: BTreeMap<String, JoinedRoom>,
    pub invite: BTreeMap<String, InvitedRoom>,
    pub leave: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JoinedRoom {
    pub summary: Summary,
    pub state: EventList,
    pub timeline: Timeline,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InvitedRoom {
    pub invite_state: EventList,
}

/// Each count is omitted if it is unchanged.
#[derive(Default, Deserialize)]
pub struct Summary {
    #[serde(rename = "m.joined_member_count")]
    pub joined_count: Option<u64>,
    #[serde(rename = "m.invited_member_count")]
    pub invited_count: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EventList {
    pub events: Vec<RawEvent>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Timeline {
    pub events: Vec<RawEvent>,
    limited: bool,
    prev_batch: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct Page {
    pub chunk: Vec<RawEvent>,
    #[serde(default)]
    pub state: Vec<RawEvent>,
    pub end: Option<String>,
}

impl Timeline {
    /// Returns the token at the end of the gap, if the sync omitted events.
    pub fn gap_end(&self) -> Option<&str> {
        if self.limited { self.prev_batch.as_deref() } else { None }
    }
}

impl Matrix {
    /// Fetches the current state: each room's member counts, encryption and replacement, and the pending invitations.
    pub fn fetch_initial_sync(&self) -> Result<SyncResponse> {
        // An initial sync ignores `timeout`, but a unique value bypasses Synapse's cache of recent responses.
        let cache_buster = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() % POLL_TIMEOUT.as_millis();
        let request = self.build_request("GET", &["sync"]).query("filter", &build_sync_filter(1));
        api::check_response(request.query("timeout", &cache_buster.to_string()).send()?)?.json()
    }

    /// Long-polls for the events after `since`.
    pub fn poll_sync(&self, since: &str) -> Result<Response> {
        let request = self.build_request("GET", &["sync"]).query("filter", &build_sync_filter(TIMELINE_LIMIT));
        request
            .query("since", since)
            .query("timeout", &POLL_TIMEOUT.as_millis().to_string())
            .timeout(POLL_TIMEOUT + RESPONSE_GRACE_PERIOD)
            .send()
    }

    /// Fetches the first page of events between the tokens `from` and `to`, oldest first.
    pub fn fetch_page_between(&self, room: &str, from: &str, to: &str) -> Result<Page> {
        self.fetch_page(room, &[("dir", "f"), ("from", from), ("to", to)])
    }

    /// Fetches the last page of events before `token`, oldest first.
    pub fn fetch_page_before(&self, room: &str, token: &str) -> Result<Page> {
        let mut page = self.fetch_page(room, &[("dir", "b"), ("from", token)])?;
        page.chunk.reverse();
        Ok(page)
    }

    fn fetch_page(&self, room: &str, range: &[(&str, &str)]) -> Result<Page> {
        let request = self.build_request("GET", &["rooms", room, "messages"]).query("limit", &PAGE_LIMIT.to_string());
        let request = range.iter().fold(request, |request, (name, value)| request.query(name, value));
        let response = request.query("filter", &build_event_filter(TIMELINE_EVENT_TYPES).to_string()).send()?;
        if api::is_permanent_error(&response, api::UNAVAILABLE_STATUSES) {
            // Retrying a room that denies the bot access would block all other rooms.
            log::warn(&format!("skipping earlier messages in {room}: {}", response.text()));
            return Ok(Page::default());
        }
        api::check_response(response)?.json()
    }
}

fn build_sync_filter(limit: usize) -> String {
    let exclude_all = json!({ "not_types": ["*"] });
    let timeline = json!({ "types": TIMELINE_EVENT_TYPES, "limit": limit });
    let room = json!({ "state": build_event_filter(STATE_EVENT_TYPES), "timeline": timeline, "ephemeral": exclude_all, "account_data": exclude_all });
    json!({ "room": room, "presence": exclude_all, "account_data": exclude_all }).to_string()
}

/// Each response includes the member events of its own senders only, so its size is independent of the room's.
fn build_event_filter(types: &[&str]) -> Value {
    json!({ "types": types, "lazy_load_members": true, "include_redundant_members": true })
}
