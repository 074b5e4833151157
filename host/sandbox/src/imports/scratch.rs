//! The size-bounded key-value store behind `chanbox:connector/scratch`.

use hashlink::LruCache;

/// The size charged per entry in addition to its text, which also bounds the number of tiny entries.
const ENTRY_OVERHEAD_BYTES: usize = 96;

#[derive(Debug, thiserror::Error)]
#[error("the entry is larger than the scratch capacity of {capacity_bytes} bytes")]
pub(super) struct EntryTooLarge {
    capacity_bytes: usize,
}

/// Evicts the least recently written entries. As the contract specifies, a read does not affect the eviction order.
pub(super) struct ScratchStore {
    entries: LruCache<String, String>,
    used_bytes: usize,
    capacity_bytes: usize,
}

impl ScratchStore {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { entries: LruCache::new_unbounded(), used_bytes: 0, capacity_bytes }
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        self.entries.peek(key)
    }

    /// Stores `value` under `key`, or removes `key` if `value` is `None`.
    pub fn set(&mut self, key: String, value: Option<String>) -> Result<(), EntryTooLarge> {
        let entry_bytes = value.as_ref().map_or(0, |value| measure_entry(&key, value));
        if entry_bytes > self.capacity_bytes {
            return Err(EntryTooLarge { capacity_bytes: self.capacity_bytes });
        }
        if let Some(previous) = self.entries.remove(&key) {
            self.used_bytes -= measure_entry(&key, &previous);
        }
        self.used_bytes += entry_bytes;
        while self.used_bytes > self.capacity_bytes
            && let Some((evicted_key, evicted_value)) = self.entries.remove_lru()
        {
            self.used_bytes -= measure_entry(&evicted_key, &evicted_value);
        }
        if let Some(value) = value {
            self.entries.insert(key, value);
        }
        Ok(())
    }
}

fn measure_entry(key: &str, value: &str) -> usize {
    key.len() + value.len() + ENTRY_OVERHEAD_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn least_recently_written_entries_are_evicted() {
        let mut scratch = ScratchStore::new(3 * measure_entry("a", "1"));
        for key in ["a", "b", "c", "a", "d"] {
            scratch.get("b");
            scratch.set(key.into(), Some("1".into())).unwrap();
        }
        assert!(scratch.set("e".into(), Some("1".repeat(1000))).is_err());
        assert!(scratch.entries.iter().map(|(key, _)| key).eq(["c", "a", "d"]));
    }
}
