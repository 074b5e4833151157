//! The egress state of one call.

use std::{error::Error, fmt::Display, sync::Arc, time::Instant};

use chanbox_core::{ChannelError, is_displayable};
use http::{HeaderMap, Uri};
use parking_lot::Mutex;

use super::{
    Gate,
    dial::{AddressPolicy, DialError, find_root_cause},
    error::{NetworkError, NetworkErrorKind},
    headers::{self, HeaderError},
    json::{self, Members},
    outcome::{AdmissionError, DraftActivity, OutcomeTracker},
    policy::{Policy, RequestDenied, RuleMatch},
    request::{EncodedBody, Request},
};
use crate::{
    auth::{Recipient, TemplateContext},
    manifest::{Export, Method, Pointer, origin::RequestUrl},
};

/// A call may make `BASE_REQUEST_LIMIT` requests, plus `REQUESTS_PER_EFFECT` for each effect that it is allowed.
const BASE_REQUEST_LIMIT: usize = 32;
const REQUESTS_PER_EFFECT: usize = 4;

/// Above the host's file size limits, to allow for multipart framing.
const MAX_REQUEST_BYTES: usize = 64 << 20;

const MAX_DRAFT_ID_BYTES: usize = 512;

/// Authorizes the requests of one call, and classifies the call's outcome.
pub(crate) struct CallGate {
    pub gate: Arc<Gate>,
    pub export: Export,
    pub(super) tracker: Mutex<OutcomeTracker>,
    recipient: Recipient,
    receive_stats: Mutex<ReceiveStats>,
}

/// The traffic received from the service during one call.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReceiveStats {
    pub byte_count: u64,
    /// The time of the last successful response or the last frame.
    pub last_progress: Option<Instant>,
}

/// An authorized request in its outbound form, with secrets substituted.
pub(super) struct AuthorizedRequest {
    pub rule_index: usize,
    pub url: RequestUrl,
    pub address_policy: AddressPolicy,
    pub headers: HeaderMap,
    pub body: EncodedBody,
}

/// The gate denied a request. No bytes were written.
#[derive(Debug, thiserror::Error)]
pub(super) enum AuthorizationError {
    #[error(transparent)]
    NoMatchingRule(#[from] Box<RequestDenied>),
    #[error("a request under the rule `{rule}` was refused: the body is larger than {} MiB", MAX_REQUEST_BYTES >> 20)]
    BodyTooLarge { rule: String },
    #[error("a request under the rule `{rule}` was refused: {error}")]
    Header { rule: String, error: HeaderError },
    #[error("a request under the rule `{rule}` was refused: {error}")]
    Admission { rule: String, error: AdmissionError },
}

impl CallGate {
    pub fn new(gate: Arc<Gate>, export: Export, recipient: Recipient, max_effects: usize) -> Self {
        let max_requests = (export != Export::Listen).then_some(BASE_REQUEST_LIMIT + max_effects * REQUESTS_PER_EFFECT);
        let tracker = OutcomeTracker::new(max_effects, max_requests).into();
        Self { gate, export, tracker, recipient, receive_stats: Mutex::default() }
    }

    pub fn receive_stats(&self) -> ReceiveStats {
        *self.receive_stats.lock()
    }

    pub fn get_draft_activity(&self) -> DraftActivity {
        self.tracker.lock().draft_activity.clone()
    }

    /// Records the id at `pointer` in the response `body` as that of the message which the draft began.
    pub(super) fn record_draft_id(&self, pointer: &Pointer, body: &[u8]) {
        let read_id = || {
            json::check_scan_budget(body, pointer.0.len()).ok()?;
            let value = Members::parse_object(body).ok()?.get_value(&pointer.0).ok()??;
            let id = json::parse_scalar(value).ok()??;
            (id.len() <= MAX_DRAFT_ID_BYTES && id.chars().all(is_displayable)).then(|| id.into_owned())
        };
        self.tracker.lock().draft_activity.begun_message_id = Some(read_id().unwrap_or_default());
    }

    /// Blocks further egress and classifies the outcome. `into_message_ids` extracts the ids from a reported success.
    pub fn finish_call<T>(
        &self,
        reported: Result<T, ChannelError>,
        into_message_ids: impl FnOnce(T) -> Vec<String>,
    ) -> Result<T, ChannelError> {
        // If the manifest has no effect rule for `send`, the host has no request from which to classify the outcome.
        let requires_effect =
            self.export == Export::Send && self.gate.manifest.effect_rules(Export::Send).next().is_some();
        let reported_success = reported.is_ok();
        let result = self.tracker.lock().finish_call(reported, requires_effect, into_message_ids);
        if reported_success && let Err(error) = &result {
            self.gate.record_violation(&error.message);
        }
        result
    }

    /// Counts the effect requests that the service accepted, or may have.
    pub fn count_possible_effects(&self) -> usize {
        self.tracker.lock().count_possible_effects()
    }

    /// Returns a denial for the guest, and records `reason` for the call's own error.
    pub fn deny_request(&self, reason: impl Display) -> NetworkError {
        let error = NetworkError::new(NetworkErrorKind::Denied, reason);
        self.tracker.lock().record_denial(&error.message);
        self.gate.record_violation(&error.message);
        error
    }

    pub(super) fn policy(&self) -> Policy<'_> {
        let Gate { manifest, settings, routes, placeholder_prefix, .. } = &*self.gate;
        let context = TemplateContext { manifest, settings, recipient: &self.recipient };
        Policy { routes, context, export: self.export, placeholder_prefix }
    }

    /// Matches `request` against the rules, and registers it with the outcome tracker.
    pub(super) fn authorize_request(
        &self,
        method: Method,
        request: Request,
    ) -> Result<AuthorizedRequest, AuthorizationError> {
        let policy = self.policy();
        let RuleMatch { rule_index, url, address_policy } =
            policy.match_request(method, &request, &self.gate.issued_urls.lock())?;
        let (name, rule) = self.gate.manifest.rules.get_index(rule_index).expect("a match refers to a rule");
        let (chunks, implied_type) = request.body.encode();
        if chunks.iter().map(|chunk| chunk.len()).sum::<usize>() > MAX_REQUEST_BYTES {
            return Err(AuthorizationError::BodyTooLarge { rule: name.clone() });
        }
        let headers = headers::build_headers(rule, policy.context, &request.headers, &chunks, implied_type.as_deref())
            .map_err(|error| AuthorizationError::Header { rule: name.clone(), error })?;
        let admission = self.tracker.lock().begin_request(rule.kind);
        admission.map_err(|error| AuthorizationError::Admission { rule: name.clone(), error })?;
        Ok(AuthorizedRequest { rule_index, url, address_policy, headers, body: EncodedBody::new(chunks) })
    }

    pub(super) fn build_uri(&self, url: &RequestUrl, scheme: &str) -> Result<Uri, NetworkError> {
        url.to_uri(scheme).map_err(|error| self.deny_request(format_args!("a URL was refused: {error}")))
    }

    pub(super) fn record_received(&self, byte_count: usize, is_progress: bool, now: Instant) {
        let mut stats = self.receive_stats.lock();
        stats.byte_count += byte_count as u64;
        if is_progress {
            stats.last_progress = Some(now);
        }
    }

    /// Converts a transport error into an error for the guest that names only the origin and the root cause.
    pub(super) fn convert_error(
        &self,
        kind: NetworkErrorKind,
        url: &RequestUrl,
        error: &(dyn Error + 'static),
    ) -> NetworkError {
        let cause = find_root_cause(error);
        let origin = &url.origin;
        if let Some(DialError::NotPublic) = cause.downcast_ref() {
            return self.deny_request(format_args!("a request to {origin} was refused: {cause}"));
        }
        let message = match kind {
            NetworkErrorKind::Unreachable => format!("could not connect to {origin}: {cause}"),
            _ => format!("lost the connection to {origin}: {cause}"),
        };
        NetworkError::new(kind, self.gate.guard.mask_str(&message))
    }
}
