use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    ActivityState, Attachment, Connection, Context, Delivery, Entry, Error, ExecutionEvent, File, Outbound, Result,
    WebhookRequest,
};

/// A connector. Implement the methods that the manifest's `capabilities` declare.
///
/// The type is also the connector's config: each call deserializes it from the channel's `config`.
#[expect(unused_variables, reason = "the parameter names document the methods")]
pub trait Connector: DeserializeOwned {
    /// Validates the credentials and identifies the account. The host calls this first, and later calls read its result
    /// from [`host::connection`](crate::host::connection).
    fn open(&self) -> Result<Connection> {
        Ok(Connection::new("default"))
    }

    /// Releases resources. The host calls this last, even if `open` failed.
    fn close(&self) -> Result<()> {
        Ok(())
    }

    /// Passes events to [`inbox::receive`](crate::inbox::receive), starting after the last committed `cursor`.
    ///
    /// After an error that is not [fatal](Error::fatal), the host restarts it with backoff. Success means that a finite
    /// source has ended.
    fn listen(&self, cursor: Option<String>) -> Result<()> {
        Err(Error::unsupported("listening"))
    }

    /// Makes one send attempt. See [`deliver`](crate::deliver).
    fn send(&self, message: &Outbound) -> Result<Delivery> {
        Err(Error::unsupported("sending"))
    }

    /// Executes one of the manifest's actions. The result is returned to the caller.
    fn action(&self, action: &Action) -> Result<Value> {
        Err(action.unsupported())
    }

    /// Reports a run's progress in the chat, with at most one effect request. See [`notice`](crate::notice).
    fn on_event(&self, event: &ExecutionEvent) -> Result<()> {
        Ok(())
    }

    /// Shows or hides the typing indicator. The host calls this once per `activity_interval` in the manifest.
    fn activity(&self, state: &ActivityState) -> Result<()> {
        Ok(())
    }

    /// Downloads an attachment of an inbound message.
    fn fetch_attachment(&self, attachment: &Attachment) -> Result<File> {
        Err(Error::unsupported("downloads"))
    }

    /// Parses a webhook request that the host has verified. The host commits the entries, then responds.
    fn webhook(&self, request: &WebhookRequest) -> Result<Vec<Entry>> {
        Err(Error::unsupported("webhooks"))
    }

    /// Shows the start of a reply, with at most one request. Edits the message [`Outbound::draft_message_id`] if there
    /// is one, and otherwise begins the draft.
    fn update_draft(&self, draft: &Outbound) -> Result<()> {
        Err(Error::unsupported("drafts"))
    }

    /// Deletes the message [`Outbound::draft_message_id`], with at most one request.
    fn delete_draft(&self, draft: &Outbound) -> Result<()> {
        Err(Error::unsupported("drafts"))
    }
}

/// An invocation of one of the manifest's actions.
#[derive(Clone, Debug)]
pub struct Action {
    /// The action's key under `[actions]`.
    pub name: String,
    pub(crate) arguments: String,
}

impl Action {
    /// Deserializes the arguments, which the host has validated against the action's schema.
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        parse_json_object(&self.arguments).context("cannot parse the action's arguments")
    }

    /// Returns the error for an action name that the connector does not implement.
    pub fn unsupported(&self) -> Error {
        Error::unsupported(&format!("the action `{}`", self.name))
    }
}

impl Connection {
    /// Creates a connection for the stable id `account_id`.
    pub fn new(account_id: impl Into<String>) -> Self {
        Self { account_id: account_id.into(), ..Self::default() }
    }

    /// Sets the `state` that later instances need, such as the bot's name.
    #[must_use]
    pub fn with_state(self, state: impl Into<String>) -> Self {
        Self { state: state.into(), ..self }
    }
}

/// Deserializes a JSON object of the contract, where the empty string is equivalent to `{}`.
pub(crate) fn parse_json_object<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(if json.is_empty() { "{}" } else { json })
}
