//! Deserializes `allow_from` and `allow_chats`, and checks sender ids against the connector's format.

use std::fmt;

use chanbox_core::{ChannelName, Escaped};
use chanbox_sandbox::{LoadError, Manifest};
use serde::{Deserialize, Deserializer, de};

/// Accepts one sender id or an array of them.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    deserializer.deserialize_any(SenderIdsVisitor { allows_array: true })
}

/// Accepts the same forms for conversation ids, without the wildcard.
pub fn deserialize_chat_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let ids = deserialize(deserializer)?;
    if ids.iter().any(|id| id == "*") {
        return Err(de::Error::custom(r#"`allow_chats` takes no "*"; to admit everyone, set allow_from = ["*"]"#));
    }
    Ok(ids)
}

/// Fails if `allow_from` lists only ids that no sender can have. Beside a valid id, an invalid one is logged instead,
/// because the channel still serves its other senders.
pub fn check_sender_ids(name: &ChannelName, allow_from: &[String], manifest: &Manifest) -> Result<(), LoadError> {
    let Some(format) = &manifest.sender_id else { return Ok(()) };
    let mut invalid_ids = format.find_invalid_ids(allow_from)?;
    invalid_ids.retain(|&id| id != "*");
    let expected = Escaped::truncated(&format.description, 200);
    if let Some(id) = invalid_ids.first()
        && invalid_ids.len() == allow_from.len()
    {
        let id = Escaped::truncated(id, 100);
        return Err(LoadError::Grant(format!(
            "\"{id}\" in `allow_from` is not a sender id; expected {expected}. \
             With `allow_from = []`, the log gives the id of each denied sender"
        )));
    }
    for id in invalid_ids {
        let id = Escaped::truncated(id, 100);
        tracing::warn!(channel = %name, %id, %expected, "an entry of allow_from is not a sender id");
    }
    Ok(())
}

struct ArrayElement(Vec<String>);

impl<'de> Deserialize<'de> for ArrayElement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SenderIdsVisitor { allows_array: false }).map(Self)
    }
}

/// Integers are accepted because many platforms display ids as numbers.
struct SenderIdsVisitor {
    allows_array: bool,
}

impl<'de> de::Visitor<'de> for SenderIdsVisitor {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.allows_array { "an array of ids" } else { "an id as a string or an integer" })
    }

    fn visit_str<E: de::Error>(self, id: &str) -> Result<Self::Value, E> {
        // Ids are compared exactly, so a comma-separated list would match no sender.
        if id.contains(',') {
            return Err(E::custom(format!(
                r#"the id "{}" contains a comma; write one array element per id: ["7001", "7002"]"#,
                Escaped::truncated(id, 100)
            )));
        }
        Ok(vec![id.trim().to_owned()])
    }

    fn visit_i64<E>(self, id: i64) -> Result<Self::Value, E> {
        Ok(vec![id.to_string()])
    }

    fn visit_u64<E>(self, id: u64) -> Result<Self::Value, E> {
        Ok(vec![id.to_string()])
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        if !self.allows_array {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        }
        let mut ids = Vec::new();
        while let Some(ArrayElement(id)) = elements.next_element()? {
            ids.extend(id);
        }
        Ok(ids)
    }
}
