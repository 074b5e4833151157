//! Shows a run's text in the originating chat while the agent writes it, until a send replaces it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::task_tracker::TaskTrackerToken,
};

use super::context::RunContext;
use crate::{
    agent::{ReplyMode, RunEvent},
    channels::ChannelHandle,
    contract::{Capability, ChannelError, Draft, ErrorKind, Format, Outbound, Outcome},
    dispatch::{ChannelOperation, DraftSlot},
    model::SEND_TOOL,
    redact::StreamMasker,
    util::JsonObject,
};

/// A reply that completes within this time of its first text has no draft, and so costs no extra request.
const INITIAL_DELAY: Duration = Duration::from_millis(150);
/// The delay before an update that the channel's limits postponed is tried again.
const POSTPONED_UPDATE_DELAY: Duration = Duration::from_millis(250);
/// The time for which a send waits for an update in flight. It then posts a new message instead.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A delay that the service requests after an update also applies to the reply. After a longer one, the reply is
/// posted as a new message without waiting, since services commonly limit edits separately.
const MAX_UPDATE_RETRY_AFTER: Duration = Duration::from_secs(5);
const MAX_DELETION_ATTEMPTS: usize = 3;
const DEFAULT_DELETION_DELAY: Duration = Duration::from_secs(1);
const MAX_DELETION_DELAY: Duration = Duration::from_mins(2);
/// More than one message holds on any platform. Later text is not buffered.
const MAX_TEXT_BYTES: usize = 64 << 10;
const NO_REPLY: &str = "NO_REPLY";

/// Turns a run's text events into drafts, one for each stretch of text between tool calls.
pub(super) struct DraftStream {
    context: Arc<RunContext>,
    reply_mode: ReplyMode,
    state: Mutex<StreamState>,
}

#[derive(Default)]
struct StreamState {
    /// Never flushed: text that may be the start of a secret is shown only by the send, which checks all of it.
    masker: StreamMasker,
    /// The masked text since the last tool call.
    text: String,
    /// The text length of the run's latest send. Shorter text after it is usually a repetition or a confirmation, which
    /// the agent does not send.
    sent_text_bytes: usize,
    task: Option<TaskHandle>,
}

/// Dropping this ends the updates, and deletes the draft unless a send has replaced it.
struct TaskHandle {
    updates: Option<UpdateHandle>,
    _release_guard: DropGuard,
}

struct UpdateHandle {
    text: watch::Sender<String>,
    /// Resolves once `text` is dropped and no update is in flight. Closed if no send may replace the draft.
    slot: oneshot::Receiver<Arc<DraftSlot>>,
}

impl DraftStream {
    /// Also deletes the draft that a crash of the item's previous run left.
    pub fn new(context: Arc<RunContext>, reply_mode: ReplyMode) -> Self {
        if let Some(message_id) = context.lease.claimed.stale_draft_id.clone() {
            let task = DraftTask::new(&context);
            context
                .services
                .shutdown
                .spawn(async move { task.delete_draft(&Draft { message_id, ..Draft::generate() }).await });
        }
        Self { context, reply_mode, state: Mutex::default() }
    }

    pub fn handle_event(&self, event: RunEvent<'_>) {
        match event {
            RunEvent::Text(chunk) if self.reply_mode == ReplyMode::Text => self.push_text(chunk),
            RunEvent::ToolCall(call) if call.name == SEND_TOOL => {}
            RunEvent::TextDiscarded | RunEvent::ToolCall(_) | RunEvent::ToolResult(_) | RunEvent::Ended(_) => {
                self.discard_text();
            }
            _ => {}
        }
    }

    /// Deletes the draft in the background. Later text begins a new one.
    pub fn discard_text(&self) {
        let mut state = self.state.lock();
        *state = StreamState { sent_text_bytes: state.sent_text_bytes, ..StreamState::default() };
    }

    /// Ends the updates, and returns the draft if the `channel_send` with these `arguments` may replace it.
    pub async fn prepare_send(&self, arguments: &JsonObject) -> Option<Arc<DraftSlot>> {
        if self.reply_mode != ReplyMode::Text {
            return None;
        }
        let UpdateHandle { text, slot } = {
            let mut state = self.state.lock();
            state.sent_text_bytes = arguments.get("text").and_then(|text| text.as_str()).map_or(0, str::len);
            state.task.as_mut()?.updates.take()?
        };
        drop(text);
        timeout(HANDOVER_TIMEOUT, slot).await.ok()?.ok()
    }

    fn push_text(&self, chunk: &str) {
        let channel = &self.context.lease.channel;
        if channel.is_local || !channel.supports(Capability::Drafts) {
            return;
        }
        let mut state = self.state.lock();
        let StreamState { masker, text, sent_text_bytes, task } = &mut *state;
        if text.len() >= MAX_TEXT_BYTES {
            return;
        }
        text.push_str(&masker.push(chunk, &self.context.services.dispatcher.guard()));
        let visible = text.trim();
        if may_be_no_reply(visible) || visible.len() <= *sent_text_bytes {
            return;
        }
        if task.is_none() && is_draft_allowed(&self.context) {
            *task = Some(DraftTask::spawn(&self.context));
        }
        if let Some(TaskHandle { updates: Some(updates), .. }) = task {
            updates.text.send_if_modified(|shown| {
                // The visible text only grows.
                let addition = &visible[shown.len()..];
                shown.push_str(addition);
                !addition.is_empty()
            });
        }
    }
}

/// Returns true if `text` is the start of [`NO_REPLY`], ignoring the quotes, emphasis and punctuation that models add.
fn may_be_no_reply(text: &str) -> bool {
    NO_REPLY
        .starts_with(text.trim_matches(|character: char| character.is_whitespace() || character.is_ascii_punctuation()))
}

/// A draft is visible before any check of a send, so the run must be free to reply without an approval.
fn is_draft_allowed(context: &RunContext) -> bool {
    let channel = &context.lease.channel;
    let is_own_chat = (context.owner.as_ref())
        .is_none_or(|owner| owner.channel == channel.name && owner.conversation_id == context.message.conversation_id);
    is_own_chat
        && channel.policy().stream
        && context.check_active().is_ok()
        && context.get_approval_timeout(Some(ChannelOperation::Send)).is_none()
}

/// Makes the calls for one draft, so that none of them blocks the run.
struct DraftTask {
    /// Weak, so that a slow call does not extend the run's lease.
    context: Weak<RunContext>,
    channel: Arc<ChannelHandle>,
    /// The destination, thread and format.
    recipient: Outbound,
    _channel_token: TaskTrackerToken,
}

impl DraftTask {
    fn new(context: &Arc<RunContext>) -> Self {
        let channel = context.lease.channel.clone();
        let recipient = Outbound {
            destination: context.message.conversation_id.clone(),
            thread_id: context.message.thread_id.clone(),
            format: if channel.supports(Capability::Markdown) { Format::Markdown } else { Format::Plain },
            ..Outbound::default()
        };
        Self { context: Arc::downgrade(context), _channel_token: channel.runs.token(), channel, recipient }
    }

    fn spawn(context: &Arc<RunContext>) -> TaskHandle {
        let (text, text_receiver) = watch::channel(String::new());
        let (slot_sender, slot) = oneshot::channel();
        let released = CancellationToken::new();
        let handle =
            TaskHandle { updates: Some(UpdateHandle { text, slot }), _release_guard: released.clone().drop_guard() };
        context.services.shutdown.spawn(Self::new(context).run(text_receiver, slot_sender, released));
        handle
    }

    async fn run(
        self,
        text: watch::Receiver<String>,
        slot_sender: oneshot::Sender<Arc<DraftSlot>>,
        released: CancellationToken,
    ) {
        let mut draft = Draft::generate();
        let is_replaceable = self.send_updates(&mut draft, text).await;
        if draft.message_id.is_empty() {
            return;
        }
        let slot = Arc::new(DraftSlot::new(self.channel.name.clone(), self.recipient.clone(), draft));
        if is_replaceable {
            let _ = slot_sender.send(slot.clone());
        } else {
            drop(slot_sender);
        }
        released.cancelled().await;
        if let Some(draft) = slot.take_draft() {
            self.delete_draft(&draft).await;
        }
    }

    /// Shows each new `text` until its sender is dropped. Returns true if a send may then edit the draft's message.
    async fn send_updates(&self, draft: &mut Draft, mut text: watch::Receiver<String>) -> bool {
        let destination = &self.recipient.destination;
        let mut delay = INITIAL_DELAY;
        while !draft.is_full {
            let mut closure_receiver = text.clone();
            let closure = async move { while closure_receiver.changed().await.is_ok() {} };
            let next_text = async {
                sleep(delay).await;
                text.changed().await
            };
            tokio::select! {
                biased;
                () = closure => break,
                _ = next_text => {}
            }
            if text.has_changed().is_err() || !self.context.upgrade().is_some_and(|context| is_draft_allowed(&context))
            {
                break;
            }
            let binding = self.channel.instance().binding.clone();
            let Some(_permit) = binding.try_acquire_draft_update(destination) else {
                text.mark_changed();
                delay = POSTPONED_UPDATE_DELAY;
                continue;
            };
            let message = &Outbound { text: text.borrow_and_update().clone(), ..self.recipient.clone() };
            let had_message = !draft.message_id.is_empty();
            let state = &mut *draft;
            let update = self.channel.call_channel(|channel| async move { channel.update_draft(state, message).await });
            let result = call_with_timeout(update).await;
            if !had_message && !draft.message_id.is_empty() {
                self.save_message_id(draft).await;
            }
            delay = binding.descriptor.draft_limits.interval;
            let Err(error) = result else { continue };
            tracing::debug!(channel = %self.channel.name, kind = ?error.kind, outcome = ?error.outcome, "draft update failed");
            match error.retry_after {
                // The service may still apply that update, which would overwrite the reply.
                _ if error.outcome == Outcome::Unknown => return false,
                Some(retry_after) if retry_after > MAX_UPDATE_RETRY_AFTER => return false,
                Some(retry_after) => binding.record_draft_retry_after(destination, retry_after),
                None => break,
            }
            text.mark_changed();
        }
        true
    }

    /// Lets the item's next run delete the draft if this host crashes.
    async fn save_message_id(&self, draft: &Draft) {
        let get_claim =
            |context: Arc<RunContext>| (context.services.store.clone(), context.lease.claimed.token.clone());
        let Some((store, token)) = self.context.upgrade().map(get_claim) else { return };
        if let Err(error) = store.save_draft_id(&token, draft.message_id.clone()).await {
            tracing::debug!(channel = %self.channel.name, %error, "the draft's message id was not stored");
        }
    }

    /// A deletion is idempotent, so unlike a send it is retried after a transient failure.
    async fn delete_draft(&self, draft: &Draft) {
        for attempt_number in 1..=MAX_DELETION_ATTEMPTS {
            let binding = self.channel.instance().binding.clone();
            let deletion = async {
                let _permit = binding.acquire_draft_deletion().await;
                self.channel
                    .call_channel(|channel| async move { channel.delete_draft(draft, &self.recipient).await })
                    .await
            };
            let Err(error) = call_with_timeout(deletion).await else { return };
            // A refusal without a delay usually means that a user has deleted the message.
            if error.outcome == Outcome::Refused && error.retry_after.is_none() {
                tracing::debug!(channel = %self.channel.name, "the service refused the deletion of a draft");
                return;
            }
            let delay = error.retry_after.unwrap_or(DEFAULT_DELETION_DELAY);
            let should_retry = error.kind == ErrorKind::Failed
                && attempt_number < MAX_DELETION_ATTEMPTS
                && delay <= MAX_DELETION_DELAY;
            if !should_retry || self.channel.stop.run_until_cancelled(sleep(delay)).await.is_none() {
                tracing::warn!(channel = %self.channel.name, kind = ?error.kind, "draft deletion failed; the draft stays in the chat");
                return;
            }
        }
    }
}

async fn call_with_timeout(call: impl Future<Output = Result<(), ChannelError>>) -> Result<(), ChannelError> {
    let result = timeout(CALL_TIMEOUT, call).await;
    result.unwrap_or_else(|_| Err(ChannelError::failed("the draft call timed out").with_outcome(Outcome::Unknown)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_of_no_reply_is_held_back() {
        let text = "**NO_REPLY**.";
        assert!((0..=text.len()).all(|length| may_be_no_reply(&text[..length])));
        assert!(!["No", "NO way", "NO_REPLY means silence", "👍"].into_iter().any(may_be_no_reply));
    }
}
