use std::collections::HashSet;

use crate::util::DEFAULT_DISK_QUOTA;

/// The operator's settings for one channel.
#[derive(Clone, Debug)]
pub struct ChannelPolicy {
    /// The senders whose messages are admitted.
    pub allow_from: AllowFrom,
    /// The conversations in which every sender is admitted. That does not let a sender decide an approval.
    pub allow_chats: HashSet<String>,
    /// Sends execution events to the chat. They reveal tool use.
    pub notices: bool,
    /// Sends one notice to a chat whose input was not answered; true by default.
    pub failure_notices: bool,
    /// Where approvals are required, exempts a chat's session when it lists the channel or sends to that chat.
    pub auto_reply: bool,
    /// Where approvals are required, lets a chat decide its own sessions' approvals.
    pub chat_approvals: bool,
    /// The bytes that the channel's items, and their transcript rows and files, may occupy; 16 GiB by default.
    pub disk_quota: u64,
    /// Shows a reply as a draft while the agent writes it; true by default.
    pub stream: bool,
}

impl Default for ChannelPolicy {
    fn default() -> Self {
        Self {
            allow_from: AllowFrom::default(),
            allow_chats: HashSet::new(),
            notices: false,
            failure_notices: true,
            auto_reply: false,
            chat_approvals: false,
            disk_quota: DEFAULT_DISK_QUOTA,
            stream: true,
        }
    }
}

impl ChannelPolicy {
    /// Admits these senders, or everyone if one of them is `*`.
    pub fn allow_from(senders: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { allow_from: senders.into_iter().collect(), ..Self::default() }
    }

    /// Returns true if neither `allow_from` nor `allow_chats` has an entry.
    pub fn has_empty_allowlists(&self) -> bool {
        self.allow_from.senders.is_empty() && self.allow_chats.is_empty()
    }

    /// Turns notices on or off.
    #[must_use]
    pub fn with_notices(self, notices: bool) -> Self {
        Self { notices, ..self }
    }
}

/// Sender ids, collected from strings. `*` admits everyone, and the default admits nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowFrom {
    allows_everyone: bool,
    senders: HashSet<String>,
}

impl AllowFrom {
    /// Returns true if this sender is admitted. Ids are compared exactly.
    pub fn allows(&self, sender_id: &str) -> bool {
        self.allows_everyone || self.senders.contains(sender_id)
    }
}

impl<S: Into<String>> FromIterator<S> for AllowFrom {
    fn from_iter<I: IntoIterator<Item = S>>(senders: I) -> Self {
        let senders: HashSet<String> = senders.into_iter().map(Into::into).collect();
        Self { allows_everyone: senders.contains("*"), senders }
    }
}
