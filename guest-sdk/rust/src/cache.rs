//! Caches the lookups with which a listener enriches messages, such as a sender's name.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{Result, log};

const VALUE_TTL: Duration = Duration::from_secs(600);
/// Limits how often a failing lookup delays the listener.
const FAILURE_TTL: Duration = Duration::from_secs(30);

/// A bounded cache for optional lookups. A failure is logged and yields `None`, so that the message is not lost.
#[derive(Debug)]
pub struct LookupCache<Value> {
    /// The looked-up item, for the log.
    description: &'static str,
    capacity: usize,
    /// The expiry time and the result of each lookup.
    entries: HashMap<String, (Instant, Option<Value>)>,
}

impl<Value: Clone> LookupCache<Value> {
    /// Creates a cache of at most `capacity` entries. `description` completes the log message "cannot look up ...".
    pub fn new(description: &'static str, capacity: usize) -> Self {
        Self { description, capacity, entries: HashMap::new() }
    }

    /// Returns the value of `key`, calling `fetch` unless a result is cached.
    pub fn get_or_fetch(&mut self, key: &str, fetch: impl FnOnce() -> Result<Value>) -> Option<Value> {
        if let Some((expires_at, value)) = self.entries.get(key)
            && Instant::now() < *expires_at
        {
            return value.clone();
        }
        let (ttl, value) = match fetch() {
            Ok(value) => (VALUE_TTL, Some(value)),
            Err(error) => {
                log::warn(&format!("cannot look up {}: {error}", self.description));
                (error.retry_after.unwrap_or(FAILURE_TTL).min(VALUE_TTL), None)
            }
        };
        if self.entries.len() >= self.capacity {
            self.entries.clear();
        }
        self.entries.insert(key.to_owned(), (Instant::now() + ttl, value.clone()));
        value
    }

    /// Removes the cached result of `key`.
    pub fn invalidate(&mut self, key: &str) {
        self.entries.remove(key);
    }
}
