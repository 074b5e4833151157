//! A Slack app that receives events over Socket Mode and uses the Web API for everything else.

mod actions;
mod api;
mod approval;
mod blocks;
mod content;
mod cursor;
mod event;
mod files;
mod history;
mod inbound;
mod listen;
mod lookups;
mod markup;
mod send;
mod status;

use chanbox_guest::{
    Action, ActivityState, Attachment, Connection, Connector, Delivery, ExecutionEvent, File, Outbound, Result,
    notice::Notice,
};
use serde::Deserialize;
use serde_json::Value;

/// The channel's config. The host adds the tokens to each request.
#[derive(Deserialize)]
struct Slack {
    mentions_only: bool,
    link_previews: bool,
    ping_seconds: u64,
}

impl Connector for Slack {
    fn open(&self) -> Result<Connection> {
        #[derive(Deserialize)]
        struct Identity {
            team_id: String,
            user_id: String,
        }
        let Identity { team_id, user_id } = api::send_read_request(api::build_request("auth.test"))?;
        Ok(Connection::new(format!("{team_id}:{user_id}")).with_state(user_id))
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
        Notice::for_event(event)?.map_or(Ok(()), |notice| self.send_notice(event, &notice))
    }

    fn activity(&self, state: &ActivityState) -> Result<()> {
        status::update_status(state)
    }

    fn update_draft(&self, draft: &Outbound) -> Result<()> {
        self.show_draft(draft)
    }

    fn delete_draft(&self, draft: &Outbound) -> Result<()> {
        draft.draft_message_id().map_or(Ok(()), |ts| send::delete_message(&draft.destination, &ts))
    }

    fn fetch_attachment(&self, attachment: &Attachment) -> Result<File> {
        files::download_attachment(attachment)
    }
}

chanbox_guest::export!(Slack);
