//! The items that the host handles without the model. They are serialized with the session's runs, and add no transcript rows.

use std::sync::Arc;

use super::{
    context::RunContext,
    ending::log_result,
    failure_notices::plan_failure_notice,
    progress::ProgressBuffer,
    send_recorder::SendRecorder,
    send_summary::{MAX_RESENDS, ReplyStatus, is_transient},
    transcript::RunTranscript,
};
use crate::{
    agent::{Agent, AgentError},
    contract::{Message, Outbound},
    dispatch::Invocation,
    model::{Chat, EventKind, ItemState, RunId, UndeliveredMessage},
    scheduler::discard_stopped_input,
    sessions::{COMPACTED_REPLY, MAX_LISTED_SESSIONS, NOT_COMPACTED_REPLY, format_session, format_session_list},
    store::{ClaimResult, StoreError},
};

pub(super) enum HostTask {
    /// Fails the item for this reason.
    Reject(String),
    Resend,
    Answer(String),
    Compact,
    ShowSession,
    ListSessions,
}

pub(super) async fn run_host_task(context: RunContext, task: HostTask, agent: Option<Arc<dyn Agent>>) {
    context.lease.begin_work().await;
    let claimed = &context.lease.claimed;
    let progress = Arc::new(ProgressBuffer::default());
    let recorder = context.create_recorder(progress.clone(), RunId::default());
    let mut usage = None;
    let resends_left = if matches!(task, HostTask::Resend) { claimed.retry.resends_left } else { MAX_RESENDS };
    let outcome = match task {
        HostTask::Reject(reason) => Err(AgentError::Failed(reason)),
        HostTask::Resend => resend_messages(&context, &recorder).await,
        HostTask::Answer(text) => send_answer(&context, &recorder, Ok(text)).await,
        HostTask::ShowSession => send_answer(&context, &recorder, describe_session(&context).await).await,
        HostTask::ListSessions => send_answer(&context, &recorder, list_sessions(&context).await).await,
        HostTask::Compact => {
            let transcript = RunTranscript::new(
                &context.services,
                context.lease.session(),
                &claimed.session,
                None,
                progress.clone(),
            );
            let compacted = match agent {
                Some(agent) => transcript.run_compaction(&*agent).await,
                None => Err(AgentError::Failed("this host has no agent that can compact".into())),
            };
            usage = transcript.get_usage().map(|tokens| (RunId::default(), tokens));
            let text = if compacted.is_ok() { COMPACTED_REPLY } else { NOT_COMPACTED_REPLY };
            compacted.and(send_answer(&context, &recorder, Ok(text.into())).await)
        }
    };

    let sends = recorder.take_summary();
    let mut result = match outcome {
        _ if sends.is_unanswered() => sends.build_unanswered_result(&context, resends_left),
        Ok(()) => ClaimResult { undelivered: Vec::new(), ..ClaimResult::new(claimed, ItemState::Done, "") },
        Err(error) => {
            let note = context.services.sanitize_for_log(&error.to_string());
            let mut result = ClaimResult::new(claimed, ItemState::Failed, note);
            if sends.has_effect {
                result.undelivered.clear();
            }
            result
        }
    };
    if context.lease.stop_signal.is_stopped() {
        discard_stopped_input(&mut result);
    }
    result.progress.send_results = progress.get_unsaved().send_results;
    result.usage = usage;
    if sends.reply == ReplyStatus::None || sends.is_unanswered() {
        plan_failure_notice(&context, &sends, &mut result);
    }
    log_result(&context, &result);
    let _ = context.lease.finish(result).await;
    context.services.events.publish(context.lease.session(), EventKind::Session);
}

/// The operator's commands get no message, since the interfaces show their effect.
async fn send_answer(
    context: &RunContext,
    recorder: &Arc<SendRecorder>,
    text: Result<String, StoreError>,
) -> Result<(), AgentError> {
    let text = text?;
    if context.is_operator_input() {
        return Ok(());
    }
    let Message { conversation_id, thread_id, .. } = &context.message;
    let message = Outbound { thread_id: thread_id.clone(), ..Outbound::text(conversation_id, text) };
    let call_context = context.create_call_context(recorder, Invocation::default());
    let sent = context.services.dispatcher.send(context.lease.channel.name.as_str(), message, &call_context).await;
    sent.map(drop).map_err(|error| AgentError::Failed(format!("the answer was not sent: {error}")))
}

async fn describe_session(context: &RunContext) -> Result<String, StoreError> {
    Ok(format_session(&context.services.store.get_session(context.lease.session()).await?))
}

async fn list_sessions(context: &RunContext) -> Result<String, StoreError> {
    let chat =
        Chat { channel: context.lease.channel.name.clone(), conversation_id: context.message.conversation_id.clone() };
    Ok(format_session_list(&context.services.store.list_chat_sessions(chat, MAX_LISTED_SESSIONS).await?))
}

/// Attempts each undelivered message once, in order. After a transient failure, the rest stay undelivered.
async fn resend_messages(context: &RunContext, recorder: &Arc<SendRecorder>) -> Result<(), AgentError> {
    let messages = &context.lease.claimed.item.undelivered;
    let blob_ids = messages.iter().flat_map(|message| &message.files).map(|file| file.id.clone()).collect();
    let contents = context.services.store.load_blobs(blob_ids).await?;
    let call_context = context.create_call_context(recorder, Invocation::default());
    let mut last_error = None;
    for UndeliveredMessage { channel, message, files } in messages {
        let mut message = message.clone();
        for (file, blob) in message.files.iter_mut().zip(files) {
            file.bytes = contents.get(&blob.id).cloned().unwrap_or_default();
        }
        if let Some(error) = last_error.as_ref().filter(|error| is_transient(error)) {
            recorder.keep_unattempted(channel, message, error);
            continue;
        }
        let attempt_count = recorder.count_attempts();
        if let Err(error) = context.services.dispatcher.send(channel.as_str(), message.clone(), &call_context).await {
            // The recorder does not see a message that fails validation, as when its channel has been removed.
            if recorder.count_attempts() == attempt_count {
                recorder.keep_unattempted(channel, message, &error);
            }
            last_error = Some(error);
        }
    }
    last_error.map_or(Ok(()), |error| Err(AgentError::Unanswered(format!("the resend failed: {error}"))))
}
