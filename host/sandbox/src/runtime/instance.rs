//! One instance of a connector, in a store that enforces its fuel, memory and handle limits.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use chanbox_core::{Limit, TokenBucket};
use tokio::sync::OwnedSemaphorePermit;
use wasmtime::{
    AsContext, CallHook, Engine, Store, UpdateDeadline,
    component::{Instance, InstancePre},
};

use super::{
    budget::Lease,
    memory::{MemoryLimiter, ResourceUsage},
    meter::Meter,
    trap::LimitExceeded,
};
use crate::{component::Limits, manifest::Export};

/// A listener's fuel is checked this many times per `limits.fuel`, so it can overshoot by one such fraction.
const FUEL_CHECKS_PER_LIMIT: u64 = 8;

/// The part of a store's data that the runtime uses for resource accounting.
pub(crate) struct ResourceAccount {
    memory_limiter: MemoryLimiter,
    usage: Arc<ResourceUsage>,
    /// The store's fuel at the last `record_fuel`.
    last_fuel_reading: u64,
}

impl ResourceAccount {
    pub fn new(limits: &Limits, usage: Arc<ResourceUsage>) -> Self {
        Self { memory_limiter: MemoryLimiter::new(limits.memory.as_u64(), usage.clone()), usage, last_fuel_reading: 0 }
    }

    /// Adds the fuel consumed since the previous reading to the channel's usage, and returns it.
    fn record_fuel(&mut self, remaining_fuel: u64) -> u64 {
        let consumed = std::mem::replace(&mut self.last_fuel_reading, remaining_fuel).saturating_sub(remaining_fuel);
        self.usage.fuel.fetch_add(consumed, Relaxed);
        consumed
    }
}

/// Store data that contains a [`ResourceAccount`].
pub(crate) trait StoreData: Send + 'static {
    fn account_mut(&mut self) -> &mut ResourceAccount;
}

/// The memory and the pool slots that one instance occupies.
pub(super) struct InstanceLeases {
    pub memory: Arc<Lease>,
    pub _slots: Lease,
    pub _listener_slots: Option<OwnedSemaphorePermit>,
}

/// An instance and its store. Dropping it stops the guest at any point of its execution.
pub(crate) struct MeteredInstance<T: StoreData> {
    instance: Instance,
    store: MeteredStore<T>,
}

impl<T: StoreData> MeteredInstance<T> {
    pub fn parts_mut(&mut self) -> (&mut Store<T>, Instance) {
        (&mut self.store.inner, self.instance)
    }
}

/// A store that, on drop, records its fuel consumption and only then releases its memory and pool slots.
pub(super) struct MeteredStore<T: StoreData> {
    inner: Store<T>,
    _leases: InstanceLeases,
}

impl<T: StoreData> MeteredStore<T> {
    pub fn new(engine: &Engine, mut data: T, meter: Arc<Meter>, leases: InstanceLeases) -> wasmtime::Result<Self> {
        let limits = &meter.call_gate.gate.limits;
        let is_listener = meter.call_gate.export == Export::Listen;
        let initial_fuel = if is_listener { u64::MAX } else { limits.fuel };
        data.account_mut().last_fuel_reading = initial_fuel;
        data.account_mut().memory_limiter.lease = Some(leases.memory.clone());

        let mut store = Store::new(engine, data);
        store.limiter_async(|data| &mut data.account_mut().memory_limiter);
        store.set_hostcall_fuel(limits.max_message_bytes());
        store.set_max_component_handles(limits.handles);
        if is_listener {
            install_fuel_bucket(&mut store, meter.clone(), limits.fuel)?;
        }
        store.set_fuel(initial_fuel)?;
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(meter.clone().yield_to_scheduler())))
        });
        Ok(Self { inner: store, _leases: leases })
    }

    pub async fn instantiate(mut self, instance_pre: &InstancePre<T>) -> wasmtime::Result<MeteredInstance<T>> {
        let instance = instance_pre.instantiate_async(&mut self.inner).await?;
        Ok(MeteredInstance { instance, store: self })
    }
}

impl<T: StoreData> Drop for MeteredStore<T> {
    fn drop(&mut self) {
        let remaining_fuel = self.inner.get_fuel().unwrap_or(0);
        self.inner.data_mut().account_mut().record_fuel(remaining_fuel);
    }
}

/// Limits a listener's fuel with a token bucket of `capacity`, refilled by the credit from `meter`.
///
/// A store's fuel cannot be increased while its guest runs. The store therefore has unlimited fuel, and the bucket is
/// charged whenever the guest enters the host. The yield interval forces a loop without host calls to enter it too.
fn install_fuel_bucket<T: StoreData>(store: &mut Store<T>, meter: Arc<Meter>, capacity: u64) -> wasmtime::Result<()> {
    store.fuel_async_yield_interval(Some(capacity / FUEL_CHECKS_PER_LIMIT + 1))?;
    let mut bucket = TokenBucket::with_counter(capacity);
    store.call_hook(move |mut store, hook| {
        if matches!(hook, CallHook::CallingHost) {
            let remaining_fuel = store.as_context().get_fuel()?;
            let consumed = store.data_mut().account_mut().record_fuel(remaining_fuel);
            if !bucket.try_acquire(consumed, meter.compute_credit()) {
                return Err(LimitExceeded(Limit::Fuel).into());
            }
        }
        Ok(())
    });
    Ok(())
}
