//! The faults that a trial can inject, and the injection points of a step.

use std::{fmt, time::Duration};

use serde_json::{Value, json};

use crate::{call::Call, scenario::Step, script_entry::WireEvent};

/// The `Retry-After` delay of a [`Fault::RateLimit`] response.
pub const RETRY_AFTER: Duration = Duration::from_secs(30);

const REQUEST_FAULTS: &[Fault] = &[
    Fault::ConnectionRefused,
    Fault::Timeout,
    Fault::ConnectionReset,
    Fault::Unavailable,
    Fault::RateLimit,
    Fault::MalformedBody,
    Fault::NullFields,
];
const PUSH_FAULTS: &[Fault] =
    &[Fault::ConnectionRefused, Fault::ConnectionReset, Fault::MalformedBody, Fault::NullFields];
const WEBHOOK_FAULTS: &[Fault] = &[Fault::MalformedBody, Fault::NullFields];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    ConnectionRefused,
    Timeout,
    ConnectionReset,
    Unavailable,
    RateLimit,
    MalformedBody,
    NullFields,
    InboxFailure,
}

/// A fault that starts at one entry of a step's sequence, and persists for the rest of the trial.
#[derive(Clone, Copy)]
pub struct FaultInjection {
    pub fault: Fault,
    pub entry_index: usize,
}

impl FaultInjection {
    /// Detects if a generated step sends any request to the mock server.
    pub const PROBE: Self = Self { fault: Fault::Unavailable, entry_index: 0 };

    /// Returns each applicable fault at each injection point of `step`.
    pub fn list_for_step(step: &Step) -> Vec<Self> {
        let inject_at =
            |entry_index, faults: &'static [Fault]| faults.iter().map(move |&fault| Self { fault, entry_index });
        match step.call {
            // The host only logs the result of `close`.
            Call::Close => return Vec::new(),
            Call::Webhook(_) => return inject_at(0, WEBHOOK_FAULTS).collect(),
            _ if step.is_generated => return inject_at(0, REQUEST_FAULTS).collect(),
            _ if step.expects_error() => return Vec::new(),
            _ => {}
        }
        let mut injections = Vec::new();
        for (index, entry) in step.ordered_entries().enumerate() {
            match entry.event {
                WireEvent::Request(..) => injections.extend(inject_at(index, REQUEST_FAULTS)),
                WireEvent::ServerFrame(_) => injections.extend(inject_at(index, PUSH_FAULTS)),
                WireEvent::ClientFrame(_) | WireEvent::Close(_) => {}
            }
        }
        if step.expected_message_count() > 0 {
            injections.push(Self { fault: Fault::InboxFailure, entry_index: usize::MAX });
        }
        injections
    }
}

impl Fault {
    /// Returns the body that replaces `body` under this fault.
    pub fn corrupt_body(self, body: Option<&Value>) -> Value {
        match (self, body) {
            (Self::NullFields, Some(Value::String(text))) => {
                serde_json::from_str(text).map_or(json!({}), nullify_scalars)
            }
            (Self::NullFields, Some(body)) if !body.is_null() => nullify_scalars(body.clone()),
            (Self::NullFields, _) => json!({}),
            _ => "<html><body>\0\u{1b}Something went wrong \u{2014} {\"".into(),
        }
    }
}

/// Replaces strings and numbers with null. Structure and booleans are preserved, so that a connector accepts the
/// envelope and then reads a null.
fn nullify_scalars(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(nullify_scalars).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, nullify_scalars(value))).collect(),
        Value::Bool(_) => value,
        _ => Value::Null,
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ConnectionRefused => "the service refuses connections",
            Self::Timeout => "the request times out",
            Self::ConnectionReset => "the connection is reset",
            Self::Unavailable => "the service returns 503",
            Self::RateLimit => "the service returns 429",
            Self::MalformedBody => "the service sends a malformed body",
            Self::NullFields => "the service sends JSON with null fields",
            Self::InboxFailure => "the inbox write fails",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_fields_preserves_the_structure_of_json_and_of_json_in_a_string() {
        let body = json!({ "ok": true, "result": [{ "id": 1, "text": "hi" }] });
        for body in [body.to_string().into(), body] {
            assert_eq!(
                Fault::NullFields.corrupt_body(Some(&body)),
                json!({ "ok": true, "result": [{ "id": null, "text": null }] })
            );
        }
    }
}
