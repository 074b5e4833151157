use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Outbound;

impl Outbound {
    /// Returns the id of the draft's message, once it has one. A send edits that message instead of posting its first
    /// one, and reports this id for it.
    pub fn draft_message_id(&self) -> Option<String> {
        self.read_draft_field("message_id")
    }

    /// Returns a positive 31-bit number that is constant for one draft.
    pub fn draft_number(&self) -> Option<u32> {
        self.read_draft_field("number")
    }

    fn read_draft_field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(&serde_json::from_str::<Value>(&self.metadata).ok()?["draft"][name]).ok()
    }
}
