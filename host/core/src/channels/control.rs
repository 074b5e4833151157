//! Executes `/stop`, `/help` and `/pair` during admission, so that they wait for no run, run slot or inbox capacity.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::handle::ChannelHandle;
use crate::{
    contract::{ChannelName, Message, Outbound, Verdict},
    events::EventBus,
    model::{AccountId, Chat, EventKind, HostId},
    sessions::{ControlCommand, STOPPED_NOTE, format_help, format_pair_reply, format_stop_reply},
    store::{NewCommand, StopRequest, Store, StoreError},
};

/// The reply to a control command. Its channel stays open until it is dropped.
pub(crate) struct CommandReply {
    pub channel: ChannelName,
    pub message: Outbound,
    _permit: OwnedSemaphorePermit,
    _channel_token: TaskTrackerToken,
}

pub(crate) struct CommandExecutor {
    pub store: Store,
    pub host: HostId,
    pub events: Arc<EventBus>,
    pub has_session_commands: bool,
    /// Bounded by each channel's `reply_permits`.
    pub replies: mpsc::UnboundedSender<CommandReply>,
}

impl CommandExecutor {
    /// Executes the command of an admitted sender, unless `message` is a redelivery. A code is already redeemed.
    pub(super) async fn execute_command(
        &self,
        handle: &ChannelHandle,
        account: AccountId,
        command: &ControlCommand,
        message: &Message,
    ) -> Result<Verdict, StoreError> {
        let stop = (*command == ControlCommand::Stop).then(|| StopRequest {
            chat: Chat { channel: handle.name.clone(), conversation_id: message.conversation_id.clone() },
            sender_id: message.sender_id.clone(),
            thread_id: message.thread_id.clone(),
            note: STOPPED_NOTE.into(),
        });
        let new_command = NewCommand { host: self.host, account, message_id: message.id.clone(), stop };
        let Some(stopped_sessions) = self.store.admit_command(new_command).await? else {
            return Ok(Verdict::Duplicate);
        };
        stopped_sessions.iter().for_each(|session| self.events.publish(session, EventKind::Session));
        let text = match command {
            ControlCommand::Stop => format_stop_reply(!stopped_sessions.is_empty()),
            ControlCommand::Help => format_help(self.has_session_commands),
            ControlCommand::Pair(_) => format_pair_reply(handle.allows_sender(&message.sender_id)),
        };
        self.queue_reply(handle, message, text);
        Ok(Verdict::Accepted)
    }

    fn queue_reply(&self, handle: &ChannelHandle, Message { conversation_id, thread_id, .. }: &Message, text: String) {
        let is_queued = handle.reply_permits.clone().try_acquire_owned().is_ok_and(|permit| {
            let reply = CommandReply {
                channel: handle.name.clone(),
                message: Outbound { thread_id: thread_id.clone(), ..Outbound::text(conversation_id, text) },
                _permit: permit,
                _channel_token: handle.runs.token(),
            };
            self.replies.send(reply).is_ok()
        });
        if !is_queued && handle.try_acquire_log_permit() {
            tracing::warn!(channel = %handle.name, "dropped a command's reply: too many are pending, or the host is stopping");
        }
    }
}
