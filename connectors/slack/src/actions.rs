//! The manifest's actions.

use chanbox_guest::{
    Action, Result,
    actions::{Delete, Edit, React},
    markdown::Styled,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Slack, api, send};

impl Slack {
    pub fn run_action(&self, action: &Action) -> Result<Value> {
        let message_id = match &*action.name {
            "edit_message" => {
                let Edit { destination, message_id, text, format } = action.arguments()?;
                send::update_message(
                    &destination,
                    &message_id,
                    self.build_edit_content(&Styled::parse(&text, format)),
                )?;
                message_id
            }
            "delete_message" => {
                let Delete { destination, message_id } = action.arguments()?;
                send::delete_message(&destination, &message_id)?;
                message_id
            }
            "react" => {
                let React { destination, message_id, emoji } = action.arguments()?;
                let arguments =
                    json!({ "channel": destination, "timestamp": message_id, "name": emoji.trim_matches(':') });
                api::send_effect_request::<IgnoredAny>("reactions.add", &arguments)?;
                message_id
            }
            _ => return Err(action.unsupported()),
        };
        Ok(json!({ "message_id": message_id }))
    }
}
