//! Tells a chat that its input is delayed, and that it was not answered, each at most once.

use std::{collections::HashSet, sync::Arc, time::Instant};

use futures_util::{StreamExt, stream};

use super::{
    context::RunContext,
    notices::{build_item_event, send_failure_notice},
    send_summary::SendSummary,
    services::RunServices,
};
use crate::{
    channels::ChannelHandle,
    contract::{Capability, Entry, ExecutionEvent, Message, NoticeKind, Phase, Reject, RejectOrigin},
    model::{InboxItem, ItemId, ItemState},
    store::{ClaimResult, NoticeState, StoreError},
};

/// The number of due notices that are sent concurrently. A crash loses the notices in flight.
const BATCH_SIZE: usize = 16;

/// Marks the notice as due if `result` leaves the chat without an answer, and clears it if it does not.
///
/// After a reply with an unknown outcome the chat may have its answer, so it gets no notice, unless a part is missing.
pub(super) fn plan_failure_notice(context: &RunContext, sends: &SendSummary, result: &mut ClaimResult) {
    match result.retry.notice {
        NoticeState::Due if result.state != ItemState::Queued && !result.is_final_failure() => {
            result.retry.notice = NoticeState::None
        }
        NoticeState::None | NoticeState::DelayReported
            if result.is_final_failure()
                && (!sends.has_unknown_reply || sends.is_unanswered())
                && accepts_failure_notice(&context.lease.channel, &context.message) =>
        {
            result.retry.notice = NoticeState::Due;
        }
        _ => {}
    }
}

/// Returns false while an attempt would probably fail. The notice then stays due.
pub(super) fn can_notify_now(services: &RunServices, channel: &ChannelHandle, conversation_id: &str) -> bool {
    let is_delayed = services.notice_retry_times.lock().get(&channel.name).is_some_and(|time| *time > Instant::now());
    channel.instance().state().is_up()
        && !is_delayed
        && !services.dispatcher.is_rate_limited(channel.name.as_str(), conversation_id)
}

pub(super) fn get_failure_phase(state: ItemState) -> Phase {
    if state == ItemState::Interrupted { Phase::Cancelled } else { Phase::Failed }
}

fn accepts_failure_notice(channel: &ChannelHandle, message: &Message) -> bool {
    channel.policy().failure_notices && channel.supports(Capability::Notices) && channel.allows_message(message)
}

/// Sends the notices that no run could: after a crash, during a model outage, while their channel was down or
/// rate-limited, or for quarantined input.
pub(crate) async fn send_due_notices(services: &Arc<RunServices>) -> Result<(), StoreError> {
    // A thread with several such inputs gets one notice of each kind for all of them.
    let mut notified_chats = HashSet::new();
    let mut last_id = ItemId(0);
    while !services.shutdown.stop.is_cancelled() {
        let items = services.store.list_due_notices(last_id, BATCH_SIZE).await?;
        let Some(last_item) = items.last() else { break };
        last_id = last_item.id;
        let ready_ids = Vec::from_iter(items.iter().filter(|item| is_ready(services, item)).map(|item| item.id));
        if ready_ids.is_empty() {
            continue;
        }
        let taken = services.store.take_due_notices(ready_ids).await?;
        let mut notices =
            Vec::from_iter(taken.iter().filter_map(|item| Some((item.id, build_due_notice(services, item)?))));
        notices.retain(|(_, (channel, event))| {
            notified_chats.insert((
                channel.name.clone(),
                event.conversation_id.clone(),
                event.thread_id.clone(),
                event.notice,
            ))
        });
        let sending = stream::iter(notices).for_each_concurrent(None, |(id, (channel, event))| async move {
            send_failure_notice(services, &channel, id, event).await;
        });
        sending.await;
    }
    Ok(())
}

fn is_ready(services: &RunServices, item: &InboxItem) -> bool {
    let conversation_id = get_source(item).map(|message| message.conversation_id).unwrap_or_default();
    services
        .registry
        .get(item.channel.as_str())
        .is_some_and(|channel| can_notify_now(services, &channel, &conversation_id))
}

fn build_due_notice(services: &RunServices, item: &InboxItem) -> Option<(Arc<ChannelHandle>, ExecutionEvent)> {
    let message = get_source(item)?;
    let channel = services.registry.get(item.channel.as_str())?;
    let notice = match item.state {
        ItemState::Queued => Some(NoticeKind::Delayed),
        ItemState::Quarantined => Some(NoticeKind::Unreadable),
        _ => None,
    };
    let event = ExecutionEvent { notice, ..build_item_event(item, &message, get_failure_phase(item.state)) };
    accepts_failure_notice(&channel, &message).then_some((channel, event))
}

/// Returns a message with the ids of the item's source, if they are known.
fn get_source(item: &InboxItem) -> Option<Message> {
    let (id, RejectOrigin { conversation_id, thread_id, sender_id }) = match &item.entry {
        Entry::Message(message) => (message.id.clone(), RejectOrigin::from(message)),
        Entry::Reject(Reject { id, origin, .. }) => (id.clone(), origin.clone()?),
        Entry::Decision(_) => return None,
    };
    Some(Message { id, conversation_id, thread_id, sender_id, ..Message::default() })
}
