//! GitHub issues and pull requests. Receives signed webhooks, and sends through the REST API.

mod actions;
mod api;
mod body;
mod ids;
mod inbound;
mod mention;
mod payload;
mod quote;
mod recovery;
mod send;
mod threads;

use chanbox_guest::{Action, Connection, Connector, Delivery, Entry, ExecutionEvent, Outbound, Result, WebhookRequest};
use serde::Deserialize;
use serde_json::Value;

/// The channel's config. The host adds the token to each request.
#[derive(Deserialize)]
struct GitHub {
    mentions_only: bool,
    allow_bots: bool,
}

impl Connector for GitHub {
    fn open(&self) -> Result<Connection> {
        api::open_connection()
    }

    fn listen(&self, cursor: Option<String>) -> Result<()> {
        self.run_recovery_loop(cursor.as_deref())
    }

    fn webhook(&self, request: &WebhookRequest) -> Result<Vec<Entry>> {
        let entry = match self.parse_webhook(&request.body, &payload::User::from_connection()?) {
            Ok(message) => message.map(Entry::Message),
            Err(reason) => Some(request.reject(request.header("x-github-delivery").unwrap_or_default(), reason)),
        };
        Ok(Vec::from_iter(entry))
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        send::send_comment(message)
    }

    fn on_event(&self, event: &ExecutionEvent) -> Result<()> {
        send::send_notice(event)
    }

    fn action(&self, action: &Action) -> Result<Value> {
        match &*action.name {
            "edit_message" => actions::edit_message(action.arguments()?),
            "react" => actions::add_reaction(action.arguments()?),
            "add_labels" => actions::add_labels(action.arguments()?),
            "remove_label" => actions::remove_label(action.arguments()?),
            "close" => actions::close_issue(action.arguments()?),
            _ => Err(action.unsupported()),
        }
    }
}

chanbox_guest::export!(GitHub);
