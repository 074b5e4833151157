//! A Telegram bot that uses the Bot API with long polling.

mod actions;
mod api;
mod content;
mod drafts;
mod entities;
mod inbound;
mod listen;
mod media;
mod menu;
mod photo;
mod revisions;
mod rich_message;
mod send;
mod target;
mod update;

use chanbox_guest::{
    Action, ActivityState, Attachment, Connection, Connector, Delivery, ExecutionEvent, File, Outbound, Result, http,
    log, notice::Notice,
};
use serde::Deserialize;
use serde_json::Value;

/// The channel's config.
#[derive(Deserialize)]
struct Telegram {
    token: String,
    link_previews: bool,
    mentions_only: bool,
    command_menu: String,
}

impl Connector for Telegram {
    fn open(&self) -> Result<Connection> {
        let bot: update::User = api::parse_result(&http::get(self.build_url("getMe")).send()?)?;
        let pairing_url = format!("https://t.me/{}?start={{code}}", bot.username);
        Ok(Connection::new(bot.id.to_string()).with_pairing_url(&pairing_url).with_state(bot.username))
    }

    fn listen(&self, cursor: Option<String>) -> Result<()> {
        if let Err(error) = self.publish_command_menu() {
            log::info(&format!("cannot publish the command menu: {error}"));
        }
        self.poll_updates(cursor.and_then(|offset| offset.parse().ok()))
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        self.send_message(message)
    }

    fn update_draft(&self, draft: &Outbound) -> Result<()> {
        self.show_draft(draft)
    }

    fn delete_draft(&self, draft: &Outbound) -> Result<()> {
        self.remove_draft(draft)
    }

    fn action(&self, action: &Action) -> Result<Value> {
        match &*action.name {
            "edit_message" => self.edit_message(action.arguments()?),
            "delete_message" => self.delete_message(action.arguments()?),
            "react" => self.add_reaction(action.arguments()?),
            _ => Err(action.unsupported()),
        }
    }

    fn on_event(&self, event: &ExecutionEvent) -> Result<()> {
        Notice::for_event(event)?.map_or(Ok(()), |notice| self.send_notice(event, &notice))
    }

    fn activity(&self, state: &ActivityState) -> Result<()> {
        // The API cannot stop the typing indicator: it expires, or the next message clears it.
        if state.active { self.send_typing(state) } else { Ok(()) }
    }

    fn fetch_attachment(&self, attachment: &Attachment) -> Result<File> {
        self.download_attachment(attachment)
    }
}

chanbox_guest::export!(Telegram);
