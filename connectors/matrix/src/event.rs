//! Room events. Any member can send arbitrary content, so each event is parsed separately.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

pub const MESSAGE: &str = "m.room.message";
pub const STICKER: &str = "m.sticker";
/// Polls are not in the specification yet, and clients send them under this name.
pub const POLL: &str = "org.matrix.msc3381.poll.start";
pub const ENCRYPTED: &str = "m.room.encrypted";
pub const TOMBSTONE: &str = "m.room.tombstone";
pub const MEMBER: &str = "m.room.member";
pub const ENCRYPTION: &str = "m.room.encryption";

/// The event fields that the server validates.
#[derive(Deserialize)]
pub struct Event<'a> {
    #[serde(rename = "type")]
    pub kind: String,
    /// Empty in the stripped state of an invitation.
    #[serde(default)]
    pub event_id: String,
    pub sender: String,
    pub origin_server_ts: Option<u64>,
    pub state_key: Option<String>,
    #[serde(borrow)]
    pub content: &'a RawValue,
    #[serde(borrow, default)]
    unsigned: Unsigned<'a>,
}

#[derive(Default, Deserialize)]
struct Unsigned<'a> {
    #[serde(borrow)]
    prev_content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct Member {
    pub membership: String,
    pub displayname: Option<String>,
    pub reason: Option<String>,
}

/// The content of the state event that marks a room as upgraded.
#[derive(Deserialize)]
pub struct Tombstone {
    pub replacement_room: String,
}

/// The content of a message, a sticker or a poll. It is empty after a redaction.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Content {
    pub msgtype: String,
    pub body: String,
    pub formatted_body: Option<String>,
    pub filename: Option<String>,
    pub url: Option<String>,
    pub info: Option<FileInfo>,
    pub geo_uri: Option<String>,
    #[serde(rename = "org.matrix.msc3245.voice")]
    pub voice: Option<IgnoredAny>,
    #[serde(rename = "org.matrix.msc3381.poll.start")]
    pub poll: Option<Poll>,
    #[serde(rename = "m.mentions")]
    pub mentions: Option<Mentions>,
    #[serde(rename = "m.relates_to")]
    pub relation: Option<Relation>,
    #[serde(rename = "m.new_content")]
    pub new_content: Option<Box<Content>>,
}

#[derive(Deserialize)]
pub struct Poll {
    pub question: PollText,
    pub answers: Vec<PollText>,
}

#[derive(Deserialize)]
pub struct PollText {
    #[serde(default, rename = "org.matrix.msc1767.text")]
    pub text: String,
}

#[derive(Deserialize)]
pub struct FileInfo {
    pub mimetype: Option<String>,
    pub size: Option<u64>,
}

#[derive(Deserialize)]
pub struct Mentions {
    #[serde(default)]
    pub user_ids: Vec<String>,
}

#[derive(Deserialize)]
pub struct Relation {
    rel_type: Option<String>,
    event_id: Option<String>,
    #[serde(rename = "m.in_reply_to")]
    in_reply_to: Option<Reply>,
    /// True if `in_reply_to` exists only for clients without thread support.
    is_falling_back: Option<bool>,
}

#[derive(Deserialize)]
struct Reply {
    event_id: String,
}

pub fn parse_raw<'a, T: Deserialize<'a>>(raw: &'a RawValue) -> serde_json::Result<T> {
    serde_json::from_str(raw.get())
}

impl Event<'_> {
    /// Returns the user id and the content of a membership event.
    pub fn parse_member(&self) -> Option<(&str, Member)> {
        if self.kind != MEMBER {
            return None;
        }
        Some((self.state_key.as_deref()?, parse_raw(self.content).ok()?))
    }

    /// Returns true if this event changes the membership of `user` to `membership`. A display name change repeats the
    /// membership, and returns false.
    pub fn sets_membership(&self, user: &str, membership: &str) -> bool {
        let parse_previous = || self.unsigned.prev_content.and_then(|raw| parse_raw::<Member>(raw).ok());
        self.parse_member().is_some_and(|(member_id, current)| member_id == user && current.membership == membership)
            && parse_previous().is_none_or(|previous| previous.membership != membership)
    }
}

impl Content {
    /// Returns the id of the event that this one replaces.
    pub fn edit_target_id(&self) -> Option<&str> {
        self.get_related_event_id("m.replace")
    }

    /// Returns the id of the thread's root event.
    pub fn thread_root_id(&self) -> Option<&str> {
        self.get_related_event_id("m.thread")
    }

    /// Returns the id of the event that this one replies to. In a thread, it defaults to the preceding event.
    pub fn reply_target_id(&self) -> Option<&str> {
        Some(&self.relation.as_ref()?.in_reply_to.as_ref()?.event_id)
    }

    /// Returns the id of the event that the sender chose to reply to, or else of the thread's root.
    pub fn quoted_event_id(&self) -> Option<&str> {
        match self.thread_root_id() {
            Some(root_id) if self.relation.as_ref()?.is_falling_back == Some(true) => Some(root_id),
            root_id => self.reply_target_id().or(root_id),
        }
    }

    fn get_related_event_id(&self, rel_type: &str) -> Option<&str> {
        self.relation.as_ref().filter(|relation| relation.rel_type.as_deref() == Some(rel_type))?.event_id.as_deref()
    }
}
