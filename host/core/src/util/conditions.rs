//! Persistent problems, for status reports and health checks.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

/// The current message of each problem, by key. Clones share the map.
#[derive(Clone, Default)]
pub(crate) struct Conditions(Arc<Mutex<BTreeMap<String, String>>>);

impl Conditions {
    pub fn set(&self, key: &str, message: String) {
        self.0.lock().insert(key.into(), message);
    }

    pub fn clear(&self, key: &str) {
        self.0.lock().remove(key);
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.0.lock().clone()
    }
}
