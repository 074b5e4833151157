//! Inbound and outbound Standard Webhooks. The host verifies and signs, so the connector receives neither key.

mod inbound;
mod send;

use chanbox_guest::{Connector, Delivery, Entry, Error, ExecutionEvent, Outbound, Result, WebhookRequest};
use serde::Deserialize;

/// The `type` of a chat message to the agent.
const MESSAGE_EVENT_TYPE: &str = "chanbox.message";
/// The `type` of the agent's messages.
const REPLY_EVENT_TYPE: &str = "chanbox.reply";
/// The `type` of the host's failure notices.
const NOTICE_EVENT_TYPE: &str = "chanbox.notice";

/// The channel's config.
#[derive(Deserialize)]
struct Webhook {
    url: Option<String>,
}

impl Connector for Webhook {
    fn webhook(&self, request: &WebhookRequest) -> Result<Vec<Entry>> {
        Ok(Vec::from_iter(inbound::parse_request(request)))
    }

    fn send(&self, message: &Outbound) -> Result<Delivery> {
        let missing_url =
            || Error::failed("this channel is receive-only; to send, set `url` and `send_secret` in its config");
        send::send_message(self.url.as_deref().ok_or_else(missing_url)?, message)
    }

    fn on_event(&self, event: &ExecutionEvent) -> Result<()> {
        self.url.as_deref().map_or(Ok(()), |url| send::send_notice(url, event))
    }
}

chanbox_guest::export!(Webhook);
