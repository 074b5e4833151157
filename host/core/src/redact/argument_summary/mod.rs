//! Reduces tool arguments to what a notice may show.

mod classifier;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde_json::Value;

use self::classifier::{CLASSIFIER, Classifier, KeyClass};
use super::matcher::CredentialGuard;
use crate::util::JsonObject;

const MAX_DEPTH: usize = 4;
const MAX_NODES: usize = 64;
const MAX_ENTRIES: usize = 16;
const MAX_JSON_BYTES: usize = 4096;

const REDACTED: &str = "[redacted]";
const REDACTED_KEY: &str = "[redacted key]";
const TRUNCATED: &str = "[truncated]";

/// Tool arguments as they may be displayed. They are still untrusted text, which a connector must escape.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary(JsonObject);

impl Summary {
    /// Sanitizes `arguments`. Each key and value is either shown whole or replaced whole, never truncated.
    ///
    /// The secrets of `guard` are always redacted. Other secrets are redacted only if they match a known format or have a
    /// sensitive key.
    pub fn new(arguments: &JsonObject, guard: &CredentialGuard) -> Self {
        let summary = Sanitizer { classifier: &CLASSIFIER, guard, node_count: 1 }.sanitize_object(arguments, 0);
        let fits = serde_json::to_writer([0; MAX_JSON_BYTES].as_mut_slice(), &summary).is_ok();
        Self(if fits { summary } else { JsonObject::from_iter([(TRUNCATED.into(), true.into())]) })
    }

    /// Returns the summary as JSON.
    pub fn as_json(&self) -> &JsonObject {
        &self.0
    }
}

struct Sanitizer<'a> {
    classifier: &'a Classifier,
    guard: &'a CredentialGuard,
    node_count: usize,
}

impl Sanitizer<'_> {
    fn sanitize_object(&mut self, object: &JsonObject, depth: usize) -> JsonObject {
        let mut summary = JsonObject::with_capacity(object.len().min(MAX_ENTRIES + 1));
        for (index, (key, value)) in object.iter().enumerate() {
            if index == MAX_ENTRIES || self.node_count == MAX_NODES {
                summary.insert(TRUNCATED.into(), true.into());
                break;
            }
            self.node_count += 1;
            let kind = match key.as_str() {
                // Markers pass, so that a summary can be sanitized again.
                REDACTED_KEY | TRUNCATED => KeyClass::Ordinary,
                _ if self.guard.contains(key.as_bytes()) => KeyClass::Hidden,
                _ => self.classifier.classify_key(key),
            };
            match kind {
                KeyClass::Hidden => summary.insert(REDACTED_KEY.into(), REDACTED.into()),
                KeyClass::Sensitive if depth < MAX_DEPTH => summary.insert(key.clone(), REDACTED.into()),
                _ => summary.insert(key.clone(), self.sanitize_value(value, depth + 1)),
            };
        }
        summary
    }

    fn sanitize_array(&mut self, items: &[Value], depth: usize) -> Vec<Value> {
        let mut summary = Vec::with_capacity(items.len().min(MAX_ENTRIES + 1));
        for item in items {
            if summary.len() == MAX_ENTRIES || self.node_count == MAX_NODES {
                summary.push(TRUNCATED.into());
                break;
            }
            self.node_count += 1;
            summary.push(self.sanitize_value(item, depth + 1));
        }
        summary
    }

    fn sanitize_value(&mut self, value: &Value, depth: usize) -> Value {
        match value {
            _ if depth > MAX_DEPTH => TRUNCATED.into(),
            Value::Object(object) => self.sanitize_object(object, depth).into(),
            Value::Array(items) => self.sanitize_array(items, depth).into(),
            Value::String(text) if !self.classifier.is_safe(text) => REDACTED.into(),
            Value::Number(number) if number.is_u64() && !number.is_i64() => REDACTED.into(),
            _ if self.guard.contains_json(value) => REDACTED.into(),
            _ => value.clone(),
        }
    }
}
