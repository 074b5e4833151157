//! The wasmtime settings, which the host and its compiler processes must share.

use wasmtime::{Config, Enabled, PoolingAllocationConfig};

pub(super) const MAX_TABLE_ELEMENTS: usize = 1 << 16;
pub(super) const TABLES_PER_SLOT: u32 = 3;
pub(super) const MEMORY_GUARD_BYTES: u64 = 64 << 10;
const GUEST_STACK_BYTES: usize = 512 << 10;

/// Host calls run on the guest's stack, above the part that the guest may use.
pub(super) const STACK_BYTES: usize = GUEST_STACK_BYTES + (1 << 20);

/// Rewriting a few dirty pages costs less than faulting them in again for the next instance.
const KEEP_RESIDENT_BYTES: usize = 256 << 10;

/// Returns the settings of an engine whose linear memories each reserve `reservation` bytes of address space.
pub(super) fn build_engine_config(reservation: u64) -> Config {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .epoch_interruption(true)
        .concurrency_support(false)
        .wasm_memory64(false)
        .max_wasm_stack(GUEST_STACK_BYTES)
        .async_stack_size(STACK_BYTES)
        .memory_reservation(reservation)
        .memory_reservation_for_growth(0)
        .memory_guard_size(MEMORY_GUARD_BYTES)
        .memory_may_move(false);
    config
}

pub(super) fn build_pool_config(reservation: u64, slot_count: u32) -> PoolingAllocationConfig {
    const MAX_MODULE_INSTANCES: u32 = 128;
    const MAX_MEMORIES: u32 = 4;

    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slot_count)
        .total_core_instances(slot_count * MAX_MODULE_INSTANCES)
        .total_memories(slot_count)
        .total_tables(slot_count * TABLES_PER_SLOT)
        .total_stacks(slot_count)
        .max_core_instances_per_component(MAX_MODULE_INSTANCES)
        .max_memories_per_component(MAX_MEMORIES)
        .max_tables_per_component(MAX_MEMORIES * TABLES_PER_SLOT)
        .max_tables_per_module(TABLES_PER_SLOT)
        .max_memory_size(reservation as usize)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_component_instance_size(4 << 20)
        .max_unused_warm_slots(32)
        .linear_memory_keep_resident(KEEP_RESIDENT_BYTES)
        .table_keep_resident(KEEP_RESIDENT_BYTES)
        .pagemap_scan(Enabled::Auto);
    pool
}
