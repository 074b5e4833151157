//! Presses of an approval prompt's buttons.

use std::time::Duration;

use chanbox_guest::{Decision, Verdict, http, log};
use serde_json::{Value, json};

use crate::event::{Interaction, InteractionMessage};

const UPDATE_TIMEOUT: Duration = Duration::from_secs(2);

/// The prompt whose button was pressed.
pub struct Prompt {
    response_url: String,
    message: InteractionMessage,
    is_approval: bool,
}

pub fn parse_button_press(interaction: Interaction) -> Option<(Decision, Option<Prompt>)> {
    let Interaction { user, channel, actions, response_url, message } = interaction;
    let decision = Decision::from_button(actions.first()?.value.as_deref()?, &channel?.id, &user.id)?;
    let is_approval = decision.allow;
    let prompt = response_url.zip(message).map(|(response_url, message)| Prompt { response_url, message, is_approval });
    Some((decision, prompt))
}

impl Prompt {
    /// Replaces the buttons with the result, unless the sender may not decide. Errors are only logged, because the host
    /// ignores a second press.
    pub fn remove_buttons(self, verdict: Verdict) {
        let result_text = match verdict {
            Verdict::Accepted if self.is_approval => "Approved.",
            Verdict::Accepted => "Denied.",
            Verdict::Stale => "This request is no longer pending.",
            Verdict::Denied | Verdict::Duplicate | Verdict::Quarantined => return,
        };
        let result_block = json!({ "type": "context", "elements": [{ "type": "plain_text", "text": result_text }] });
        let other_blocks = self.message.blocks.into_iter().filter(|block| block["type"] != "actions");
        let blocks: Value = other_blocks.chain([result_block]).collect();
        // The prompt's own fallback text is not repeated, because Slack could preview a URL in it.
        let body = json!({ "replace_original": true, "text": result_text, "blocks": blocks });
        let response = http::post(self.response_url).json(&body).timeout(UPDATE_TIMEOUT).send();
        if let Err(error) = response.and_then(http::Response::error_for_status) {
            log::warn(&format!("cannot remove the buttons of an approval prompt: {error}"));
        }
    }
}
