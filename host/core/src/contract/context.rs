//! The keys of a message's `metadata` that the host interprets.

use serde_json::Value;

use super::inbound::Message;
use crate::util::{MAX_INPUT_ATTACHMENTS, MAX_INPUT_TEXT_CHARS};

/// Another person's text that a message refers to: a quotation, a replied-to message or a thread's parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quote<'a> {
    /// The quoted text.
    pub text: &'a str,
    /// Its author's name, or empty.
    pub author: &'a str,
    /// The title of its thread or issue, or empty.
    pub title: &'a str,
    /// True if the sender forwarded it, with the message's own text as a comment.
    pub is_forward: bool,
}

impl Message {
    /// The text that the message quotes or replies to.
    pub fn quote(&self) -> Option<Quote<'_>> {
        let quote = self.metadata.get("quote")?;
        let [text, author, title] = ["text", "author", "title"].map(|key| quote[key].as_str().unwrap_or_default());
        let is_forward = quote["is_forward"] == true;
        (!text.trim().is_empty() || !title.is_empty()).then_some(Quote { text, author, title, is_forward })
    }

    /// The original author's name, which may be empty, if the text and attachments are forwarded content.
    pub fn forwarded_from(&self) -> Option<&str> {
        self.metadata.get("forwarded_from")?.as_str()
    }

    /// The id that the messages of one album share.
    pub fn group_id(&self) -> Option<&str> {
        self.metadata.get("group_id")?.as_str().filter(|id| !id.is_empty())
    }

    /// Returns true if the text is the new version of an earlier message.
    pub fn is_edit(&self) -> bool {
        self.has_flag("is_edit")
    }

    /// Returns true if the message mentions the bot or replies to it.
    pub fn is_addressed(&self) -> bool {
        self.has_flag("is_addressed")
    }

    /// Returns true if a later message may be part of the same input: the rest of an album, or of a split text.
    pub fn may_continue(&self) -> bool {
        self.group_id().is_some() || self.has_flag("may_continue")
    }

    /// Appends `next` if it continues this message and the result is within the inbox's limits.
    pub fn try_append(&mut self, next: &Self) -> bool {
        let is_continuation = match self.group_id() {
            Some(id) => next.group_id() == Some(id),
            None => self.may_continue() && next.group_id().is_none(),
        };
        // A sender's own words are never merged into forwarded content, nor the reverse.
        let has_same_source = self.conversation_id == next.conversation_id
            && self.thread_id == next.thread_id
            && self.sender_id == next.sender_id
            && self.forwarded_from() == next.forwarded_from()
            && self.is_edit() == next.is_edit()
            && next.quote().is_none_or(|quote| self.quote() == Some(quote));
        let is_within_limits = self.text.len() + next.text.len() < MAX_INPUT_TEXT_CHARS
            && self.attachments.len() + next.attachments.len() <= MAX_INPUT_ATTACHMENTS;
        if !(is_continuation && has_same_source && is_within_limits) {
            return false;
        }
        // Clients trim the whitespace at which they split.
        if !self.text.is_empty() && !next.text.is_empty() {
            self.text.push('\n');
        }
        self.text += &next.text;
        self.attachments.extend_from_slice(&next.attachments);
        if next.is_addressed() {
            self.metadata.insert("is_addressed".into(), true.into());
        }
        if !next.has_flag("may_continue") {
            self.metadata.shift_remove("may_continue");
        }
        true
    }

    fn has_flag(&self, key: &str) -> bool {
        self.metadata.get(key) == Some(&Value::Bool(true))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn create_message(sender_id: &str, metadata: Value) -> Message {
        from_value(json!({"sender_id": sender_id, "text": "text", "metadata": metadata})).unwrap()
    }

    #[test]
    fn only_a_continuation_from_the_same_source_is_appended() {
        let album = json!({"group_id": "a"});
        let split_text = json!({"may_continue": true});
        for (first, sender_id, next, expected) in [
            (&album, "1", album.clone(), true),
            (&album, "2", album.clone(), false),
            (&album, "1", json!({"group_id": "b"}), false),
            (&album, "1", json!({}), false),
            (&split_text, "1", json!({}), true),
            (&split_text, "1", json!({"forwarded_from": ""}), false),
            (&split_text, "1", json!({"quote": {"text": "other"}}), false),
            (&split_text, "1", json!({"is_edit": true}), false),
            (&json!({}), "1", json!({}), false),
        ] {
            let mut message = create_message("1", first.clone());
            assert_eq!(message.try_append(&create_message(sender_id, next.clone())), expected, "{first} {next}");
            assert_eq!(message.text, if expected { "text\ntext" } else { "text" });
        }
    }

    #[test]
    fn a_split_text_ends_with_its_first_short_part() {
        let mut message = create_message("1", json!({"may_continue": true}));
        let last = create_message("1", json!({}));
        assert!(message.try_append(&message.clone()) && message.try_append(&last));
        assert!(!message.try_append(&last));
    }
}
