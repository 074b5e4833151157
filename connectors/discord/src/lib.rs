//! A Discord bot that receives events over the gateway and uses the REST API for everything else.

mod actions;
mod api;
mod commands;
mod content;
mod cursor;
mod event;
mod files;
mod gateway;
mod history;
mod inbound;
mod interactions;
mod listen;
mod markup;
mod send;

use chanbox_guest::{
    Action, ActivityState, Attachment, Connection, Connector, Delivery, ExecutionEvent, File, Outbound, Result,
    notice::Notice,
};
use serde::Deserialize;
use serde_json::Value;

/// The channel's config.
#[derive(Deserialize)]
struct Discord {
    token: String,
    mentions_only: bool,
    link_previews: bool,
    slash_commands: bool,
}

impl Connector for Discord {
    fn open(&self) -> Result<Connection> {
        let bot: event::User = api::send_request(api::build_request("GET", "/users/@me"))?.json()?;
        Ok(Connection::new(bot.id))
    }

    fn listen(&self, cursor: Option<String>) -> Result<()> {
        listen::run_listener(self, cursor.as_deref())
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        self.send_message(message)
    }

    fn action(&self, action: &Action) -> Result<Value> {
        self.run_action(action)
    }

    fn on_event(&self, event: &ExecutionEvent) -> Result<()> {
        Notice::for_event(event)?.map_or(Ok(()), |notice| send::send_notice(&event.conversation_id, &notice))
    }

    fn activity(&self, state: &ActivityState) -> Result<()> {
        // The API cannot stop the typing indicator: it expires, or the next message clears it.
        if state.active {
            api::send_request(api::build_channel_request("POST", &state.conversation_id, "/typing")?)?;
        }
        Ok(())
    }

    fn update_draft(&self, draft: &Outbound) -> Result<()> {
        send::update_draft(draft)
    }

    fn delete_draft(&self, draft: &Outbound) -> Result<()> {
        let Some(id) = draft.draft_message_id() else { return Ok(()) };
        api::send_request(api::build_channel_request("DELETE", &draft.destination, &format!("/messages/{id}"))?)
            .map(drop)
    }

    fn fetch_attachment(&self, attachment: &Attachment) -> Result<File> {
        files::download_attachment(attachment)
    }
}

chanbox_guest::export!(Discord);
