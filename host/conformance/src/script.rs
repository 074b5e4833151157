//! The mock server's state machine for one call. It performs no I/O.

use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, header::RETRY_AFTER};
use chanbox_core::Escaped;
use serde_json::Value;

use crate::{
    call::Call,
    fault::{self, Fault, FaultInjection},
    pattern::{encode_body, find_body_mismatch},
    request::Request,
    scenario::Step,
    script_entry::{MockResponse, ScriptEntry, WireEvent},
};

const MAX_TRACE_LINES: usize = 40;
const MAX_TRACE_LINE_CHARS: usize = 300;

/// This many requests to one route within [`RETRY_BURST_WINDOW`] indicate a retry loop without backoff. Load on the
/// machine only lowers the rate, so it cannot cause a false positive.
const RETRY_BURST_COUNT: usize = 10;
const RETRY_BURST_WINDOW: Duration = Duration::from_millis(250);

/// The RFC 6455 close code for a server that is shutting down.
const GOING_AWAY: u16 = 1001;

#[derive(Clone, Default)]
pub struct Script {
    ordered_entries: Vec<ScriptEntry>,
    unordered_entries: Vec<ScriptEntry>,
    /// The index of the next expected entry in `ordered_entries`.
    next_index: usize,
    injection: Option<FaultInjection>,
    /// True for `listen`, which may keep polling after the last entry.
    allows_extra_requests: bool,
    /// The id of the most recently opened WebSocket, which is the only one that the server writes to.
    pub latest_socket_id: usize,
    pub open_socket_count: usize,
    pub fault_hits: Vec<FaultHit>,
    /// The first request or frame that did not match the script.
    pub first_mismatch: Option<String>,
    /// True once a request after the last entry is pending. It never gets a response.
    pub has_extra_request: bool,
    pub has_acknowledged: bool,
    pub wire_trace: Vec<String>,
}

/// A request or server frame that the injected fault was applied to.
#[derive(Clone)]
pub struct FaultHit {
    pub route: String,
    time: Instant,
}

/// The server's reaction to a request.
pub enum RequestAction {
    Respond(MockResponse),
    AcceptWebSocket,
    Hang,
    Reset,
}

/// The server's next write on a WebSocket.
pub enum SocketAction {
    SendFrame(String),
    Close(u16),
    Reset,
}

impl Script {
    pub fn new(step: &Step, injection: Option<FaultInjection>) -> Self {
        let (unordered_entries, ordered_entries) = step.entries.iter().cloned().partition(|entry| entry.is_unordered);
        let allows_extra_requests = matches!(step.call, Call::Listen(_));
        Self { ordered_entries, unordered_entries, injection, allows_extra_requests, ..Self::default() }
    }

    pub fn next_entry(&self) -> Option<&ScriptEntry> {
        self.ordered_entries.get(self.next_index)
    }

    /// Returns a value that changes whenever subscribers must be notified.
    pub fn change_key(&self) -> impl PartialEq + use<> {
        let has_mismatch = self.first_mismatch.is_some();
        (self.next_index, self.fault_hits.len(), has_mismatch, self.has_extra_request, self.open_socket_count)
    }

    /// Returns the injected fault once the script has reached its injection point.
    fn active_fault(&self) -> Option<Fault> {
        self.injection.filter(|injection| self.next_index >= injection.entry_index).map(|injection| injection.fault)
    }

    pub fn should_refuse_connections(&self) -> bool {
        let has_pending_frame = self.fault_hits.is_empty()
            && self.next_entry().is_some_and(|entry| matches!(entry.event, WireEvent::ServerFrame(_)));
        self.active_fault() == Some(Fault::ConnectionRefused) && !has_pending_frame
    }

    pub fn has_injected_fault(&self) -> bool {
        !self.fault_hits.is_empty() || self.should_refuse_connections()
    }

    /// Returns true if the connector reacted to the fault with a retry loop that has no backoff.
    pub fn has_retry_burst(&self) -> bool {
        self.fault_hits.iter().enumerate().any(|(index, first)| {
            let window = self.fault_hits[index..].iter().take_while(|hit| hit.time - first.time < RETRY_BURST_WINDOW);
            window.filter(|hit| hit.route == first.route).count() >= RETRY_BURST_COUNT
        })
    }

    /// Returns true if `request` may have arrived ahead of a frame that the connector sent before it.
    pub fn may_be_reordered(&self, request: &Request) -> bool {
        self.next_entry().is_some_and(|entry| matches!(entry.event, WireEvent::ClientFrame(_)))
            && self.open_socket_count > 0
            && self.first_mismatch.is_none()
            && self.match_unordered_request(request).is_none()
    }

    pub fn handle_request(&mut self, request: &Request, now: Instant) -> RequestAction {
        self.append_trace('>', &request.to_string());
        let action = self.select_action(request, now);
        match &action {
            RequestAction::Respond(MockResponse { status, body, .. }) => {
                let body = body.as_ref().map(encode_body).unwrap_or_default();
                self.append_trace('<', &format!("{} {body}", status.as_u16()));
            }
            RequestAction::AcceptWebSocket => {
                self.latest_socket_id += 1;
                self.open_socket_count += 1;
            }
            RequestAction::Hang => self.append_trace('<', "(no response)"),
            RequestAction::Reset => self.append_trace('<', "(connection reset)"),
        }
        action
    }

    fn select_action(&mut self, request: &Request, now: Instant) -> RequestAction {
        let next_entry = self.next_entry().cloned();
        let comparison = next_entry.as_ref().and_then(|entry| match &entry.event {
            WireEvent::Request(expected, response) => Some((expected.find_mismatch(request), response)),
            _ => None,
        });
        let matches_next_entry = matches!(comparison, Some((None, _)));
        if !matches_next_entry && let Some((response, is_ack)) = self.match_unordered_request(request) {
            self.has_acknowledged |= is_ack;
            return RequestAction::Respond(response);
        }
        if let Some(fault) = self.active_fault() {
            let body = match comparison {
                Some((_, response)) if self.fault_hits.is_empty() => response.body.as_ref(),
                _ => None,
            };
            self.fault_hits.push(FaultHit { route: request.route(), time: now });
            return build_fault_action(fault, body);
        }
        let mismatch = match (&next_entry, comparison) {
            (Some(entry), Some((None, response))) => {
                self.complete_entry(entry.is_ack);
                if entry.is_websocket() {
                    return RequestAction::AcceptWebSocket;
                }
                return RequestAction::Respond(*response.clone());
            }
            (Some(entry), Some((Some(mismatch), _))) => format!("expected {entry}, but {mismatch}"),
            (Some(entry), None) => format!("expected {entry}, but received {}", request.route()),
            (None, _) if self.allows_extra_requests => {
                self.has_extra_request = true;
                return RequestAction::Hang;
            }
            (None, _) => format!("unexpected request {}: it is not in this step's `service`", request.route()),
        };
        self.first_mismatch.get_or_insert(mismatch);
        RequestAction::Reset
    }

    /// Returns the response and the `is_ack` flag of the first unordered entry that matches `request`.
    fn match_unordered_request(&self, request: &Request) -> Option<(MockResponse, bool)> {
        self.unordered_entries.iter().find_map(|entry| match &entry.event {
            WireEvent::Request(expected, response) if expected.find_mismatch(request).is_none() => {
                Some((*response.clone(), entry.is_ack))
            }
            _ => None,
        })
    }

    pub fn handle_frame(&mut self, text: &str) {
        self.append_trace('>', text);
        let fields = serde_json::from_str(text).unwrap_or_default();
        let find_mismatch = |entry: &ScriptEntry| match &entry.event {
            WireEvent::ClientFrame(expected) => find_body_mismatch(expected, text, &fields),
            _ => Some("received a frame".into()),
        };
        let comparison = self.next_entry().map(|entry| (entry, find_mismatch(entry)));
        match (comparison, self.unordered_entries.iter().find(|entry| find_mismatch(entry).is_none())) {
            (Some((entry, None)), _) => self.complete_entry(entry.is_ack),
            (_, Some(entry)) => self.has_acknowledged |= entry.is_ack,
            (Some((entry, Some(mismatch))), None) if self.active_fault().is_none() => {
                let mismatch = format!("expected {entry}, but {mismatch}");
                self.first_mismatch.get_or_insert(mismatch);
            }
            _ => {}
        }
    }

    /// Returns the next write that is pending on the WebSocket `socket_id`, and records it as done.
    pub fn take_socket_action(&mut self, socket_id: usize, now: Instant) -> Option<SocketAction> {
        if socket_id != self.latest_socket_id || !self.fault_hits.is_empty() {
            return None;
        }
        let action = match (&self.next_entry()?.event, self.active_fault()) {
            (WireEvent::ServerFrame(frame), None) => SocketAction::SendFrame(encode_body(frame)),
            (WireEvent::ServerFrame(_), Some(Fault::ConnectionRefused)) => SocketAction::Close(GOING_AWAY),
            (WireEvent::ServerFrame(_), Some(Fault::ConnectionReset)) => SocketAction::Reset,
            (WireEvent::ServerFrame(frame), Some(fault)) => {
                SocketAction::SendFrame(encode_body(&fault.corrupt_body(Some(frame))))
            }
            (&WireEvent::Close(code), _) => SocketAction::Close(code),
            _ => return None,
        };
        if self.active_fault().is_some() {
            self.fault_hits.push(FaultHit { route: "push".into(), time: now });
        } else {
            self.complete_entry(false);
        }
        match &action {
            SocketAction::SendFrame(frame) => self.append_trace('<', frame),
            SocketAction::Close(code) => self.append_trace('<', &format!("(close {code})")),
            SocketAction::Reset => self.append_trace('<', "(connection reset)"),
        }
        Some(action)
    }

    fn complete_entry(&mut self, is_ack: bool) {
        self.next_index += 1;
        self.has_acknowledged |= is_ack;
    }

    fn append_trace(&mut self, direction: char, text: &str) {
        if self.wire_trace.len() < MAX_TRACE_LINES {
            self.wire_trace.push(format!("{direction} {}", Escaped::truncated(text.trim_end(), MAX_TRACE_LINE_CHARS)));
        }
    }
}

fn build_fault_action(fault: Fault, body: Option<&Value>) -> RequestAction {
    let (status, headers) = match fault {
        Fault::Timeout => return RequestAction::Hang,
        Fault::ConnectionRefused | Fault::ConnectionReset | Fault::InboxFailure => return RequestAction::Reset,
        Fault::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, HeaderMap::new()),
        Fault::RateLimit => {
            (StatusCode::TOO_MANY_REQUESTS, HeaderMap::from_iter([(RETRY_AFTER, fault::RETRY_AFTER.as_secs().into())]))
        }
        Fault::MalformedBody | Fault::NullFields => (StatusCode::OK, HeaderMap::new()),
    };
    RequestAction::Respond(MockResponse { status, headers, body: Some(fault.corrupt_body(body)) })
}
