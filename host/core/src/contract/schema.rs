//! JSON Schemas that an untrusted connector may have written.

use jsonschema::{Draft, PatternOptions, ValidationError, Validator, error::ValidationErrorKind};
use serde_json::Value;

use crate::util::{Escaped, JsonObject};

const MAX_BYTES: usize = 64 << 10;
/// Counted with every `$ref` expanded, like the depth, which rules out recursion.
const MAX_VALUES: usize = 4096;
const MAX_DEPTH: usize = 32;
const MAX_PATTERNS: usize = 32;
const MAX_PATTERN_BYTES: usize = 256 << 10;
const MAX_ERROR_CHARS: usize = 300;

/// These change what a `$ref` means, or make validation exponential in the schema's depth.
const UNSUPPORTED_KEYWORDS: [&str; 6] =
    ["$id", "$schema", "$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"];

/// A compiled JSON Schema (draft 2020-12) that loads nothing from outside and validates in bounded time.
#[derive(Clone, Debug)]
pub struct Schema {
    source: Value,
    validator: Validator,
}

/// A schema that is malformed or exceeds a limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidSchema {
    /// The schema exceeds a size limit.
    #[error(
        "the schema exceeds {MAX_BYTES} bytes, {MAX_PATTERNS} patterns or, with each `$ref` expanded, {MAX_VALUES} values"
    )]
    TooLarge,
    /// The schema exceeds the depth limit.
    #[error("the schema refers to itself or nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// A `$ref` is dangling or external.
    #[error("the reference `{}` is not a JSON pointer into the schema, such as `#/$defs/name`", Escaped::truncated(.0, 80))]
    Reference(String),
    /// The schema uses a keyword whose cost cannot be bounded.
    #[error("the keyword `{0}` is not supported")]
    Keyword(&'static str),
    /// The document is not a JSON Schema, or a pattern needs backtracking.
    #[error("the schema is not valid: {reason}")]
    Malformed {
        /// The JSON pointer of the invalid keyword.
        pointer: String,
        /// The violated constraint.
        reason: String,
    },
}

/// A validation failure. It names the path and the rule, never the value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SchemaViolation(String);

impl Schema {
    /// Checks the limits, then compiles.
    pub fn compile(schema: &JsonObject) -> Result<Self, InvalidSchema> {
        let keywords = schema.iter().filter(|(keyword, _)| !matches!(keyword.as_str(), "$id" | "$schema"));
        let source = Value::Object(keywords.map(|(keyword, value)| (keyword.clone(), value.clone())).collect());
        SchemaSize::default().add_value(&source, &source, 0)?;
        if source.to_string().len() > MAX_BYTES {
            return Err(InvalidSchema::TooLarge);
        }
        let validator = jsonschema::options()
            .with_draft(Draft::Draft202012)
            .offline()
            .with_pattern_options(
                PatternOptions::regex().size_limit(MAX_PATTERN_BYTES).dfa_size_limit(MAX_PATTERN_BYTES),
            )
            .build(&source)
            .map_err(|error| convert_compile_error(&error))?;
        Ok(Self { source, validator })
    }

    /// Reports the first violation.
    pub fn validate(&self, value: &Value) -> Result<(), SchemaViolation> {
        self.validator.validate(value).map_err(|error| SchemaViolation(describe_error(&error)))
    }

    /// Corrects unambiguous top-level type errors: null for an optional property, and an integer for a string or the
    /// reverse.
    pub fn coerce(&self, object: &mut JsonObject) {
        let required = self.source["required"].as_array().map_or(&[][..], Vec::as_slice);
        object.retain(|name, value| {
            let Some(expected) = self.source["properties"][name]["type"].as_str() else { return true };
            match (expected, &*value) {
                (_, Value::Null) => return expected == "null" || required.iter().any(|required| required == name),
                ("string", Value::Number(number)) if !number.is_f64() => *value = number.to_string().into(),
                ("integer", Value::String(text)) => {
                    if let Ok(number) = text.parse::<i64>() {
                        *value = number.into();
                    }
                }
                _ => {}
            }
            true
        });
    }
}

/// The meta-schema lists a keyword's usual form first in an `anyOf`, so that alternative's error is the useful one.
fn convert_compile_error(error: &ValidationError<'_>) -> InvalidSchema {
    if let ValidationErrorKind::AnyOf { context } = error.kind()
        && let Some(first_error) = context.iter().flatten().next()
    {
        return convert_compile_error(first_error);
    }
    let pointer = error.instance_path().as_str().to_owned();
    let reason = match error.kind() {
        // The library's message abbreviates the list.
        ValidationErrorKind::Enum { options } => {
            format!("`{}` must be one of {options}", Escaped::truncated(pointer.trim_start_matches('/'), 100))
        }
        _ => describe_error(error),
    };
    InvalidSchema::Malformed { pointer, reason }
}

fn describe_error(error: &ValidationError<'_>) -> String {
    let subject = match error.instance_path().as_str().strip_prefix('/') {
        Some(path) => format!("`{path}`"),
        None => "the value".to_owned(),
    };
    let mut text = error.masked_with(&subject).to_string();
    if !text.contains(&subject) && !error.instance_path().is_empty() {
        text = format!("in {subject}: {text}");
    }
    Escaped::truncated(&text, MAX_ERROR_CHARS).to_string()
}

/// A schema's size so far, with references followed.
#[derive(Default)]
struct SchemaSize {
    value_count: usize,
    pattern_count: usize,
}

impl SchemaSize {
    /// Treats every key as a keyword: a `$ref` can turn any part of the document into a schema.
    fn add_value(&mut self, root: &Value, value: &Value, depth: usize) -> Result<(), InvalidSchema> {
        self.value_count += 1;
        if depth > MAX_DEPTH {
            return Err(InvalidSchema::TooDeep);
        }
        if self.value_count > MAX_VALUES || self.pattern_count > MAX_PATTERNS {
            return Err(InvalidSchema::TooLarge);
        }
        for item in value.as_array().into_iter().flatten() {
            self.add_value(root, item, depth + 1)?;
        }
        for (key, mut child) in value.as_object().into_iter().flatten() {
            if let Some(keyword) = UNSUPPORTED_KEYWORDS.into_iter().find(|keyword| keyword == key) {
                return Err(InvalidSchema::Keyword(keyword));
            }
            match (key.as_str(), child) {
                ("pattern", Value::String(_)) => self.pattern_count += 1,
                ("patternProperties", Value::Object(patterns)) => self.pattern_count += patterns.len(),
                ("$ref", Value::String(reference)) => {
                    let pointer = reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'));
                    let target = pointer.and_then(|pointer| root.pointer(pointer));
                    child = target.ok_or_else(|| InvalidSchema::Reference(reference.clone()))?;
                }
                _ => {}
            }
            self.add_value(root, child, depth + 1)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn compile(schema: Value) -> Result<Schema, InvalidSchema> {
        Schema::compile(schema.as_object().unwrap())
    }

    #[test]
    fn a_violation_names_the_path_and_never_the_value() {
        let schema = compile(json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "required": ["token"],
            "properties": {"token": {"$ref": "#/$defs/token"}, "mode": {"enum": ["a"]}, "more": {"required": ["x"]}},
            "$defs": {"token": {"type": "string", "pattern": "^[0-9]+$"}},
        }))
        .unwrap();
        let violation = |value: Value| schema.validate(&value).unwrap_err().to_string();
        assert_eq!(violation(json!({"token": "hidden"})), r#"`token` does not match "^[0-9]+$""#);
        assert_eq!(violation(json!({})), r#""token" is a required property"#);
        assert_eq!(violation(json!({"token": "1", "more": {}})), r#"in `more`: "x" is a required property"#);
        assert!(!violation(json!({"token": "1", "mode": "hidden"})).contains("hidden"));
        assert_eq!(schema.validate(&json!({"token": "1"})), Ok(()));
    }

    #[test]
    fn nothing_is_loaded_from_outside() {
        for reference in ["http://127.0.0.1:1/schema", "file:///schema.json", "other.json#/a", "#anchor", "#/%61"] {
            let error = compile(json!({"$ref": reference, "a": {}, "%61": {}})).unwrap_err();
            assert_eq!(error, InvalidSchema::Reference(reference.into()));
        }
        assert_eq!(compile(json!({"not": {"$id": "urn:x"}})).unwrap_err(), InvalidSchema::Keyword("$id"));
    }

    #[test]
    fn recursion_expansion_and_backtracking_are_rejected() {
        assert_eq!(compile(json!({"items": {"$ref": "#"}})).unwrap_err(), InvalidSchema::TooDeep);
        let level = |n: usize| json!({"allOf": vec![json!({"$ref": format!("#/$defs/{}", n + 1)}); 10]});
        let mut levels: JsonObject = (0..8).map(|n| (n.to_string(), level(n))).collect();
        levels.insert("8".into(), json!({}));
        assert_eq!(compile(json!({"$defs": levels})).unwrap_err(), InvalidSchema::TooLarge);
        for pattern in [r"(a+)\1", "(a{1000}){1000}"] {
            assert!(matches!(compile(json!({"pattern": pattern})), Err(InvalidSchema::Malformed { .. })), "{pattern}");
        }
    }

    #[test]
    fn coercion_converts_only_unambiguous_values() {
        let (string, integer) = (json!({"type": "string"}), json!({"type": "integer"}));
        let properties = json!({"a": string, "b": integer, "c": string, "d": string, "e": string});
        let schema = compile(json!({"required": ["d"], "properties": properties})).unwrap();
        let mut value = json!({"a": -7, "b": "8", "c": null, "d": null, "e": 1.5});
        schema.coerce(value.as_object_mut().unwrap());
        assert_eq!(value, json!({"a": "-7", "b": 8, "d": null, "e": 1.5}));
    }
}
