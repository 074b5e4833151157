//! Fetches the event that a reply, an edit or a thread message refers to.

use chanbox_guest::Result;
use serde::Deserialize;

use crate::{Matrix, api, event::Content};

#[derive(Deserialize)]
pub struct RelatedEvent {
    pub sender: String,
    /// The original content, even if the event was edited.
    pub content: Content,
    #[serde(default)]
    unsigned: Unsigned,
}

#[derive(Default, Deserialize)]
struct Unsigned {
    #[serde(default, rename = "m.relations")]
    relations: BundledRelations,
}

#[derive(Default, Deserialize)]
struct BundledRelations {
    #[serde(rename = "m.replace")]
    latest_edit: Option<Edit>,
}

#[derive(Deserialize)]
struct Edit {
    sender: Option<String>,
    content: Option<Content>,
}

impl RelatedEvent {
    /// Returns the content that clients display. The original of a streamed reply is only its first draft.
    pub fn get_latest_content(&self) -> &Content {
        let edit =
            self.unsigned.relations.latest_edit.as_ref().filter(|edit| edit.sender.as_ref() == Some(&self.sender));
        edit.and_then(|edit| edit.content.as_ref()?.new_content.as_deref()).unwrap_or(&self.content)
    }
}

impl Matrix {
    /// Returns `None` if the event does not exist, is not visible to the bot, or is invalid.
    pub fn fetch_event(&self, room: &str, id: &str) -> Result<Option<RelatedEvent>> {
        let response = self.build_request("GET", &["rooms", room, "event", id]).send()?;
        if api::is_permanent_error(&response, api::UNAVAILABLE_STATUSES) {
            Ok(None)
        } else {
            Ok(api::check_response(response)?.json().ok())
        }
    }
}
