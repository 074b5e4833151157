//! Drafts. A private chat shows an ephemeral preview. A group has none, so there a draft is a message that is edited.

use std::time::{Duration, SystemTime};

use chanbox_guest::{Context, Error, Outbound, Result, scratch};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    Telegram, api, entities,
    send::{TextContent, render_texts},
    target::{MessageTarget, TOPIC_SEPARATOR},
};

/// Telegram allows a bot about 20 messages or edits per minute in a group, which must include the final text.
const MIN_GROUP_EDIT_INTERVAL: Duration = Duration::from_secs(5);

impl Telegram {
    pub fn show_draft(&self, draft: &Outbound) -> Result<()> {
        if draft.destination.contains(TOPIC_SEPARATOR) {
            return Err(Error::unsupported("drafts in a channel's direct messages"));
        }
        let Some((text, _)) = render_texts(draft).into_iter().next() else { return Ok(()) };
        let target = MessageTarget::new(&draft.destination, &draft.thread_id)?;
        // Only the id of a private chat is positive.
        let request = if draft.destination.starts_with(|character: char| character.is_ascii_digit()) {
            let entities = entities::build_entities(&text);
            let content = json!({ "draft_id": draft.draft_number(), "text": text.text, "entities": entities });
            self.build_request("sendMessageDraft").json(&target.with_content(content))
        } else if let Some(id) = draft.draft_message_id() {
            if get_time_since_update(&draft.destination)? < MIN_GROUP_EDIT_INTERVAL {
                return Ok(());
            }
            record_update(&draft.destination)?;
            return self.edit_text(&draft.destination, &id, &text, false);
        } else {
            record_update(&draft.destination)?;
            let content = TextContent::new(&text, false);
            self.build_request("sendMessage").json(&target.with_reply(&draft.reply_to)?.with_content(content))
        };
        api::send_effect_request::<IgnoredAny>(request)?;
        Ok(())
    }

    pub fn remove_draft(&self, draft: &Outbound) -> Result<()> {
        let id = draft.draft_message_id().context("the draft has no message id")?;
        self.modify_message("deleteMessage", &draft.destination, &id, json!({}))
    }
}

fn build_scratch_key(chat_id: &str) -> String {
    format!("draft:{chat_id}")
}

fn record_update(chat_id: &str) -> Result<()> {
    scratch::set(&build_scratch_key(chat_id), &SystemTime::UNIX_EPOCH.elapsed()?.as_millis().to_string())
}

fn get_time_since_update(chat_id: &str) -> Result<Duration> {
    let updated_at = scratch::get(&build_scratch_key(chat_id)).and_then(|millis| millis.parse().ok()).unwrap_or(0);
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.abs_diff(Duration::from_millis(updated_at)))
}
