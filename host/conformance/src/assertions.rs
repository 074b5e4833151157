//! The pass and fail conditions of a trial, as pure functions of its [`Observation`].

use chanbox_core::{ChannelError, ErrorKind};
use serde_json::{Value, json};

use crate::{
    call::Call,
    fault::{Fault, FaultInjection, RETRY_AFTER},
    inbox::MAX_ENTRIES,
    metadata::find_metadata_error,
    pattern::find_mismatch,
    request::WEBSOCKET_METHOD,
    scenario::Step,
    trial::Observation,
};

/// Returns the reason that the trial failed. Only the first is reported, because it usually causes the others.
pub fn find_failure(step: &Step, injection: Option<FaultInjection>, observation: &Observation) -> Option<String> {
    if let Some(failure) = observation.error().and_then(|error| find_contract_violation(step, error)) {
        return Some(failure);
    }
    let fault = injection.map(|injection| injection.fault);
    let is_allowed = |violation: &str| step.allow_refusal.as_ref().is_some_and(|allowed| violation.contains(allowed));
    // A connector may interpolate a null field into a URL. Denying that request is the egress gate's job.
    if fault != Some(Fault::NullFields)
        && let Some(violation) = observation.gate_violations.iter().find(|violation| !is_allowed(violation))
    {
        return Some(format!("egress gate violation: {violation}"));
    }
    if observation.inbox.submitted_count > MAX_ENTRIES {
        return Some(format!("the connector submitted more than {MAX_ENTRIES} inbox entries"));
    }
    match fault {
        None => find_baseline_failure(step, observation),
        Some(fault) => find_fault_handling_failure(step, fault, observation),
    }
}

fn find_contract_violation(step: &Step, error: &ChannelError) -> Option<String> {
    match error.kind {
        ErrorKind::Trapped | ErrorKind::Limit(_) => Some(error.message.clone()),
        ErrorKind::Unsupported if !step.expects_error() => {
            Some(format!("the manifest declares this call, but the connector returned `unsupported`: {error}"))
        }
        _ => None,
    }
}

fn find_baseline_failure(step: &Step, observation: &Observation) -> Option<String> {
    let Observation { result, script, inbox, log_records, .. } = observation;
    if let Some(mismatch) = &script.first_mismatch {
        return Some(mismatch.clone());
    }
    if !step.expects_error()
        && let Some(error) = observation.error()
    {
        return Some(format!("the call failed: {error}"));
    }
    if let Some(entry) = script.next_entry() {
        return Some(format!("expected {entry}, but it never occurred"));
    }
    if let Some(reason) = &inbox.validation_error {
        return Some(format!("the host would quarantine a message: {reason}"));
    }
    if let Some(reason) = inbox.messages.iter().find_map(|message| find_metadata_error(&message.metadata)) {
        return Some(format!("a message has invalid metadata: {reason}"));
    }
    if !step.expect.contains_key("rejects")
        && let Some(reject) = inbox.rejects.first()
    {
        return Some(format!("the connector rejected an event: {}", reject.reason));
    }
    let mut outputs = json!(inbox);
    match result {
        Some(Ok(Value::Object(call_outputs))) => outputs.as_object_mut()?.extend(call_outputs.clone()),
        Some(Err(error)) => outputs["error"] = serialize_error(error),
        _ => {}
    }
    find_output_mismatch(step, &outputs)
        .or_else(|| log_records.iter().find(|record| !record.is_from_guest).map(|record| record.text.clone()))
}

/// Returns the first mismatch between `outputs` and the step's `expect` table.
pub fn find_output_mismatch(step: &Step, outputs: &Value) -> Option<String> {
    step.expect.iter().find_map(|(name, expected)| find_mismatch(name, expected, &outputs[name]))
}

fn serialize_error(error: &ChannelError) -> Value {
    let kind = format!("{:?}", error.kind).to_lowercase();
    json!({ "kind": kind, "outcome": error.outcome, "delivered": error.delivered })
}

fn find_fault_handling_failure(step: &Step, fault: Fault, observation: &Observation) -> Option<String> {
    let script = &observation.script;
    let error = observation.error();
    if fault == Fault::InboxFailure {
        return match (script.has_acknowledged, error) {
            (true, _) => Some("the connector acknowledged events that were not stored, so they would be lost".into()),
            (false, None) => {
                Some("the connector ignored the inbox error; return it, so that the events are redelivered".into())
            }
            (false, Some(_)) => None,
        };
    }
    // Null fields can legitimately mean "no new events", so the only requirement is that they cause no trap.
    if fault == Fault::NullFields || !script.has_injected_fault() {
        return None;
    }
    let routes: Vec<_> = script.fault_hits.iter().map(|hit| &hit.route).collect();
    let has_succeeded = observation.has_succeeded();
    let is_listen = matches!(step.call, Call::Listen(_));
    let is_retried_by_host = is_listen || matches!(step.call, Call::Open);
    let is_download = matches!(step.call, Call::FetchAttachment(_));
    // The host does not expose the headers of a WebSocket handshake response to the connector.
    let has_retry_after = fault == Fault::RateLimit && !routes[0].starts_with(WEBSOCKET_METHOD);
    let seconds = RETRY_AFTER.as_secs();
    let conditions = [
        (
            script.has_retry_burst(),
            "the connector retried without backoff; return the error, and the host applies backoff".into(),
        ),
        (is_listen && has_succeeded, "`listen` returned success, so the host would never restart it".into()),
        (
            is_download && has_succeeded && fault != Fault::MalformedBody,
            "`fetch_attachment` returned a file although its request failed".into(),
        ),
        (
            is_retried_by_host && error.is_some_and(|error| error.kind == ErrorKind::Fatal),
            "the connector returned `fatal` for a transient fault, which parks the channel".into(),
        ),
        (
            has_retry_after && routes[1..].contains(&routes[0]),
            format!("the connector retried within the {seconds} seconds of `Retry-After`"),
        ),
        (
            has_retry_after && is_retried_by_host && error.is_some_and(|error| error.retry_after < Some(RETRY_AFTER)),
            format!(
                "the returned error omits the {seconds} seconds of `Retry-After`, so the host would retry too soon"
            ),
        ),
        (
            has_skipped_messages(step, observation),
            "the connector stored the final cursor without the messages that precede it".into(),
        ),
    ];
    conditions.into_iter().find_map(|(has_failed, reason)| has_failed.then_some(reason))
}

fn has_skipped_messages(step: &Step, observation: &Observation) -> bool {
    let has_final_cursor = step.expect.get("cursor").is_some_and(|cursor| *cursor == json!(observation.inbox.cursor));
    has_final_cursor && observation.inbox.messages.len() < step.expected_message_count()
}
