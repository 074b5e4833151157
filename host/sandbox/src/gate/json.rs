//! Inspects JSON without building a tree, so that a hostile document uses no more memory than its text.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// The maximum number of members that the gate scans in one object or array.
pub(super) const MAX_MEMBERS: usize = 10_000;

/// A scan cannot be preempted, and each level of a pointer rescans the value at that level.
const MAX_SCANNED_BYTES: usize = 16 << 20;

/// A document cannot be inspected, or a server could interpret it differently from the gate.
#[derive(Debug, thiserror::Error)]
pub(super) enum InspectError {
    #[error("the body is larger than the {max_bytes} bytes that this rule can check")]
    ScanBudgetExceeded { max_bytes: usize },
    #[error("expected a JSON object")]
    NotAnObject,
    #[error("invalid JSON: {0}")]
    Syntax(serde_json::Error),
    #[error("`{0}` is not an object or an array")]
    NotAContainer(String),
    #[error("expected a string, number or boolean")]
    NotAScalar,
    #[error("`{0}` is repeated, or is spelled in a different case")]
    AmbiguousField(String),
}

/// Rejects a document that is too large to scan `scan_count` times.
pub(super) fn check_scan_budget(document: &[u8], scan_count: usize) -> Result<(), InspectError> {
    let max_bytes = MAX_SCANNED_BYTES / scan_count.max(1);
    if document.len() > max_bytes { Err(InspectError::ScanBudgetExceeded { max_bytes }) } else { Ok(()) }
}

/// An object's members in order, repeated keys included; or an array's, with their indexes as keys.
pub(super) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn parse_object(json: &'a [u8]) -> Result<Self, InspectError> {
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err(InspectError::NotAnObject);
        }
        serde_json::from_slice(json).map_err(InspectError::Syntax)
    }

    /// Returns the value at `keys`. Fails if a server could read a different value at that path.
    pub fn get_value(&self, keys: &[String]) -> Result<Option<&'a RawValue>, InspectError> {
        let Some((key, remaining_keys)) = keys.split_first() else { return Ok(None) };
        match (get_unique_field(&self.0, key)?, remaining_keys) {
            (None, _) => Ok(None),
            (Some(value), []) => Ok(Some(value)),
            (Some(value), _) => {
                let inner = serde_json::from_str::<Self>(value.get());
                inner.map_err(|_| InspectError::NotAContainer(key.clone()))?.get_value(remaining_keys)
            }
        }
    }

    /// Returns the path of the first value that is not at or below one of the `allowed` paths.
    pub fn find_disallowed_path(&self, allowed: &[&[String]]) -> Option<String> {
        self.0.iter().find_map(|(key, value)| {
            let paths = allowed.iter().filter_map(|path| path.split_first());
            let remaining_keys: Vec<_> = paths.filter(|(first, _)| *first == key).map(|(_, rest)| rest).collect();
            if remaining_keys.iter().any(|rest| rest.is_empty()) {
                return None;
            }
            match serde_json::from_str::<Self>(value.get()) {
                Ok(inner) if !remaining_keys.is_empty() => {
                    inner.find_disallowed_path(&remaining_keys).map(|path| format!("{key}/{path}"))
                }
                _ => Some(key.to_string()),
            }
        })
    }
}

/// Returns the value of the field `name`. Rejects duplicates: servers differ on which they use, and some ignore case.
pub(super) fn get_unique_field<'m, T>(
    fields: &'m [(Cow<'_, str>, T)],
    name: &str,
) -> Result<Option<&'m T>, InspectError> {
    fn fold_case(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase)
    }
    let mut matches = fields.iter().filter(|(key, _)| fold_case(key).eq(fold_case(name)));
    match (matches.next(), matches.next()) {
        (None, _) => Ok(None),
        (Some((key, value)), None) if key == name => Ok(Some(value)),
        _ => Err(InspectError::AmbiguousField(name.to_owned())),
    }
}

/// Returns a string's content, the source text of a number, a boolean or `[]`, or `None` for null.
pub(super) fn parse_scalar(value: &RawValue) -> Result<Option<Cow<'_, str>>, InspectError> {
    match value.get().as_bytes()[0] {
        b'n' => Ok(None),
        b'"' => {
            serde_json::from_str::<JsonString<'_>>(value.get()).map(|text| Some(text.0)).map_err(InspectError::Syntax)
        }
        b'[' if value.get() == "[]" => Ok(Some("[]".into())),
        b'{' | b'[' => Err(InspectError::NotAScalar),
        _ => Ok(Some(value.get().into())),
    }
}

/// Visits each string at `keys`, in which `*` matches any key or index.
pub(super) fn visit_strings(json: &[u8], keys: &[String], visit: &mut impl FnMut(&str)) {
    match keys.split_first() {
        None => serde_json::from_slice::<JsonString<'_>>(json).iter().for_each(|text| visit(&text.0)),
        Some((expected_key, remaining_keys)) => {
            let members = serde_json::from_slice::<Members<'_>>(json).map_or(Vec::new(), |members| members.0);
            for (_, value) in members.iter().filter(|(key, _)| expected_key == "*" || key == expected_key) {
                visit_strings(value.get().as_bytes(), remaining_keys, visit);
            }
        }
    }
}

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
struct JsonString<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Members(Vec::new()))
    }
}

impl<'de> Members<'de> {
    fn push_member<E: Error>(&mut self, key: Cow<'de, str>, value: &'de RawValue) -> Result<(), E> {
        self.0.push((key, value));
        if self.0.len() > MAX_MEMBERS { Err(E::custom(format!("more than {MAX_MEMBERS} members"))) } else { Ok(()) }
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((JsonString(key), value)) = map.next_entry()? {
            self.push_member(key, value)?;
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(value) = items.next_element()? {
            self.push_member(self.0.len().to_string().into(), value)?;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_path_does_not_allow_sibling_fields() {
        let op = ["op".to_owned()];
        let token = ["d".to_owned(), "token".to_owned()];
        let find_disallowed_path =
            |json: &str| Members::parse_object(json.as_bytes()).unwrap().find_disallowed_path(&[&op, &token]);
        assert_eq!(find_disallowed_path(r#"{"op": {"any": 1}, "d": {"token": [1]}}"#), None);
        assert_eq!(find_disallowed_path(r#"{"d": {"token": 1, "presence": 2}}"#).unwrap(), "d/presence");
        assert_eq!(find_disallowed_path(r#"{"d": {"token": 1}, "d": {"presence": 2}}"#).unwrap(), "d/presence");
        assert_eq!(find_disallowed_path(r#"{"d": "{\"presence\": 2}"}"#).unwrap(), "d");
        assert_eq!(find_disallowed_path(r#"{"other": {}}"#).unwrap(), "other");
    }
}
