//! The manifest's actions.

use chanbox_guest::{
    Error, Result,
    actions::{Delete, Edit, React},
    markdown::Styled,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    Telegram, api,
    send::{TextContent, fits_in_message},
    target::{TOPIC_SEPARATOR, parse_id},
};

impl Telegram {
    pub fn edit_message(&self, edit: Edit) -> Result<Value> {
        let styled = Styled::parse_within(&edit.text, edit.format, |styled| fits_in_message(&styled.text))
            .unwrap_or_else(|| Styled::plain(&edit.text));
        self.edit_text(&edit.destination, &edit.message_id, &styled, self.link_previews)?;
        Ok(json!({ "message_id": edit.message_id }))
    }

    pub fn delete_message(&self, delete: Delete) -> Result<Value> {
        self.modify_message("deleteMessage", &delete.destination, &delete.message_id, json!({}))?;
        Ok(json!({ "message_id": delete.message_id }))
    }

    pub fn add_reaction(&self, reaction: React) -> Result<Value> {
        // Telegram lists its reactions without the variation selector that keyboards and models append, as in "❤️".
        let emoji = reaction.emoji.replace('\u{fe0f}', "");
        let parameters = json!({ "reaction": [{ "type": "emoji", "emoji": emoji }] });
        self.modify_message("setMessageReaction", &reaction.destination, &reaction.message_id, parameters)?;
        Ok(json!({ "message_id": reaction.message_id }))
    }

    pub fn edit_text(&self, destination: &str, id: &str, text: &Styled, link_previews: bool) -> Result<()> {
        let content = serde_json::to_value(TextContent::new(text, link_previews))?;
        self.modify_message("editMessageText", destination, id, content)
    }

    /// Calls `method` on an existing message, with `parameters` in addition to its chat id and message id.
    pub fn modify_message(&self, method: &str, destination: &str, id: &str, mut parameters: Value) -> Result<()> {
        // The request has no topic, so `id` could be a message in another subscriber's conversation.
        if destination.contains(TOPIC_SEPARATOR) {
            return Err(Error::failed("actions are not available in a channel's direct messages"));
        }
        parameters["chat_id"] = destination.into();
        parameters["message_id"] = parse_id("message_id", id)?.into();
        api::send_effect_request::<IgnoredAny>(self.build_request(method).json(&parameters))?;
        Ok(())
    }
}
