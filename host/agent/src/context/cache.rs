//! Keeps the contexts of recent sessions between runs.

use hashlink::LruCache;
use parking_lot::Mutex;

use super::Context;

const MAX_SESSION_COUNT: usize = 256;
const MAX_TOTAL_BYTES: usize = 32 << 20;

/// An LRU cache of contexts and their sizes in bytes, by session id.
pub(crate) struct ContextCache(Mutex<LruCache<String, (Context, usize)>>);

impl Default for ContextCache {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_SESSION_COUNT)))
    }
}

impl ContextCache {
    pub fn take_context(&self, session_id: &str) -> Context {
        self.0.lock().remove(session_id).map(|(context, _)| context).unwrap_or_default()
    }

    /// Inserts `context`. [`MAX_TOTAL_BYTES`] applies to the other contexts, so the newest is always kept.
    pub fn insert_context(&self, session_id: &str, context: Context) {
        let byte_count = context.count_bytes();
        let mut cache = self.0.lock();
        let mut total_bytes: usize = cache.iter().map(|(_, (_, byte_count))| byte_count).sum();
        while total_bytes > MAX_TOTAL_BYTES
            && let Some((_, (_, evicted_bytes))) = cache.remove_lru()
        {
            total_bytes -= evicted_bytes;
        }
        cache.insert(session_id.into(), (context, byte_count));
    }
}
