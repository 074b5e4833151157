//! Matches actual values against the partial values in a scenario.

use serde::Deserialize;
use serde_json::Value;

/// A TOML value converted to JSON. A datetime becomes a string.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "toml::Value")]
pub struct Json(pub Value);

impl From<toml::Value> for Json {
    fn from(value: toml::Value) -> Self {
        Self(match value {
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) => number.into(),
            toml::Value::Boolean(flag) => flag.into(),
            toml::Value::Datetime(date) => date.to_string().into(),
            toml::Value::Array(values) => values.into_iter().map(|value| Self::from(value).0).collect(),
            toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, Self::from(value).0)).collect(),
        })
    }
}

/// Encodes a body or frame: a string verbatim, and any other value as JSON.
pub fn encode_body(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Describes the first mismatch between `expected` and `actual`. Fields absent from an expected object are ignored.
pub fn find_mismatch(path: &str, expected: &Value, actual: &Value) -> Option<String> {
    let describe_mismatch = || Some(format!("`{path}` is {actual}, not {expected}"));
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => expected.iter().find_map(|(key, expected)| {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            find_mismatch(&path, expected, actual.get(key).unwrap_or(&Value::Null))
        }),
        (Value::Array(expected), Value::Array(items)) if expected.len() != items.len() => {
            Some(format!("`{path}` has {} item(s), not {}: {actual}", items.len(), expected.len()))
        }
        (Value::Array(expected), Value::Array(items)) => (expected.iter().zip(items).enumerate())
            .find_map(|(index, (expected, actual))| find_mismatch(&format!("{path}[{index}]"), expected, actual)),
        // TOML has no null, and the contract represents an absent value as an empty one.
        (_, Value::Null) if expected == "" || expected.as_array().is_some_and(Vec::is_empty) => None,
        (_, Value::Null) => Some(format!("`{path}` is missing; expected {expected}")),
        // Form fields encode numbers and JSON as strings.
        (_, Value::String(text)) if !expected.is_string() => serde_json::from_str(text)
            .map_or_else(|_| describe_mismatch(), |actual| find_mismatch(path, expected, &actual)),
        _ if expected == actual => None,
        _ => describe_mismatch(),
    }
}

/// Applies [`find_mismatch`] to a body's `fields`. If `expected` is a string, searches `text` for it instead.
pub fn find_body_mismatch(expected: &Value, text: &str, fields: &Value) -> Option<String> {
    match expected.as_str() {
        Some(substring) => (!text.contains(substring)).then(|| format!("the text does not contain {expected}")),
        None if !fields.is_object() && !fields.is_array() => Some("the content has no fields".into()),
        None => find_mismatch("", expected, fields),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_match_partially_and_arrays_match_in_full() {
        let actual = json!({ "a": [{ "b": 1, "c": 2 }], "d": true });
        assert_eq!(find_mismatch("", &json!({ "a": [{ "b": 1 }], "e": "" }), &actual), None);
        assert_eq!(find_mismatch("", &json!({ "a": [{ "c": 3 }] }), &actual).unwrap(), "`a[0].c` is 2, not 3");
        assert!(find_mismatch("", &json!({ "a": [] }), &actual).unwrap().starts_with("`a` has 1 item(s), not 0"));
        assert_eq!(find_mismatch("", &json!({ "e": 0 }), &actual).unwrap(), "`e` is missing; expected 0");
    }

    #[test]
    fn an_actual_string_is_parsed_as_json_but_an_expected_string_is_not() {
        assert_eq!(find_mismatch("", &json!({ "a": { "b": 1 } }), &json!({ "a": "{\"b\":1}" })), None);
        assert!(find_mismatch("id", &json!("1"), &json!(1)).is_some());
    }

    #[test]
    fn a_toml_datetime_becomes_a_string() {
        let Json(value) = toml::from_str("at = 2026-01-02T03:04:05Z").unwrap();
        assert_eq!(value, json!({ "at": "2026-01-02T03:04:05Z" }));
    }
}
