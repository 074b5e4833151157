//! Divides a host-wide resource, guest memory or instance slots, among channels by max-min fairness with preemption.
//!
//! Each channel has an [`Account`], and each of its instances a [`Lease`]. [`ledger`] has the allocation policy.

mod ledger;

use std::{
    sync::{Arc, OnceLock},
    task::Waker,
    time::Duration,
};

use bytesize::ByteSize;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use self::ledger::{LeaseKey, Ledger};

/// The resource that a [`Budget`] divides.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BudgetKind {
    /// Bytes of linear memory and tables.
    Memory,
    /// Slots of one runtime's instance pool.
    Slots,
}

/// An instance was preempted, or its request was not granted in time.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", match kind {
    BudgetKind::Memory => format!("its channel's share of `guest_memory` ({} in total) is in use", ByteSize(*capacity)),
    BudgetKind::Slots => format!("its channel's share of the {capacity} instance slots is in use; see `ulimit -d` and `-v`"),
})]
pub(crate) struct BudgetExceeded {
    kind: BudgetKind,
    capacity: u64,
}

pub(crate) struct Budget {
    ledger: Mutex<Ledger>,
}

/// One channel's membership in a budget. Each account reduces the others' shares while it exists.
pub(crate) struct Account {
    budget: Arc<Budget>,
    id: u64,
    wait_timeout: Duration,
}

/// The amount that one instance holds. It only grows, and is released on drop.
pub(crate) struct Lease {
    account: Arc<Account>,
    key: LeaseKey,
}

/// Tells the task that polls an instance to drop it.
#[derive(Default)]
pub(crate) struct PreemptionSignal {
    cause: OnceLock<BudgetExceeded>,
    waker: AtomicWaker,
}

impl Budget {
    pub fn new(kind: BudgetKind, capacity: u64) -> Arc<Self> {
        Arc::new(Self { ledger: Mutex::new(Ledger::new(kind, capacity)) })
    }

    pub fn set_capacity(&self, capacity: u64) {
        self.ledger.lock().set_capacity(capacity);
    }

    /// A request of the account's leases fails after waiting for `wait_timeout`.
    pub fn open_account(self: &Arc<Self>, wait_timeout: Duration) -> Arc<Account> {
        Arc::new(Account { budget: self.clone(), id: self.ledger.lock().open_account(), wait_timeout })
    }
}

impl Account {
    pub fn open_lease(self: &Arc<Self>, is_listener: bool, preemption: Arc<PreemptionSignal>) -> Lease {
        Lease { account: self.clone(), key: self.budget.ledger.lock().open_lease(self.id, is_listener, preemption) }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.ledger.lock().close_account(self.id);
    }
}

impl Lease {
    /// Adds `amount` to the lease, and waits if necessary. After an error or a cancellation, drop the lease.
    pub async fn grow(&self, amount: u64) -> Result<(), BudgetExceeded> {
        let ledger = &self.account.budget.ledger;
        let Some(grant) = ledger.lock().request(self.key, amount)? else { return Ok(()) };
        match tokio::time::timeout(self.account.wait_timeout, grant).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(ledger.lock().build_error()),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.account.budget.ledger.lock().close_lease(self.key);
    }
}

impl PreemptionSignal {
    /// Fails if the instance is preempted. Otherwise `waker` is woken if that happens later.
    pub fn check_and_register(&self, waker: &Waker) -> Result<(), BudgetExceeded> {
        self.waker.register(waker);
        self.cause.get().cloned().map_or(Ok(()), Err)
    }

    fn trigger(&self, cause: BudgetExceeded) {
        let _ = self.cause.set(cause);
        self.waker.wake();
    }
}
