//! Compares two manifests as documents. No key is listed here, so a key that the format gains later is compared too.

use std::{collections::BTreeSet, fmt};

use chanbox_core::Escaped;
use serde_json::Value;

use crate::manifest::Manifest;

/// One key whose value differs between two manifests. Its `Display` output is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The dotted key, such as `rules.post.url`.
    pub key: String,
    /// The previous value, or `None` if the key was added.
    pub old_value: Option<Value>,
    /// The new value, or `None` if the key was removed.
    pub new_value: Option<Value>,
}

impl Manifest {
    /// Returns every key that differs from `previous`, except `version`, in alphabetical order.
    pub fn list_changes(&self, previous: &Self) -> Vec<Change> {
        // Text that does not parse is compared as a whole, so that no change is missed.
        let [old_document, new_document] = [previous, self].map(|manifest| {
            serde_json::from_str(&manifest.document_json).unwrap_or_else(|_| Value::from(&*manifest.document_json))
        });
        let mut changes = Vec::new();
        collect_changes("", Some(&old_document), Some(&new_document), &mut changes);
        changes.retain(|change| change.key != "version");
        changes
    }
}

fn collect_changes(key: &str, old_value: Option<&Value>, new_value: Option<&Value>, changes: &mut Vec<Change>) {
    if old_value == new_value {
        return;
    }
    let values = || old_value.into_iter().chain(new_value);
    let child_keys: BTreeSet<_> = values().filter_map(Value::as_object).flat_map(|table| table.keys()).collect();
    if child_keys.is_empty() || !values().all(Value::is_object) {
        changes.push(Change { key: key.to_owned(), old_value: old_value.cloned(), new_value: new_value.cloned() });
        return;
    }
    for child_key in child_keys {
        let is_bare = !child_key.is_empty()
            && child_key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        let separator = if key.is_empty() { "" } else { "." };
        let path =
            if is_bare { format!("{key}{separator}{child_key}") } else { format!("{key}{separator}{child_key:?}") };
        let [old_child, new_child] = [old_value, new_value].map(|table| table?.get(child_key));
        collect_changes(&path, old_child, new_child, changes);
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = [('-', &self.old_value), ('+', &self.new_value)].into_iter().filter_map(|(sign, value)| {
            Some(Escaped::new(&format!("{sign} {} = {}", self.key, value.as_ref()?)).to_string())
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}
