//! The identity and the authority of one run.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    progress::ProgressBuffer,
    send_recorder::{RecordedClaim, SendRecorder},
    services::RunServices,
};
use crate::{
    agent::AgentError,
    contract::Message,
    dispatch::{CallContext, ChannelOperation, Invocation},
    model::{Chat, ItemId, RunId},
    scheduler::ItemLease,
};

pub(super) struct RunContext {
    pub services: Arc<RunServices>,
    pub lease: ItemLease,
    pub message: Message,
    pub run_id: RunId,
    /// The only chat that the run may reach.
    pub owner: Option<Chat>,
    pub cancel: CancellationToken,
}

impl RunContext {
    pub fn new(services: Arc<RunServices>, lease: ItemLease, message: Message) -> Self {
        let mut owner = lease.claimed.session.owner.clone();
        // Input that was admitted to a shared session gains no authority from running under per-chat routing.
        if owner.is_none() && !lease.channel.is_local && services.routing.is_per_chat() {
            owner =
                Some(Chat { channel: lease.channel.name.clone(), conversation_id: message.conversation_id.clone() });
        }
        Self { cancel: lease.stop_signal.cancel.clone(), run_id: RunId::generate(), services, lease, message, owner }
    }

    pub fn item_id(&self) -> ItemId {
        self.lease.claimed.item.id
    }

    pub fn is_operator_input(&self) -> bool {
        self.lease.channel.is_local
    }

    pub fn has_operator_authority(&self) -> bool {
        self.is_operator_input() && self.owner.is_none()
    }

    /// Fails if the sender has been revoked since the input was admitted.
    pub fn check_sender(&self) -> Result<(), AgentError> {
        if self.lease.channel.allows_message(&self.message) {
            return Ok(());
        }
        Err(AgentError::Failed("the sender is no longer admitted".into()))
    }

    /// Picks up a revocation by another process. If the store fails, the cached admission applies.
    pub async fn refresh_sender(&self) {
        let _ = self.lease.channel.refresh_senders(&[&self.message.sender_id]).await;
    }

    /// Fails if the run must not start another tool.
    pub fn check_active(&self) -> Result<(), AgentError> {
        if self.cancel.is_cancelled() { Err(AgentError::Cancelled) } else { self.check_sender() }
    }

    /// Returns the timeout of the approval that a call needs, or `None` if it needs none.
    ///
    /// The owner's channel is looked up by name, since the operator's input may start while it is still opening.
    pub fn get_approval_timeout(&self, operation: Option<ChannelOperation>) -> Option<Duration> {
        let allows_auto_reply = self.owner.as_ref().is_none_or(|owner| {
            self.services.registry.get(owner.channel.as_str()).is_some_and(|channel| channel.policy().auto_reply)
        });
        self.services.approval_policy.get_timeout(operation, allows_auto_reply)
    }

    pub fn create_recorder(&self, progress: Arc<ProgressBuffer>, run_id: RunId) -> Arc<SendRecorder> {
        let origin =
            Chat { channel: self.lease.channel.name.clone(), conversation_id: self.message.conversation_id.clone() };
        let claim = RecordedClaim { token: self.lease.claimed.token.clone(), run_id, origin, progress };
        Arc::new(SendRecorder::new(self.services.clone(), Some(claim)))
    }

    pub fn create_call_context(&self, recorder: &Arc<SendRecorder>, invocation: Invocation) -> CallContext {
        CallContext {
            cancel: self.cancel.clone(),
            owner: self.owner.clone(),
            recorder: Some(recorder.clone()),
            invocation,
            draft: None,
        }
    }
}
