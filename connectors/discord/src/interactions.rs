//! Button presses and slash commands, and the responses that Discord requires for them within 3 s.

use std::time::Duration;

use chanbox_guest::{Command, Decision, Message, MessageMetadata, Verdict, http, log};
use serde_json::{Value, json};

use crate::{
    api, commands,
    event::{Interaction, get_unix_seconds},
    inbound::{get_conversation_type, get_display_name},
};

const APPLICATION_COMMAND: u8 = 2;

const CHANNEL_MESSAGE: u8 = 4;
const DEFERRED_UPDATE: u8 = 6;
const UPDATE_MESSAGE: u8 = 7;
const EPHEMERAL: u32 = 1 << 6;
/// The manifest binds this text. It is the same for a denied sender.
const COMMAND_RECEIPT_TEXT: &str = "Command received.";
/// The time after which Discord invalidates an unacknowledged interaction.
const INTERACTION_TIMEOUT: Duration = Duration::from_secs(3);

pub enum ParsedInteraction {
    ButtonPress(Decision),
    Command(Box<Message>),
}

/// An interaction that shows a loading indicator until it is acknowledged.
pub struct PendingInteraction {
    path: String,
}

/// Returns `None` for a component or a command that belongs to another program on the same application.
pub fn parse_interaction(interaction: Interaction) -> Option<(ParsedInteraction, PendingInteraction)> {
    let Interaction { id, token, kind, guild_id, channel_id, member, user, data } = interaction;
    let path = format!("/interactions/{}/{}/callback", http::segment(&id), http::segment(&token));
    let sender = member.as_ref().and_then(|member| member.user.as_ref()).or(user.as_ref())?;
    let data = data?;
    if kind != APPLICATION_COMMAND {
        let decision = Decision::from_button(&data.custom_id?, &channel_id?, &sender.id)?;
        return Some((ParsedInteraction::ButtonPress(decision), PendingInteraction { path }));
    }
    let name = data.name.filter(|name| commands::is_host_command(name))?;
    let argument = data.options.first().and_then(|option| option.value.as_str()).unwrap_or_default();
    let text = format!("/{name} {argument}").trim_end().to_owned();
    let message = Message {
        conversation_id: channel_id?,
        conversation_type: get_conversation_type(guild_id.as_deref()),
        sender_id: sender.id.clone(),
        sender_name: get_display_name(sender, member.as_ref()),
        sender_username: sender.username.clone(),
        sent_at: get_unix_seconds(&id),
        id,
        command: Command::parse(&text, '/'),
        text,
        metadata: MessageMetadata { is_addressed: true, ..MessageMetadata::default() }.to_json(),
        ..Message::default()
    };
    Some((ParsedInteraction::Command(Box::new(message)), PendingInteraction { path }))
}

impl PendingInteraction {
    /// Removes the prompt's buttons, unless the sender may not decide.
    pub fn acknowledge_button_press(self, verdict: Verdict) {
        self.send_response(&match verdict {
            Verdict::Accepted | Verdict::Stale => json!({ "type": UPDATE_MESSAGE, "data": { "components": [] } }),
            Verdict::Denied | Verdict::Duplicate | Verdict::Quarantined => json!({ "type": DEFERRED_UPDATE }),
        });
    }

    /// Completes the interaction with a message that only its sender sees. A deferred response would stay in its loading
    /// state, because the host's reply is an ordinary message.
    pub fn acknowledge_command(self) {
        let data = json!({ "content": COMMAND_RECEIPT_TEXT, "flags": EPHEMERAL });
        self.send_response(&json!({ "type": CHANNEL_MESSAGE, "data": data }));
    }

    /// Errors are only logged: their only consequence is an error label in the sender's client.
    fn send_response(self, body: &Value) {
        let request = api::build_request("POST", &self.path).json(body).timeout(INTERACTION_TIMEOUT);
        if let Err(error) = api::send_request(request) {
            log::debug(&format!("cannot acknowledge an interaction: {error}"));
        }
    }
}
