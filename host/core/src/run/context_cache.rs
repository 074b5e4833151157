//! Keeps recently used contexts in memory between runs, without the content of their files.

use std::ops::Range;

use parking_lot::Mutex;
use quick_cache::{Weighter, unsync::Cache};
use serde_json::Value;

use crate::model::{RowId, SessionId, StoredHistory};

const CAPACITY_BYTES: u64 = 32 << 20;
/// An estimate of the memory that a row uses in addition to its text.
const ROW_OVERHEAD_BYTES: usize = 256;

/// The state that a cached context must match. Pruning changes the rows, and a new secret must be masked.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct ContextVersion {
    pub rows: Range<RowId>,
    pub secrets: usize,
}

#[derive(Clone)]
struct ContextWeighter;

impl Weighter<SessionId, (ContextVersion, StoredHistory)> for ContextWeighter {
    fn weight(&self, _: &SessionId, (_, history): &(ContextVersion, StoredHistory)) -> u64 {
        let row_sizes = history.rows.iter().map(|stored| {
            let text_bytes: usize = stored.row.turn.texts().iter().map(|text| text.len()).sum();
            ROW_OVERHEAD_BYTES + text_bytes + stored.row.provider_state.as_ref().map_or(0, estimate_json_size)
        });
        (ROW_OVERHEAD_BYTES + history.summary.as_deref().map_or(0, str::len) + row_sizes.sum::<usize>()) as u64
    }
}

fn estimate_json_size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(estimate_json_size).sum(),
            Value::Object(object) => object.values().map(estimate_json_size).sum(),
            _ => 0,
        }
}

pub(crate) struct ContextCache(Mutex<Cache<SessionId, (ContextVersion, StoredHistory), ContextWeighter>>);

impl ContextCache {
    pub fn new() -> Self {
        Self(Mutex::new(Cache::with_weighter(CAPACITY_BYTES, ContextWeighter)))
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn take(&self, session: &SessionId, expected: &ContextVersion) -> Option<StoredHistory> {
        let (_, (version, history)) = self.0.lock().remove(session)?;
        (version == *expected).then_some(history)
    }

    pub(super) fn insert(&self, session: SessionId, version: ContextVersion, history: StoredHistory) {
        self.0.lock().insert(session, (version, history));
    }
}
