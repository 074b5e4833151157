//! The manifest's actions.

use chanbox_guest::{
    Action, Error, Result,
    actions::{Delete, Edit, React},
    http,
};
use serde_json::{Value, json};

use crate::{
    Discord, api,
    send::{self, MAX_CONTENT_LENGTH},
};

impl Discord {
    pub fn run_action(&self, action: &Action) -> Result<Value> {
        let (request, message_id) = match &*action.name {
            "edit_message" => {
                let Edit { destination, message_id, text, format } = action.arguments()?;
                let Some(content) = send::render_within_limit(&text, format) else {
                    return Err(Error::failed(format!(
                        "`text` is too long: it exceeds {MAX_CONTENT_LENGTH} UTF-16 units after escaping"
                    )));
                };
                let request = api::build_channel_request("PATCH", &destination, &format!("/messages/{message_id}"))?;
                (request.json(&send::build_message_body(&content, self.get_message_flags())), message_id)
            }
            "delete_message" => {
                let Delete { destination, message_id } = action.arguments()?;
                (api::build_channel_request("DELETE", &destination, &format!("/messages/{message_id}"))?, message_id)
            }
            "react" => {
                let React { destination, message_id, emoji } = action.arguments()?;
                let path = format!("/messages/{message_id}/reactions/{}/@me", http::segment(&emoji));
                (api::build_channel_request("PUT", &destination, &path)?, message_id)
            }
            _ => return Err(action.unsupported()),
        };
        api::send_request(request)?;
        Ok(json!({ "message_id": message_id }))
    }
}
