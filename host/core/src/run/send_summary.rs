//! Tracks which of a run's messages arrived, and decides whether the rest are resent.

use std::time::Duration;

use super::context::RunContext;
use crate::{
    contract::{ChannelError, ChannelName, ErrorKind, Outbound, Outcome},
    dispatch::{Attempt, Effect},
    model::{ApprovalOutcome, Blob, ItemState, RowId, UndeliveredMessage},
    store::ClaimResult,
};

/// The maximum number of automatic resends of one input.
pub(super) const MAX_RESENDS: u32 = 30;

/// The best result among a run's sends to the chat that the input came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ReplyStatus {
    #[default]
    None,
    /// The reply provably did not arrive, or its approval expired.
    Failed,
    /// A person denied it, which is a choice of silence.
    Denied,
    /// The reply arrived, or may have.
    Delivered,
}

#[derive(Default)]
pub(super) struct SendSummary {
    pub reply: ReplyStatus,
    /// True if any send or action took effect, or may have.
    pub has_effect: bool,
    /// True if a reply may or may not have arrived.
    pub has_unknown_reply: bool,
    /// The assistant row whose tool calls are being executed.
    pub current_row: Option<RowId>,
    lost_reply: Option<LostReply>,
    /// True if a kept message follows a part whose outcome is unknown. Only the operator may resend it.
    has_unknown_remainder: bool,
    failed_sends: Vec<FailedSend>,
    last_error: String,
}

/// The latest reply that did not arrive and cannot be resent. A reply in a later row replaces it.
struct LostReply {
    row: Option<RowId>,
}

/// A message, or the rest of one, that provably did not arrive.
struct FailedSend {
    channel: ChannelName,
    message: Outbound,
    row: Option<RowId>,
    /// True if the same message may succeed later.
    is_transient: bool,
    /// True if the same message would fail again.
    is_rejected: bool,
    retry_after: Option<Duration>,
}

impl SendSummary {
    pub fn record_attempt(&mut self, attempt: Attempt<'_>, is_reply: bool, result: Result<(), &ChannelError>) {
        let outcome = result.map_or_else(|error| error.outcome, |()| Outcome::Sent);
        let may_have_arrived = matches!(outcome, Outcome::Sent | Outcome::Unknown);
        self.has_effect |= may_have_arrived || result.is_err_and(|error| !error.delivered.is_empty());
        let Effect::Send(message) = attempt.effect else { return };
        if is_reply {
            self.has_unknown_reply |= outcome == Outcome::Unknown;
            self.lost_reply.take_if(|lost| lost.row != self.current_row);
            self.reply = self.reply.max(if may_have_arrived { ReplyStatus::Delivered } else { ReplyStatus::Failed });
        }
        self.failed_sends
            .retain_mut(|failed| !failed.remove_repeated_content(attempt.channel, message, self.current_row));
        if let Err(error) = result
            && (!may_have_arrived || error.undelivered.is_some())
            && (is_reply || is_transient(error))
        {
            self.has_unknown_remainder |= may_have_arrived;
            match &error.undelivered {
                Some(rest) => self.keep_message(attempt.channel, Outbound::clone(rest), error),
                None if error.delivered.is_empty() => self.keep_message(attempt.channel, message.clone(), error),
                // The channel did not say which part is missing, so none can be resent.
                None => self.record_lost_reply(&error.message),
            }
        }
    }

    pub fn record_unapproved_reply(&mut self, outcome: ApprovalOutcome) {
        if outcome == ApprovalOutcome::Denied {
            self.reply = self.reply.max(ReplyStatus::Denied);
        } else {
            self.reply = self.reply.max(ReplyStatus::Failed);
            let has_expired = outcome == ApprovalOutcome::Expired;
            self.record_lost_reply(if has_expired { "its approval timed out" } else { "its approval was withdrawn" });
        }
    }

    fn record_lost_reply(&mut self, reason: &str) {
        self.lost_reply = Some(LostReply { row: self.current_row });
        self.last_error = reason.into();
    }

    /// Returns false if the chat has had no reply, and the agent can still correct that.
    pub fn has_replied(&self) -> bool {
        self.reply >= ReplyStatus::Denied || self.lost_reply.is_some() || self.has_transient_failure()
    }

    pub fn keep_message(&mut self, channel: &ChannelName, message: Outbound, error: &ChannelError) {
        self.last_error.clone_from(&error.message);
        let is_transient = is_transient(error);
        self.failed_sends.push(FailedSend {
            channel: channel.clone(),
            message,
            row: self.current_row,
            is_transient,
            is_rejected: !is_transient && error.outcome != Outcome::Unknown,
            retry_after: error.retry_after,
        });
    }

    pub fn is_unanswered(&self) -> bool {
        self.reply == ReplyStatus::Failed || self.lost_reply.is_some() || !self.failed_sends.is_empty()
    }

    /// Returns true if the latest failed send may succeed later.
    pub fn has_transient_failure(&self) -> bool {
        self.failed_sends.last().is_some_and(|failed| failed.is_transient)
    }

    /// Builds the result that keeps the undelivered messages, and schedules their resend if `resends_left` allows it.
    pub fn build_unanswered_result(&self, context: &RunContext, resends_left: u32) -> ClaimResult {
        let claimed = &context.lease.claimed;
        let note = context.services.sanitize_for_log(&format!("the reply was not delivered: {}", self.last_error));
        let mut result =
            ClaimResult { undelivered: Vec::new(), ..ClaimResult::new(claimed, ItemState::Unanswered, note) };
        for FailedSend { channel, message, .. } in &self.failed_sends {
            let mut message = message.clone();
            let blobs = Blob::take_from_files(&mut message.files);
            let files = blobs.iter().map(Blob::to_ref).collect();
            result.undelivered.push(UndeliveredMessage { channel: channel.clone(), message, files });
            result.progress.blobs.extend(blobs);
        }

        let failure_count = if claimed.item.undelivered.is_empty() { 0 } else { claimed.retry.failure_count };
        let retry_after = self.failed_sends.iter().filter_map(|failed| failed.retry_after).max();
        let is_resendable = self.failed_sends.iter().any(|failed| failed.is_transient) && !self.has_unknown_remainder;
        result.retry.resends_left = 0;
        if is_resendable && resends_left > 0 {
            result.delay = Some(context.lease.scheduler().backoff().compute_delay(failure_count, retry_after));
            result.retry.resends_left = resends_left - 1;
            result.retry.failure_count = failure_count + 1;
        }
        result
    }
}

impl FailedSend {
    /// Removes the content that a later message to the same chat repeats, so that a resend cannot duplicate it.
    /// Returns true if nothing is left to deliver.
    fn remove_repeated_content(&mut self, channel: &ChannelName, later: &Outbound, row: Option<RowId>) -> bool {
        if self.channel != *channel || self.message.destination != later.destination {
            return false;
        }
        // After a permanent failure, a message that the agent wrote with knowledge of it is the correction.
        if self.is_rejected && self.row != row {
            return true;
        }
        let text = &mut self.message.text;
        if contains_words(&later.text, text) {
            text.clear();
        } else if let Some(rest) = text.trim_start().strip_prefix(later.text.trim())
            && rest.starts_with(char::is_whitespace)
        {
            *text = rest.trim_start().to_owned();
        }
        self.message.files.retain(|file| !later.files.contains(file));
        self.message.text.is_empty() && self.message.files.is_empty()
    }
}

/// A single word, such as "No", is contained only in a text that equals it.
fn contains_words(text: &str, part: &str) -> bool {
    let [words, part_words] = [text, part].map(|text| Vec::from_iter(text.split_whitespace()));
    words == part_words || (part_words.len() > 1 && words.windows(part_words.len()).any(|window| window == part_words))
}

pub(super) fn is_transient(error: &ChannelError) -> bool {
    match (error.outcome, error.kind) {
        (Outcome::NotSent, kind) => !matches!(kind, ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Denied),
        (Outcome::Refused, kind) => kind == ErrorKind::Fatal || error.retry_after.is_some(),
        (Outcome::Sent | Outcome::Unknown, _) => false,
    }
}
