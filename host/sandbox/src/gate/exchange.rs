//! Performs one HTTP request, and classifies its response.

use std::time::Instant;

use chanbox_core::Escaped;
use http::{
    HeaderValue,
    header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, SET_COOKIE, TRANSFER_ENCODING},
};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};

use super::{
    call::CallGate,
    error::{NetworkError, NetworkErrorKind},
    json::{self, InspectError, Members},
    outcome::RequestOutcome,
    request::{EncodedBody, Request},
};
use crate::{
    component::estimate_upload_time,
    manifest::{
        Method, OriginSource, Pointer, Rule, RuleKind,
        origin::{OriginPattern, RequestUrl},
    },
};

/// A fully buffered response, with the channel's secrets masked.
pub(crate) struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(header_name, _)| header_name == name).map(|(_, value)| value.as_str())
    }

    /// Returns the `Location` header as an absolute URL.
    fn resolve_location(&self, guest_url: &str) -> Option<String> {
        let location = self.get_header("location")?;
        if location.parse::<RequestUrl>().is_ok() {
            return Some(location.to_owned());
        }
        url::Url::parse(guest_url).and_then(|base| base.join(location)).ok().map(String::from)
    }
}

/// Reports a request's outcome to the tracker on drop, so that cancellation is recorded too.
struct InFlightRequest<'a> {
    call_gate: &'a CallGate,
    kind: RuleKind,
    /// Has metadata once hyper has assigned a connection to the request.
    connection: Option<CaptureConnection>,
    outcome: Option<RequestOutcome>,
}

impl InFlightRequest<'_> {
    fn may_have_written(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.connection_metadata().is_some())
    }
}

impl Drop for InFlightRequest<'_> {
    fn drop(&mut self) {
        let aborted_outcome = if self.may_have_written() { RequestOutcome::Unknown } else { RequestOutcome::NotSent };
        self.call_gate.tracker.lock().end_request(self.kind, self.outcome.unwrap_or(aborted_outcome));
    }
}

/// Sends `request` if a rule allows it, and reads a response body of at most `max_bytes`.
pub(crate) async fn send_request(
    call_gate: &CallGate,
    request: Request,
    max_bytes: usize,
) -> Result<Response, NetworkError> {
    let gate = &call_gate.gate;
    let Some(method) = Method::from_http(&request.method) else {
        let method = Escaped::truncated(&request.method, 16);
        return Err(call_gate.deny_request(format!("the method `{method}` was refused")));
    };
    let guest_timeout = request.timeout;
    let guest_url = request.url.clone();
    let authorized = call_gate.authorize_request(method, request).map_err(|error| call_gate.deny_request(error))?;
    let rule = &gate.manifest.rules[authorized.rule_index];
    let url = &authorized.url;
    let mut in_flight = InFlightRequest { call_gate, kind: rule.kind, connection: None, outcome: None };

    let body_length = authorized.body.byte_count();
    let max_timeout = gate.limits.request_timeout + estimate_upload_time(body_length);
    let timeout = guest_timeout.map_or(max_timeout, |timeout| timeout.min(max_timeout));
    let mut outgoing = http::Request::new(authorized.body);
    *outgoing.method_mut() = method.to_http();
    *outgoing.headers_mut() = authorized.headers;
    *outgoing.uri_mut() = call_gate.build_uri(url, url.origin.scheme())?;
    if body_length == 0 && method.allows_body() {
        outgoing.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
    }
    // With a wildcard origin, each request could name a new host and leave another file descriptor in the pool.
    if matches!(&rule.url.origin, OriginSource::Fixed(pattern) if !matches!(pattern, OriginPattern::Exact(_))) {
        outgoing.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    in_flight.connection = Some(capture_connection::<EncodedBody>(&mut outgoing));

    let round_trip = async {
        let incoming = gate.network.get_client(authorized.address_policy).request(outgoing).await.map_err(|error| {
            let kind = if error.is_connect() { NetworkErrorKind::Unreachable } else { NetworkErrorKind::Broken };
            call_gate.convert_error(kind, url, &error)
        })?;
        read_response(call_gate, incoming, url, max_bytes).await
    };
    let result = tokio::time::timeout(timeout, round_trip).await.unwrap_or_else(|_| {
        let kind =
            if in_flight.may_have_written() { NetworkErrorKind::TimedOut } else { NetworkErrorKind::Unreachable };
        Err(NetworkError::new(kind, format!("the request to {} timed out after {timeout:?}", url.origin)))
    });
    match &result {
        Ok(response) => {
            let is_accepted = *in_flight.outcome.insert(classify_response(rule, response)) == RequestOutcome::Accepted;
            call_gate.tracker.lock().record_status(response.status);
            call_gate.record_received(response.body.len(), is_accepted, Instant::now());
            if is_accepted && let Some(pointer) = &rule.draft_id {
                call_gate.record_draft_id(pointer, &response.body);
            }
            if is_accepted && !rule.issues.is_empty() {
                gate.record_issued_urls(rule, response.resolve_location(&guest_url).as_deref(), &response.body);
            }
        }
        Err(error) if matches!(error.kind, NetworkErrorKind::Unreachable | NetworkErrorKind::Denied) => {
            in_flight.outcome = Some(RequestOutcome::NotSent);
        }
        Err(_) => {}
    }
    result
}

async fn read_response(
    call_gate: &CallGate,
    incoming: http::Response<Incoming>,
    url: &RequestUrl,
    max_bytes: usize,
) -> Result<Response, NetworkError> {
    let (head, mut stream) = incoming.into_parts();
    let origin = &url.origin;
    let size_error = || {
        let message = format!("the response from {origin} exceeds the size limit of {max_bytes} bytes");
        NetworkError::new(NetworkErrorKind::TooLarge, message)
    };
    let has_only_value = |name, expected: &str| {
        head.headers.get_all(name).iter().all(|value| value.as_bytes().eq_ignore_ascii_case(expected.as_bytes()))
    };
    if !has_only_value(CONTENT_ENCODING, "identity") || !has_only_value(TRANSFER_ENCODING, "chunked") {
        let message = format!("the response from {origin} is compressed, but the host requested identity encoding");
        return Err(NetworkError::new(NetworkErrorKind::Broken, message));
    }
    let declared_length = usize::try_from(stream.size_hint().lower()).ok().filter(|&length| length <= max_bytes);
    let mut body = Vec::with_capacity(declared_length.ok_or_else(size_error)?);
    while let Some(frame) = stream.frame().await {
        let frame = frame.map_err(|error| call_gate.convert_error(NetworkErrorKind::Broken, url, &error))?;
        let Some(chunk) = frame.data_ref() else { continue };
        if body.len() + chunk.len() > max_bytes {
            return Err(size_error());
        }
        body.extend_from_slice(chunk);
    }

    // Masking the complete body finds a secret that spans two chunks.
    let body = call_gate.gate.mask_secrets(body).await?;
    let guard = &call_gate.gate.guard;
    let headers = (head.headers.iter())
        .filter(|(name, _)| *name != SET_COOKIE && !guard.contains(name.as_ref()))
        .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(&guard.mask(value.as_bytes())).into()));
    Ok(Response { status: head.status.as_u16(), headers: headers.collect(), body })
}

fn classify_response(rule: &Rule, response: &Response) -> RequestOutcome {
    match (response.status, &rule.success) {
        (500.., _) => RequestOutcome::Unknown,
        (400.., _) => RequestOutcome::Refused,
        (_, None) => RequestOutcome::Accepted,
        (_, Some(pointer)) => match read_success_field(&response.body, pointer) {
            Ok(Some(true)) => RequestOutcome::Accepted,
            Ok(Some(false)) => RequestOutcome::Refused,
            Ok(None) | Err(_) => RequestOutcome::Unknown,
        },
    }
}

fn read_success_field(body: &[u8], pointer: &Pointer) -> Result<Option<bool>, InspectError> {
    json::check_scan_budget(body, pointer.0.len())?;
    let Some(value) = Members::parse_object(body)?.get_value(&pointer.0)? else { return Ok(None) };
    Ok(json::parse_scalar(value)?.and_then(|text| text.parse().ok()))
}
