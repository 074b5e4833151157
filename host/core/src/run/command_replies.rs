//! Sends the replies to control commands. They belong to no inbox item, so each gets one recorded attempt.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::{send_recorder::SendRecorder, services::RunServices};
use crate::{channels::CommandReply, dispatch::CallContext};

/// Returns once the listener is stopping and every queued reply has a task.
pub(crate) async fn send_command_replies(services: Arc<RunServices>, mut replies: UnboundedReceiver<CommandReply>) {
    while let Some(Some(reply)) = services.shutdown.stop.run_until_cancelled(replies.recv()).await {
        services.shutdown.spawn(send_reply(services.clone(), reply));
    }
    replies.close();
    while let Some(reply) = replies.recv().await {
        services.shutdown.spawn(send_reply(services.clone(), reply));
    }
}

async fn send_reply(services: Arc<RunServices>, reply: CommandReply) {
    let context = CallContext {
        cancel: services.shutdown.cancel.child_token(),
        recorder: Some(Arc::new(SendRecorder::without_claim(services.clone()))),
        ..CallContext::default()
    };
    if let Err(error) = services.dispatcher.send(reply.channel.as_str(), reply.message.clone(), &context).await {
        let error = services.sanitize_for_log(&error.to_string());
        tracing::warn!(channel = %reply.channel, %error, "a command's reply failed");
    }
}
