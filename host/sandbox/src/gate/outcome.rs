//! Enforces at-most-once effects within a call, and classifies the call's outcome. Performs no I/O.

use std::time::Duration;

use chanbox_core::{ChannelError, ErrorKind, Outcome};

use crate::manifest::RuleKind;

/// A DNS lookup cannot be cancelled, so unlimited abandoned connections would exhaust the host's blocking threads.
const MAX_FAILED_CONNECTIONS: usize = 16;

/// The delay after a 429 for which the connector reports none. Without a delay, the refusal would count as permanent.
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The result of one request, as the host observed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequestOutcome {
    /// No connection was established, so no bytes were written.
    NotSent,
    /// A complete, successful response.
    Accepted,
    /// A 4xx status, or a false success field.
    Refused,
    /// The request was written, followed by a timeout, a reset, a 5xx status, or no usable success field.
    Unknown,
}

/// The call may not start this request. Retrying within the call can help only after `EffectInFlight`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum AdmissionError {
    #[error("the call has ended")]
    CallEnded,
    #[error("an earlier request in this call failed, and a send is attempted once")]
    EarlierFailure,
    #[error("connection failure limit exceeded: a call allows {MAX_FAILED_CONNECTIONS}")]
    ConnectionFailureLimit,
    #[error("another effect or upload of this call is in flight")]
    EffectInFlight,
    #[error("effect request limit exceeded: this call allows {max_effects}")]
    EffectLimit { max_effects: usize },
    #[error("request limit exceeded: this call allows {max_requests}")]
    RequestLimit { max_requests: usize },
}

/// The side-effecting requests that a call made, as far as they concern its draft.
#[derive(Clone, Debug, Default)]
pub(crate) struct DraftActivity {
    /// True if a `draft` request was admitted.
    pub is_attempted: bool,
    /// True if the service accepted a `draft` request.
    pub is_accepted: bool,
    /// True if an `effect` or `prepare` request was admitted.
    pub has_other_attempts: bool,
    /// Set if the call began a message. Empty if the response has no valid id at the rule's `draft_id`.
    pub begun_message_id: Option<String>,
}

/// Tracks the requests of one call.
#[derive(Debug, Default)]
pub(super) struct OutcomeTracker {
    max_effects: usize,
    /// `None` for `listen`, which runs for the lifetime of the channel.
    max_requests: Option<usize>,
    request_count: usize,
    effects_accepted: usize,
    failed_connections: usize,
    /// The kind of the single-attempt request in flight.
    in_flight: Option<RuleKind>,
    failure: Option<(RuleKind, RequestOutcome)>,
    /// The reason that the gate denied the latest request, if it did.
    denial: Option<String>,
    /// True if the latest response had status 429.
    is_rate_limited: bool,
    is_finished: bool,
    pub draft_activity: DraftActivity,
}

impl OutcomeTracker {
    pub fn new(max_effects: usize, max_requests: Option<usize>) -> Self {
        Self { max_effects, max_requests, ..Self::default() }
    }

    /// Fails if the call may no longer use the network.
    pub fn check_egress_allowed(&self) -> Result<(), AdmissionError> {
        if self.is_finished {
            return Err(AdmissionError::CallEnded);
        }
        if self.failure.is_some() {
            return Err(AdmissionError::EarlierFailure);
        }
        Ok(())
    }

    /// Admits a request. The caller must then call [`end_request`](Self::end_request).
    pub fn begin_request(&mut self, kind: RuleKind) -> Result<(), AdmissionError> {
        self.check_egress_allowed()?;
        if self.failed_connections >= MAX_FAILED_CONNECTIONS {
            return Err(AdmissionError::ConnectionFailureLimit);
        }
        if kind.is_single_attempt() && self.in_flight.is_some() {
            return Err(AdmissionError::EffectInFlight);
        }
        if kind.is_user_visible() && self.effects_accepted >= self.max_effects {
            return Err(AdmissionError::EffectLimit { max_effects: self.max_effects });
        }
        if let Some(max_requests) = self.max_requests
            && self.request_count >= max_requests
        {
            return Err(AdmissionError::RequestLimit { max_requests });
        }
        self.request_count += 1;
        if kind.is_single_attempt() {
            self.in_flight = Some(kind);
            self.draft_activity.is_attempted |= kind == RuleKind::Draft;
            self.draft_activity.has_other_attempts |= kind != RuleKind::Draft;
        }
        self.denial = None;
        Ok(())
    }

    pub fn end_request(&mut self, kind: RuleKind, request_outcome: RequestOutcome) {
        self.failed_connections += usize::from(request_outcome == RequestOutcome::NotSent);
        if !kind.is_single_attempt() {
            return;
        }
        self.in_flight = None;
        match request_outcome {
            RequestOutcome::Accepted => {
                self.effects_accepted += usize::from(kind.is_user_visible());
                self.draft_activity.is_accepted |= kind == RuleKind::Draft;
            }
            _ => self.failure = Some((kind, request_outcome)),
        }
    }

    pub fn count_possible_effects(&self) -> usize {
        let is_last_unknown = self.in_flight.is_some_and(RuleKind::is_user_visible)
            || self.failure.is_some_and(|(kind, outcome)| kind.is_user_visible() && outcome == RequestOutcome::Unknown);
        self.effects_accepted + usize::from(is_last_unknown)
    }

    pub fn record_status(&mut self, status: u16) {
        self.is_rate_limited = status == 429;
    }

    pub fn record_denial(&mut self, reason: &str) {
        // Keep the first request failure; later denials are caused by it.
        if self.failure.is_none() {
            self.denial = Some(reason.to_owned());
        }
    }

    /// Ends the call, and reconciles the result that the connector reported with the requests that the host observed.
    ///
    /// With `requires_effect`, success without an accepted effect is an error.
    /// `into_message_ids` extracts the message ids from a reported success.
    pub fn finish_call<T>(
        &mut self,
        reported: Result<T, ChannelError>,
        requires_effect: bool,
        into_message_ids: impl FnOnce(T) -> Vec<String>,
    ) -> Result<T, ChannelError> {
        self.is_finished = true;
        let failure = self.failure.or(self.in_flight.map(|kind| (kind, RequestOutcome::Unknown)));
        let mut error = match reported {
            Ok(value) if failure.is_none() && (self.effects_accepted > 0 || !requires_effect) => return Ok(value),
            Ok(value) => {
                let reason = if failure.is_some() { "its request failed" } else { "it made no effect request" };
                let mut error = ChannelError::failed(format!("the connector reported success, but {reason}"));
                error.delivered = into_message_ids(value);
                error
            }
            Err(error) => error,
        };
        if error.kind == ErrorKind::Failed
            && let Some(denial) = self.denial.take()
        {
            error.kind = ErrorKind::Denied;
            error.message = denial;
        }
        if self.is_rate_limited && self.max_effects > 0 {
            error.retry_after.get_or_insert(DEFAULT_RETRY_DELAY);
        }
        // A message that merges several parts is listed once for each of them.
        if error.delivered.len() > self.effects_accepted {
            error.delivered.dedup();
        }
        error.delivered.truncate(self.effects_accepted);
        let is_complete = self.effects_accepted > 0 && self.effects_accepted == self.max_effects;
        let observed_outcome = match failure {
            Some((kind, RequestOutcome::Unknown)) if kind.is_user_visible() => Outcome::Unknown,
            // With every effect delivered, a refusal can only be one that the connector provoked.
            _ if is_complete => Outcome::Unknown,
            // A refusal that omitted delivered parts would lead the caller to send them again.
            Some((_, RequestOutcome::Refused)) if error.delivered.len() == self.effects_accepted => Outcome::Refused,
            _ if self.effects_accepted > 0 => Outcome::Unknown,
            _ => Outcome::NotSent,
        };
        Err(if error.outcome == Outcome::Unknown { error } else { error.with_outcome(observed_outcome) })
    }
}

#[cfg(test)]
mod tests {
    use RequestOutcome::*;
    use RuleKind::*;

    use super::*;

    fn replay_requests(requests: &[(RuleKind, RequestOutcome)]) -> OutcomeTracker {
        let mut tracker = OutcomeTracker::new(2, Some(8));
        for &(kind, request_outcome) in requests {
            tracker.begin_request(kind).unwrap();
            tracker.end_request(kind, request_outcome);
        }
        tracker
    }

    fn classify_call(mut tracker: OutcomeTracker, reported: Result<(), ChannelError>) -> Outcome {
        tracker.finish_call(reported, true, |()| Vec::new()).map_or_else(|error| error.outcome, |()| Outcome::Sent)
    }

    fn create_failure(delivered: &[&str]) -> Result<(), ChannelError> {
        let mut error = ChannelError::failed("request failed");
        error.delivered = delivered.iter().map(|&id| id.into()).collect();
        Err(error)
    }

    #[test]
    fn observed_requests_override_the_reported_result() {
        let cases = [
            (vec![], Outcome::NotSent),
            (vec![(Read, Unknown)], Outcome::NotSent),
            (vec![(Effect, NotSent)], Outcome::NotSent),
            (vec![(Prepare, Unknown)], Outcome::NotSent),
            (vec![(Prepare, Refused)], Outcome::Refused),
            (vec![(Effect, Refused)], Outcome::Refused),
            (vec![(Effect, Unknown)], Outcome::Unknown),
            (vec![(Effect, Accepted), (Effect, NotSent)], Outcome::Unknown),
        ];
        for (requests, expected) in cases {
            assert_eq!(classify_call(replay_requests(&requests), Ok(())), expected, "{requests:?}");
            assert_eq!(classify_call(replay_requests(&requests), create_failure(&[])), expected, "{requests:?}");
        }
    }

    #[test]
    fn error_after_an_accepted_effect_is_unknown() {
        assert_eq!(classify_call(replay_requests(&[(Effect, Accepted)]), Ok(())), Outcome::Sent);
        assert_eq!(classify_call(replay_requests(&[(Effect, Accepted)]), create_failure(&["1"])), Outcome::Unknown);
    }

    #[test]
    fn refusal_must_list_delivered_parts() {
        let requests = [(Effect, Accepted), (Effect, Refused)];
        assert_eq!(classify_call(replay_requests(&requests), create_failure(&["1"])), Outcome::Refused);
        assert_eq!(classify_call(replay_requests(&requests), create_failure(&[])), Outcome::Unknown);
    }

    #[test]
    fn refused_upload_after_the_last_effect_is_unknown() {
        let requests = [(Effect, Accepted), (Effect, Accepted), (Prepare, Refused)];
        assert_eq!(classify_call(replay_requests(&requests), create_failure(&["1", "2"])), Outcome::Unknown);
    }

    #[test]
    fn connector_may_escalate_refused_to_unknown() {
        let escalated = Err(ChannelError::failed("outcome is uncertain").with_outcome(Outcome::Unknown));
        assert_eq!(classify_call(replay_requests(&[(Effect, Refused)]), escalated), Outcome::Unknown);
    }

    #[test]
    fn in_flight_effect_is_unknown_and_blocks_another() {
        let mut tracker = replay_requests(&[]);
        tracker.begin_request(Effect).unwrap();
        assert!(tracker.begin_request(Effect).is_err());
        assert_eq!(classify_call(tracker, Ok(())), Outcome::Unknown);
    }

    #[test]
    fn listener_has_a_connection_failure_limit_but_no_request_limit() {
        let mut tracker = OutcomeTracker::new(0, None);
        for request_outcome in [[Accepted, Unknown, Refused, NotSent]; MAX_FAILED_CONNECTIONS].concat() {
            tracker.begin_request(Read).unwrap();
            tracker.end_request(Read, request_outcome);
        }
        assert!(tracker.begin_request(Read).is_err());
    }

    #[test]
    fn failure_or_exhausted_limit_blocks_further_requests() {
        assert!(replay_requests(&[(Prepare, NotSent)]).begin_request(Read).is_err());
        assert!(replay_requests(&[(Read, Unknown)]).begin_request(Effect).is_ok());
        assert!(replay_requests(&[(Effect, Accepted); 2]).begin_request(Effect).is_err());
        assert!(replay_requests(&[(Read, Accepted); 8]).begin_request(Read).is_err());
    }
}
