//! Compiles the JSON Schemas in a manifest, and reports an invalid one at its line.

use chanbox_core::{InvalidSchema, JsonObject, Schema};
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

use super::{
    Manifest,
    error::{ManifestError, ParseError},
    rule::Pointer,
};

/// The syntax of a platform's sender ids.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SenderIdFormat {
    /// A regular expression, with the semantics of JSON Schema's `pattern`.
    pub pattern: String,
    /// A noun phrase for error messages, such as "a numeric user id".
    pub description: String,
}

impl SenderIdFormat {
    /// Returns those of `ids` that do not match the pattern.
    pub fn find_invalid_ids<'a>(&self, ids: &'a [String]) -> Result<Vec<&'a str>, ManifestError> {
        let schema = Schema::compile(&self.to_schema()).map_err(ParseError::Schema)?;
        Ok(ids.iter().map(String::as_str).filter(|&id| schema.validate(&id.into()).is_err()).collect())
    }

    fn to_schema(&self) -> JsonObject {
        JsonObject::from_iter([("pattern".to_owned(), self.pattern.clone().into())])
    }
}

/// `text` is the source of `manifest`.
pub(super) fn validate_schemas(manifest: &Manifest, text: &str) -> Result<(), ParseError> {
    let validate_schema = |table_keys: &[&str], schema: &JsonObject| {
        let Err(error) = Schema::compile(schema) else { return Ok(()) };
        let schema_keys = match &error {
            InvalidSchema::Malformed { pointer, .. } => {
                Pointer::try_from(pointer.clone()).map_or(Vec::new(), |keys| keys.0)
            }
            _ => Vec::new(),
        };
        let offset = find_value_offset(text, table_keys.iter().copied().chain(schema_keys.iter().map(String::as_str)));
        Err(ParseError::at_offset(text, offset, format!("{}: {error}", table_keys.join("."))))
    };
    validate_schema(&["config"], &manifest.config)?;
    for (name, action) in &manifest.actions {
        validate_schema(&["actions", name, "parameters"], &action.parameters)?;
    }
    manifest.sender_id.iter().try_for_each(|format| validate_schema(&["sender_id"], &format.to_schema()))
}

/// Returns the byte offset in `text` of the value at `keys`, or of its deepest ancestor that exists.
fn find_value_offset<'a>(text: &str, keys: impl Iterator<Item = &'a str>) -> usize {
    let Ok(document) = DeTable::parse(text) else { return 0 };
    let root = DeValue::Table(document.into_inner());
    let mut value = &root;
    let mut offset = 0;
    for key in keys {
        let Some(child) = value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?)) else { break };
        offset = child.span().start;
        value = child.get_ref();
    }
    offset
}
