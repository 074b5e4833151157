//! Ends a run: decides its item's state, stores it, and sends the last notice.

use std::sync::atomic::Ordering;

use super::{
    context::RunContext,
    failure_notices::{can_notify_now, get_failure_phase, plan_failure_notice},
    send_summary::{MAX_RESENDS, ReplyStatus},
    tool_calls::ToolExecutor,
};
use crate::{
    agent::{AgentError, RunEvent},
    contract::{NoticeKind, Phase},
    model::ItemState,
    scheduler::discard_stopped_input,
    store::{ClaimResult, NoticeState, RunProgress},
};

/// The way in which a run ended.
pub(super) enum RunExit {
    /// Dropped before the agent had its input.
    Unstarted,
    /// Dropped later, so its effects are unknown.
    Abandoned,
    Finished(Result<(), AgentError>),
}

/// The facts that determine an item's state.
struct RunFacts {
    has_side_effects: bool,
    is_stopping: bool,
    is_unanswered: bool,
}

impl RunExit {
    /// Input is requeued only if nothing was done about it and the cause lay elsewhere.
    fn decide_state(&self, facts: RunFacts) -> ItemState {
        use AgentError::{Cancelled, Outage, Storage, Unanswered};
        match self {
            Self::Unstarted => ItemState::Queued,
            Self::Abandoned | Self::Finished(Err(AgentError::Interrupted(_))) => ItemState::Interrupted,
            Self::Finished(Err(Cancelled)) if !facts.is_stopping => ItemState::Interrupted,
            Self::Finished(_) if facts.is_unanswered => ItemState::Unanswered,
            Self::Finished(Ok(())) => ItemState::Done,
            Self::Finished(Err(Outage { .. } | Storage(_) | Cancelled)) if !facts.has_side_effects => ItemState::Queued,
            Self::Finished(Err(Cancelled)) => ItemState::Interrupted,
            Self::Finished(Err(Unanswered(_))) => ItemState::Unanswered,
            Self::Finished(Err(_)) => ItemState::Failed,
        }
    }

    fn into_result(self) -> Result<(), AgentError> {
        if let Self::Finished(result) = self { result } else { Err(AgentError::Cancelled) }
    }
}

/// Returns the item's new state, which is still `Running` if it could not be stored.
pub(super) async fn end_run(executor: &ToolExecutor, mut exit: RunExit) -> ItemState {
    let ToolExecutor { context, transcript, progress, recorder, notifier, emitter, requests_resend, .. } = executor;
    let RunContext { services, lease, run_id, message, .. } = &**context;
    if emitter.has_observer_panicked() {
        exit = RunExit::Finished(Err(AgentError::Failed("the observer panicked".into())));
    }
    let sends = recorder.take_summary();
    let has_final_call = executor.has_final_call.load(Ordering::Relaxed);
    let has_side_effects = progress.has_side_effects();
    let is_stopping = lease.channel.stop.is_cancelled();
    let state = exit.decide_state(RunFacts { has_side_effects, is_stopping, is_unanswered: sends.is_unanswered() });
    let mut outcome = exit.into_result();

    let mut result = if sends.is_unanswered() {
        // The undelivered message of a failed run may be only a preamble, and its resend would hide that failure.
        let run_error = outcome.as_ref().err().filter(|error| match error {
            AgentError::Unanswered(_) => false,
            AgentError::Cancelled => !has_final_call,
            _ => true,
        });
        let is_resendable = *requests_resend && state == ItemState::Unanswered && run_error.is_none();
        let mut result = sends.build_unanswered_result(context, if is_resendable { MAX_RESENDS } else { 0 });
        if let Some(error) = run_error {
            result.note =
                format!("{}; the run then failed: {}", result.note, services.sanitize_for_log(&error.to_string()));
        }
        ClaimResult { state, ..result }
    } else {
        let note = outcome.as_ref().err().map(|error| services.sanitize_for_log(&error.to_string()));
        ClaimResult::new(&lease.claimed, state, note.unwrap_or_default())
    };
    apply_backoff(context, &outcome, &mut result).await;
    if lease.stop_signal.is_stopped() {
        discard_stopped_input(&mut result);
    }
    transcript.close_open_calls();
    // Input that the model rejected would otherwise be rejected again in every later request of the session.
    let keeps_rows = has_side_effects || matches!(result.state, ItemState::Done | ItemState::Unanswered);
    if keeps_rows {
        let RunProgress { rows, blobs, send_results } = progress.get_unsaved();
        result.progress.rows = rows;
        result.progress.send_results = send_results;
        result.progress.blobs.extend(blobs);
    }
    result.usage = transcript.get_usage().map(|tokens| (run_id.clone(), tokens));
    plan_failure_notice(context, &sends, &mut result);
    let sends_failure_notice = result.is_final_failure()
        && result.retry.notice == NoticeState::Due
        && can_notify_now(services, &lease.channel, &message.conversation_id);
    if sends_failure_notice {
        result.retry.notice = NoticeState::Attempted;
    }
    if result.state == ItemState::Done && !sends.has_effect && !context.is_operator_input() {
        tracing::info!(item = context.item_id().0, channel = %lease.channel.name, "the run completed and sent nothing");
    }
    log_result(context, &result);

    let mut state = result.state;
    let mut last_phase = select_last_phase(&result, &outcome);
    let note = result.note.clone();
    match lease.finish(result).await {
        Ok(()) if keeps_rows => transcript.cache_context(),
        Ok(()) => {}
        Err(error) => {
            state = ItemState::Running;
            last_phase = Some(Phase::Failed);
            outcome = Err(error.into());
        }
    }
    services.events.end_run(lease.session(), state, note);
    emitter.emit(RunEvent::Ended(outcome.as_ref().copied()));
    match last_phase {
        Some(phase) if sends_failure_notice && state != ItemState::Running => {
            let notice = (sends.reply == ReplyStatus::Delivered).then_some(NoticeKind::Incomplete);
            notifier.notify_failure(phase, notice).await;
        }
        Some(phase) => notifier.notify_phase(phase).await,
        None => {}
    }
    notifier.stop_typing().await;
    state
}

/// Reports the outcome to the scheduler, and delays or fails an item that an outage requeued.
async fn apply_backoff(context: &RunContext, outcome: &Result<(), AgentError>, result: &mut ClaimResult) {
    let lease = &context.lease;
    let scheduler = lease.scheduler();
    let describe = |error: &AgentError| context.services.sanitize_for_log(&error.to_string());
    match outcome {
        Err(error @ AgentError::Outage { retry_after, .. }) => {
            let is_input_at_fault = scheduler.record_model_outage(lease, describe(error), *retry_after);
            if result.state == ItemState::Queued && is_input_at_fault {
                result.state = ItemState::Failed;
                result.note = format!("this input keeps failing while other input succeeds: {}", result.note);
            } else if result.state == ItemState::Queued {
                result.delay = Some(scheduler.backoff().compute_delay(result.retry.failure_count, None));
                result.retry.failure_count += 1;
            }
        }
        Err(error @ AgentError::Storage(_)) => scheduler.record_run_store_failure(lease, describe(error)),
        Err(AgentError::Cancelled | AgentError::Interrupted(_)) => {}
        // This run may have ended before its first request.
        Err(_) if context.check_sender().is_err() => {}
        _ => scheduler.record_model_success(lease).await,
    }
}

/// An input that will be retried or resent without the operator has not failed, so the chat is not told that it has.
fn select_last_phase(result: &ClaimResult, outcome: &Result<(), AgentError>) -> Option<Phase> {
    match result.state {
        ItemState::Done => Some(Phase::Completed),
        ItemState::Queued if *outcome == Err(AgentError::Cancelled) => Some(Phase::Cancelled),
        state if result.is_final_failure() && result.retry.notice != NoticeState::Due => Some(get_failure_phase(state)),
        _ => None,
    }
}

pub(super) fn log_result(context: &RunContext, ClaimResult { state, note, delay, .. }: &ClaimResult) {
    let item = context.item_id().0;
    let reason = note.as_str();
    match (state, delay) {
        (ItemState::Done, _) => tracing::debug!(item, "the run completed"),
        (ItemState::Discarded, _) => tracing::info!(item, %reason, "the input was discarded"),
        (ItemState::Queued, Some(delay)) => {
            tracing::warn!(item, delay = format_args!("{delay:.1?}"), %reason, "the input stays queued");
        }
        (ItemState::Queued, None) => tracing::info!(item, %reason, "the input stays queued"),
        (_, Some(delay)) => tracing::warn!(item, delay = format_args!("{delay:.1?}"), %reason, "a resend is scheduled"),
        (_, None) => {
            tracing::warn!(item, %state, %reason, "the input was not answered, and runs again only if it is retried")
        }
    }
}
