//! Sends a run's execution events and typing state to the one conversation that may see them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{context::RunContext, send_summary::is_transient, services::RunServices, typing::TypingIndicator};
use crate::{
    channels::ChannelHandle,
    contract::{Activity, Capability, ChannelError, ExecutionEvent, Message, NoticeKind, Phase},
    model::{Approval, InboxItem, ItemId, ToolCall, ToolStep},
    redact::Summary,
    util::MAX_RETRY_AFTER,
};

/// The timeout of the one attempt at a notice, or at a change of typing.
pub(super) const NOTICE_TIMEOUT: Duration = Duration::from_secs(2);
/// The same for a notice whose loss would leave someone waiting: an approval prompt, or a failure notice.
pub(super) const ESSENTIAL_NOTICE_TIMEOUT: Duration = Duration::from_secs(10);

const NOTICE_RETRY_DELAY: Duration = Duration::from_secs(30);
/// A failure notice is not attempted again once its item has been unchanged for this long.
const MAX_NOTICE_AGE: Duration = Duration::from_hours(6);

/// A longer call id or tool name is omitted.
const MAX_LABEL_BYTES: usize = 512;

/// The conversation that the input came from, or the session's owner if it came from the operator.
pub(super) struct NotificationTarget {
    pub channel: Arc<ChannelHandle>,
    conversation_id: String,
    thread_id: String,
    _channel_token: TaskTrackerToken,
}

impl NotificationTarget {
    fn select(context: &RunContext) -> Option<Self> {
        let create_target = |channel: Arc<ChannelHandle>, conversation_id: &str, thread_id: &str| Self {
            _channel_token: channel.runs.token(),
            channel,
            conversation_id: conversation_id.into(),
            thread_id: thread_id.into(),
        };
        match &context.owner {
            Some(owner) if context.is_operator_input() => {
                let target =
                    create_target(context.services.registry.get(owner.channel.as_str())?, &owner.conversation_id, "");
                (!target.channel.stop.is_cancelled() && target.channel.instance().is_open()).then_some(target)
            }
            _ => Some(create_target(
                context.lease.channel.clone(),
                &context.message.conversation_id,
                &context.message.thread_id,
            )),
        }
    }

    fn has_notices_enabled(&self) -> bool {
        self.channel.policy().notices && self.channel.supports(Capability::Notices)
    }

    pub fn can_approve(&self) -> bool {
        self.channel.policy().chat_approvals && self.channel.supports(Capability::Approvals)
    }
}

pub(super) struct Notifier {
    context: Arc<RunContext>,
    pub target: Option<NotificationTarget>,
    typing: Mutex<Option<TypingIndicator>>,
    has_reported_wait: AtomicBool,
}

impl Notifier {
    pub fn new(context: Arc<RunContext>) -> Self {
        Self {
            target: NotificationTarget::select(&context),
            context,
            typing: Mutex::default(),
            has_reported_wait: AtomicBool::new(false),
        }
    }

    pub fn start_typing(&self) {
        let Some(target) = self.target.as_ref().filter(|target| target.channel.supports(Capability::Typing)) else {
            return;
        };
        let activity = Activity {
            conversation_id: target.conversation_id.clone(),
            thread_id: target.thread_id.clone(),
            session_id: self.context.lease.session().to_string(),
            active: true,
        };
        *self.typing.lock() = Some(TypingIndicator::start(target.channel.clone(), activity));
    }

    pub async fn stop_typing(&self) {
        let typing = self.typing.lock().take();
        if let Some(typing) = typing {
            typing.stop().await;
        }
    }

    pub async fn notify_phase(&self, phase: Phase) {
        if let Some(target) = self.get_enabled_target() {
            send_notice(&target.channel, self.build_event(target, phase), NOTICE_TIMEOUT).await;
        }
    }

    /// Sends the failure notice, even if notices are disabled.
    pub async fn notify_failure(&self, phase: Phase, notice: Option<NoticeKind>) {
        if let Some(target) = &self.target {
            let event = ExecutionEvent { notice, ..self.build_event(target, phase) };
            send_failure_notice(&self.context.services, &target.channel, self.context.item_id(), event).await;
        }
    }

    pub async fn notify_tool(&self, call: &ToolCall, step: ToolStep) {
        if let Some(target) = self.get_enabled_target() {
            send_notice(&target.channel, self.build_tool_event(target, call, step), NOTICE_TIMEOUT).await;
        }
    }

    /// If the chat may decide `approval`, this is a prompt, which is sent even if notices are disabled. Otherwise a
    /// chat without notices is told once that its run is waiting, without the tool call.
    pub async fn notify_waiting(&self, call: &ToolCall, approval: &Approval) {
        let step = ToolStep::WaitingForApproval;
        let Some(target) = &self.target else { return };
        let event = if approval.chat.is_some() {
            ExecutionEvent { approval_id: approval.id.clone(), ..self.build_tool_event(target, call, step) }
        } else if target.has_notices_enabled() {
            return self.notify_tool(call, step).await;
        } else if target.channel.policy().failure_notices
            && target.channel.supports(Capability::Notices)
            && !self.context.is_operator_input()
            && !self.has_reported_wait.swap(true, Ordering::Relaxed)
        {
            self.build_event(target, Phase::WaitingForApproval)
        } else {
            return;
        };
        send_notice(&target.channel, event, ESSENTIAL_NOTICE_TIMEOUT).await;
    }

    fn get_enabled_target(&self) -> Option<&NotificationTarget> {
        self.target.as_ref().filter(|target| target.has_notices_enabled())
    }

    fn build_tool_event(&self, target: &NotificationTarget, call: &ToolCall, step: ToolStep) -> ExecutionEvent {
        let guard = self.context.services.dispatcher.guard();
        let to_label =
            |text: &str| if text.len() > MAX_LABEL_BYTES { String::new() } else { guard.mask_str(text).into_owned() };
        let summarize = || {
            serde_json::from_str(&call.arguments).map(|arguments| Summary::new(&arguments, &guard)).unwrap_or_default()
        };
        let (phase, tool_arguments, tool_failed) = match step {
            ToolStep::Requested => (Phase::ToolRequested, summarize(), false),
            ToolStep::WaitingForApproval => (Phase::WaitingForApproval, summarize(), false),
            ToolStep::Completed { failed } => (Phase::ToolCompleted, Summary::default(), failed),
        };
        ExecutionEvent {
            call_id: to_label(&call.id),
            tool_name: to_label(&call.name),
            tool_arguments,
            tool_failed,
            ..self.build_event(target, phase)
        }
    }

    fn build_event(&self, target: &NotificationTarget, phase: Phase) -> ExecutionEvent {
        ExecutionEvent {
            conversation_id: target.conversation_id.clone(),
            thread_id: target.thread_id.clone(),
            run_id: self.context.run_id.to_string(),
            ..build_item_event(&self.context.lease.claimed.item, &self.context.message, phase)
        }
    }
}

/// Builds an event for the conversation that `message` came from, with no run or tool call.
pub(super) fn build_item_event(item: &InboxItem, message: &Message, phase: Phase) -> ExecutionEvent {
    ExecutionEvent {
        phase,
        conversation_id: message.conversation_id.clone(),
        thread_id: message.thread_id.clone(),
        session_id: item.session.to_string(),
        run_id: String::new(),
        activation_id: format!("channel-inbox:{}", item.id),
        message_id: message.id.clone(),
        call_id: String::new(),
        tool_name: String::new(),
        tool_arguments: Summary::default(),
        tool_failed: false,
        approval_id: String::new(),
        notice: None,
    }
}

/// Makes one attempt. If the notice provably did not arrive, it becomes due again, after a delay for its whole channel.
pub(super) async fn send_failure_notice(
    services: &RunServices,
    channel: &ChannelHandle,
    item: ItemId,
    event: ExecutionEvent,
) {
    let Some(error) = send_notice(channel, event, ESSENTIAL_NOTICE_TIMEOUT).await else { return };
    let delay = error.retry_after.unwrap_or(NOTICE_RETRY_DELAY).min(MAX_RETRY_AFTER);
    services.notice_retry_times.lock().insert(channel.name.clone(), Instant::now() + delay);
    if let Err(error) = services.store.restore_due_notice(item, MAX_NOTICE_AGE).await {
        tracing::warn!(item = item.0, %error, "an undelivered failure notice was not kept");
    }
}

/// Returns the error of a notice that provably did not arrive, and may succeed later.
///
/// Cancelling the run does not interrupt this. An error's text is the connector's, and is not logged.
pub(super) async fn send_notice(
    channel: &ChannelHandle,
    event: ExecutionEvent,
    timeout: Duration,
) -> Option<ChannelError> {
    let event = &event;
    let sending = channel.call_channel(|channel| async move { channel.on_event(event).await });
    let result = tokio::time::timeout(timeout, sending).await;
    if !matches!(result, Ok(Ok(()))) {
        tracing::debug!(channel = %channel.name, phase = ?event.phase, "a notice failed");
    }
    result.ok()?.err().filter(is_transient)
}
