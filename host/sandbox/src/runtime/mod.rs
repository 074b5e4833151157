//! The wasmtime engine and its instance pool, compilation, and metered execution.

mod budget;
mod cache;
mod compiler;
mod cpu;
mod engine;
mod instance;
mod memory;
mod meter;
mod progress;
mod system_memory;
mod ticker;
mod trap;
mod waker;

use std::sync::Arc;

use tokio::{sync::Semaphore, task::spawn_blocking};
use wasmtime::{
    Engine,
    component::{Component, InstancePre, Linker},
};

use self::{
    budget::Account,
    cpu::{CpuScheduler, CpuShare},
    engine::{
        MAX_TABLE_ELEMENTS, MEMORY_GUARD_BYTES, STACK_BYTES, TABLES_PER_SLOT, build_engine_config, build_pool_config,
    },
    instance::{InstanceLeases, MeteredStore},
    ticker::EpochTicker,
};
pub(crate) use self::{
    budget::{Budget, BudgetKind},
    cache::CompilationCache,
    compiler::Compiler,
    instance::{MeteredInstance, ResourceAccount, StoreData},
    memory::ResourceUsage,
    meter::Meter,
    system_memory::{compute_default_guest_memory, get_data_limit},
    trap::{LimitExceeded, convert_trap},
};
pub use self::{compiler::CompileLimits, progress::PROGRESS_TARGET};
use crate::{
    component::{CompileError, Connector, Limits, LoadError},
    gate::CallGate,
    manifest::Export,
};

const MAX_SLOTS: u64 = 4096;

/// The mappings that instance pools may make, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct PoolCapacity {
    pub address_space: u64,
    /// The part of `ulimit -d` for the instances' stacks, or `None` if that limit is not set.
    pub data_segment: Option<u64>,
}

/// An engine whose instances all reserve the same address space.
pub(crate) struct Runtime {
    /// The address space of one linear memory, in bytes.
    reservation: u64,
    /// Instance pool slots. A call queues here, since an exhausted pool would fail it.
    slots: Arc<Budget>,
    /// Listeners hold their slots indefinitely, so they may occupy only part of the pool.
    listener_slots: Arc<Semaphore>,
    cpu_scheduler: Arc<CpuScheduler>,
    engine: Engine,
    ticker: EpochTicker,
}

/// One channel's shares of the resources that all channels compete for.
pub(crate) struct ChannelShares {
    memory: Arc<Account>,
    slots: Arc<Account>,
    cpu: Arc<CpuShare>,
}

/// A compiled and linked component.
pub(crate) struct LinkedComponent<T: 'static> {
    pub instance_pre: InstancePre<T>,
    /// The number of pool slots that one instance occupies.
    slot_count: u32,
}

impl Runtime {
    /// Pools as many instances of `reservation` bytes as fit in half of `capacity`, and subtracts their size from it.
    pub fn new(reservation: u64, capacity: &mut PoolCapacity) -> Result<Self, LoadError> {
        let table_bytes = TABLES_PER_SLOT as usize * MAX_TABLE_ELEMENTS * size_of::<usize>();
        let slot_bytes = reservation + MEMORY_GUARD_BYTES + (table_bytes + STACK_BYTES) as u64;
        let max_stack_count = capacity.data_segment.map_or(u64::MAX, |bytes| bytes / 2 / STACK_BYTES as u64);
        let slot_count = (capacity.address_space / 2 / slot_bytes).min(max_stack_count).min(MAX_SLOTS);
        if slot_count < 2 {
            return Err(LoadError::Engine(
                "insufficient address space; lower `limits.memory`, or raise `ulimit -v` and `ulimit -d`".into(),
            ));
        }
        let mut config = build_engine_config(reservation);
        // wasmtime's pool leaves a freed memory writable, so it would still count against `ulimit -d`, and guests could
        // make the host's allocations fail. Under that limit, each slot is mapped on demand and unmapped when freed.
        if capacity.data_segment.is_none() {
            config.allocation_strategy(build_pool_config(reservation, slot_count as u32));
        }
        let engine = Engine::new(&config).map_err(|error| LoadError::Engine(format!("{error:#}")))?;
        let ticker = EpochTicker::start(engine.clone()).map_err(|error| LoadError::Engine(error.to_string()))?;
        capacity.address_space -= slot_count * slot_bytes;
        capacity.data_segment = capacity.data_segment.map(|bytes| bytes - slot_count * STACK_BYTES as u64);
        Ok(Self {
            reservation,
            slots: Budget::new(BudgetKind::Slots, slot_count),
            listener_slots: Semaphore::new(slot_count as usize * 3 / 4).into(),
            cpu_scheduler: CpuScheduler::new(),
            ticker,
            engine,
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Loads the code of `connector` from `cache`, or else compiles it with `compiler`.
    pub async fn load_component(
        &self,
        connector: &Connector,
        compiler: &Compiler,
        cache: Option<CompilationCache>,
    ) -> Result<Component, CompileError> {
        let digest = connector.sha256();
        let engine = self.engine.clone();
        if let Some(cache) = cache.clone()
            && let Some(component) = spawn_blocking(move || cache.get(&engine, digest)).await?
        {
            return Ok(component);
        }
        let code = compiler.compile_connector(connector, self.reservation).await?;
        let engine = self.engine.clone();
        let load_code = move || {
            // Code that is mapped from the cache is shared between processes, and the kernel can reclaim it.
            if let Some(cache) = cache {
                cache.insert(&engine, digest, &code);
                if let Some(component) = cache.get(&engine, digest) {
                    return Ok(component);
                }
            }
            #[expect(unsafe_code)]
            // SAFETY: `code` is the whole output of `Component::serialize` in a child of this process, read from a
            // private socket.
            unsafe {
                Component::deserialize(&engine, &code)
            }
        };
        Ok(spawn_blocking(load_code).await??)
    }

    /// Registers a channel with `memory_budget` and with this runtime's pool.
    pub fn create_shares(&self, memory_budget: &Arc<Budget>, limits: &Limits) -> ChannelShares {
        // This expires before the call's own timeout, so that the error names the exhausted resource.
        let wait_timeout = limits.call_timeout.min(limits.send_timeout) / 2;
        ChannelShares {
            memory: memory_budget.open_account(wait_timeout),
            slots: self.slots.open_account(wait_timeout),
            cpu: self.cpu_scheduler.create_share().into(),
        }
    }

    /// Creates an instance, which runs the component's start functions under the call's limits.
    ///
    /// Must be polled within [`run_metered`](Self::run_metered) with the same `meter`.
    pub async fn instantiate<T: StoreData>(
        &self,
        component: &LinkedComponent<T>,
        shares: &ChannelShares,
        data: T,
        meter: Arc<Meter>,
    ) -> wasmtime::Result<MeteredInstance<T>> {
        let is_listener = meter.call_gate.export == Export::Listen;
        let listener_slots = is_listener
            .then(|| self.listener_slots.clone().try_acquire_many_owned(component.slot_count))
            .transpose()
            .map_err(|_| wasmtime::format_err!("insufficient address space for another listening channel"))?;
        let slots = shares.slots.open_lease(is_listener, meter.preemption.clone());
        slots.grow(component.slot_count.into()).await?;
        let memory = Arc::new(shares.memory.open_lease(is_listener, meter.preemption.clone()));
        let leases = InstanceLeases { memory, _slots: slots, _listener_slots: listener_slots };
        MeteredStore::new(&self.engine, data, meter, leases)?.instantiate(&component.instance_pre).await
    }

    /// Polls a future that executes guest code, with epoch preemption enabled and its time charged to `meter`.
    pub async fn run_metered<T>(
        &self,
        meter: &Meter,
        guest: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        meter.poll_guest(&self.ticker, guest).await
    }
}

impl ChannelShares {
    pub fn create_meter(&self, call_gate: Arc<CallGate>) -> Arc<Meter> {
        Arc::new(Meter::new(call_gate, self.cpu.clone()))
    }
}

impl<T: 'static> LinkedComponent<T> {
    /// Resolves and type-checks the imports of `component`.
    pub fn new(component: &Component, linker: &Linker<T>) -> Result<Self, CompileError> {
        let instance_pre = linker.instantiate_pre(component)?;
        let Some(resources) = component.resources_required() else {
            return Err(CompileError::Invalid("the component imports a core module".into()));
        };
        let slot_count = resources.num_memories.max(resources.num_tables.div_ceil(TABLES_PER_SLOT)).max(1);
        Ok(Self { instance_pre, slot_count })
    }
}
