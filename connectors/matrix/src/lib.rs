//! A Matrix bot that uses the client-server API. It does not support end-to-end encryption.

mod actions;
mod api;
mod content;
mod event;
mod inbound;
mod invitations;
mod listen;
mod media;
mod related;
mod rooms;
mod send;
mod sync;

use chanbox_guest::{
    Action, ActivityState, Attachment, Connection, Connector, Delivery, ExecutionEvent, File, Outbound, Result,
    notice::Notice,
};
use serde::Deserialize;
use serde_json::Value;

/// The channel's config. The host adds the token to each request.
#[derive(Deserialize)]
struct Matrix {
    homeserver: String,
    mentions_only: bool,
}

impl Connector for Matrix {
    fn open(&self) -> Result<Connection> {
        #[derive(Deserialize)]
        struct Identity {
            user_id: String,
        }
        let identity: Identity =
            api::check_response(self.build_request("GET", &["account", "whoami"]).send()?)?.json()?;
        Ok(Connection::new(identity.user_id))
    }

    fn listen(&self, cursor: Option<String>) -> Result<()> {
        listen::Listener::new(self)?.run_sync_loop(cursor)
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        self.send_message(message)
    }

    fn update_draft(&self, draft: &Outbound) -> Result<()> {
        // A draft has one part, which posts or edits a message as the first part of a send does.
        self.send_message(draft).map(|_| ())
    }

    fn delete_draft(&self, draft: &Outbound) -> Result<()> {
        self.redact_draft(draft)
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
        self.send_typing(state)
    }

    fn fetch_attachment(&self, attachment: &Attachment) -> Result<File> {
        self.download_attachment(attachment)
    }
}

chanbox_guest::export!(Matrix);
