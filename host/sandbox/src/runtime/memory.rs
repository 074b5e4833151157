//! Measures and limits an instance's memory.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use async_trait::async_trait;
use chanbox_core::Limit;
use wasmtime::ResourceLimiterAsync;

use super::{budget::Lease, engine::MAX_TABLE_ELEMENTS, trap::LimitExceeded};

/// The resource usage of all of a channel's instances.
#[derive(Default)]
pub(crate) struct ResourceUsage {
    pub fuel: AtomicU64,
    pub memory: AtomicU64,
    pub memory_peak: AtomicU64,
}

/// Traps an instance whose total memory would exceed the limit. A trap names the cause; a failed grow would not.
pub(super) struct MemoryLimiter {
    limit: u64,
    allocated_bytes: u64,
    usage: Arc<ResourceUsage>,
    /// The instance's part of `guest_memory`. It is set when the store is created.
    pub lease: Option<Arc<Lease>>,
}

impl MemoryLimiter {
    pub fn new(limit: u64, usage: Arc<ResourceUsage>) -> Self {
        Self { limit, allocated_bytes: 0, usage, lease: None }
    }

    async fn grow_lease(&self, byte_count: u64) -> wasmtime::Result<()> {
        Ok(self.lease.as_ref().expect("the store has set the lease").grow(byte_count).await?)
    }
}

#[async_trait]
impl ResourceLimiterAsync for MemoryLimiter {
    async fn memory_growing(&mut self, current: usize, desired: usize, max: Option<usize>) -> wasmtime::Result<bool> {
        let additional_bytes = (desired - current) as u64;
        if self.allocated_bytes.saturating_add(additional_bytes) > self.limit {
            return Err(LimitExceeded(Limit::Memory).into());
        }
        if max.is_some_and(|max| desired > max) {
            return Ok(false);
        }
        self.grow_lease(additional_bytes).await?;
        self.allocated_bytes += additional_bytes;
        self.usage.memory.fetch_add(additional_bytes, Relaxed);
        self.usage.memory_peak.fetch_max(self.allocated_bytes, Relaxed);
        Ok(true)
    }

    async fn table_growing(&mut self, current: usize, desired: usize, max: Option<usize>) -> wasmtime::Result<bool> {
        if desired > MAX_TABLE_ELEMENTS {
            return Err(LimitExceeded(Limit::Memory).into());
        }
        if max.is_some_and(|max| desired > max) {
            return Ok(false);
        }
        self.grow_lease(((desired - current) * size_of::<usize>()) as u64).await?;
        Ok(true)
    }
}

impl Drop for MemoryLimiter {
    fn drop(&mut self) {
        self.usage.memory.fetch_sub(self.allocated_bytes, Relaxed);
    }
}
