//! The allocation policy of a budget.
//!
//! A channel's *share* is the capacity divided by the number of channels. Its listener and its oldest call are
//! *primary*: they may use more than its other calls, so that calls which each hold a part and wait for more do not
//! deadlock.
//!
//! | Request | Total use may reach | Preempts the largest channel |
//! |---|---|---|
//! | Within the share, or within half of it for a secondary call | All of the capacity | If that exceeds its share |
//! | Beyond it, primary | 7/8 | If that also uses twice as much as the requester |
//! | Beyond it, secondary | 3/4 | Never |
//!
//! The last eighth lets a channel within its share allocate without waiting for a preempted instance to be dropped.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tokio::sync::oneshot;

use super::{BudgetExceeded, BudgetKind, PreemptionSignal};

/// A channel that uses this much memory runs only its primary instances, however much of the budget is free.
const MAX_SECONDARY_MEMORY_BYTES: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LeaseKey {
    account_id: u64,
    lease_id: u64,
}

pub(super) struct Ledger {
    kind: BudgetKind,
    capacity: u64,
    /// The sum of all leases, including the preempted ones.
    total_amount: u64,
    /// The amounts of the leases that are preempted and not yet closed, by lease id.
    preempted_amounts: HashMap<u64, u64>,
    accounts: HashMap<u64, AccountState>,
    waiters: Vec<Waiter>,
    last_id: u64,
}

#[derive(Default)]
struct AccountState {
    amount: u64,
    /// By id, and therefore by age. A preempted lease is removed.
    leases: BTreeMap<u64, LeaseState>,
}

struct LeaseState {
    amount: u64,
    is_listener: bool,
    preemption: Arc<PreemptionSignal>,
}

struct Waiter {
    key: LeaseKey,
    amount: u64,
    grant: oneshot::Sender<()>,
}

impl Ledger {
    pub fn new(kind: BudgetKind, capacity: u64) -> Self {
        Self {
            kind,
            capacity,
            total_amount: 0,
            preempted_amounts: HashMap::new(),
            accounts: HashMap::new(),
            waiters: Vec::new(),
            last_id: 0,
        }
    }

    pub fn set_capacity(&mut self, capacity: u64) {
        self.capacity = capacity;
        self.grant_waiters();
    }

    pub fn open_account(&mut self) -> u64 {
        self.last_id += 1;
        self.accounts.insert(self.last_id, AccountState::default());
        self.last_id
    }

    pub fn close_account(&mut self, account_id: u64) {
        self.accounts.remove(&account_id);
        self.grant_waiters();
    }

    pub fn open_lease(&mut self, account_id: u64, is_listener: bool, preemption: Arc<PreemptionSignal>) -> LeaseKey {
        self.last_id += 1;
        let lease_id = self.last_id;
        self.get_account_mut(account_id).leases.insert(lease_id, LeaseState { amount: 0, is_listener, preemption });
        LeaseKey { account_id, lease_id }
    }

    pub fn close_lease(&mut self, key: LeaseKey) {
        let amount = match self.remove_lease(key) {
            Some(lease) => lease.amount,
            None => self.preempted_amounts.remove(&key.lease_id).unwrap_or(0),
        };
        self.total_amount -= amount;
        self.grant_waiters();
    }

    /// Returns `None` if `amount` is granted immediately, and otherwise a receiver that completes when it is.
    pub fn request(&mut self, key: LeaseKey, amount: u64) -> Result<Option<oneshot::Receiver<()>>, BudgetExceeded> {
        let lease = self.accounts[&key.account_id].leases.get(&key.lease_id);
        if lease.is_none_or(|lease| lease.amount.saturating_add(amount) > self.capacity) {
            return Err(self.build_error());
        }
        if self.try_grant(key, amount) {
            return Ok(None);
        }
        let (grant, receiver) = oneshot::channel();
        self.waiters.push(Waiter { key, amount, grant });
        Ok(Some(receiver))
    }

    pub fn build_error(&self) -> BudgetExceeded {
        BudgetExceeded { kind: self.kind, capacity: self.capacity }
    }

    fn grant_waiters(&mut self) {
        for waiter in std::mem::take(&mut self.waiters) {
            // The waiter of a closed or preempted lease is dropped.
            let account = self.accounts.get(&waiter.key.account_id);
            if account.is_none_or(|account| !account.leases.contains_key(&waiter.key.lease_id)) {
                continue;
            }
            if self.try_grant(waiter.key, waiter.amount) {
                let _ = waiter.grant.send(());
            } else {
                self.waiters.push(waiter);
            }
        }
    }

    /// Grants `amount` if the policy allows it now. Otherwise preempts the leases that it may, and returns `false`.
    fn try_grant(&mut self, key: LeaseKey, amount: u64) -> bool {
        let account = &self.accounts[&key.account_id];
        let requested_total = account.amount + amount;
        let is_primary = account.is_primary(key.lease_id);
        if !is_primary && matches!(self.kind, BudgetKind::Memory) && requested_total > MAX_SECONDARY_MEMORY_BYTES {
            return false;
        }
        let share = self.capacity / self.accounts.len() as u64;
        let (max_total_amount, min_preemptible_amount) = match is_primary {
            true if requested_total <= share => (self.capacity, Some(share.saturating_add(1))),
            false if requested_total <= share / 2 => (self.capacity, Some(share.saturating_add(1))),
            // The factor keeps channels of similar size from preempting each other in turn.
            true => (self.capacity - self.capacity / 8, Some(2 * requested_total)),
            false => (self.capacity - self.capacity / 4, None),
        };

        if self.total_amount + amount <= max_total_amount {
            self.total_amount += amount;
            let account = self.get_account_mut(key.account_id);
            account.amount += amount;
            account.leases.get_mut(&key.lease_id).expect("the caller checked the lease").amount += amount;
            return true;
        }
        while let Some(min_amount) = min_preemptible_amount
            && self.total_amount + amount - self.preempted_amounts.values().sum::<u64>() > max_total_amount
            && let Some(largest_lease) = self.find_largest_lease(min_amount)
        {
            self.preempt_lease(largest_lease);
        }
        false
    }

    /// Returns the largest lease of the largest account, if that account holds at least `min_account_amount`.
    fn find_largest_lease(&self, min_account_amount: u64) -> Option<LeaseKey> {
        let candidates = self.accounts.iter().filter(|(_, account)| account.amount >= min_account_amount);
        let (&account_id, account) = candidates.max_by_key(|(_, account)| account.amount)?;
        // Among equal leases this selects the newest, which has done the least work.
        let (&lease_id, _) = account.leases.iter().max_by_key(|(_, lease)| lease.amount)?;
        Some(LeaseKey { account_id, lease_id })
    }

    fn preempt_lease(&mut self, key: LeaseKey) {
        if let Some(lease) = self.remove_lease(key) {
            self.preempted_amounts.insert(key.lease_id, lease.amount);
            lease.preemption.trigger(self.build_error());
        }
    }

    fn remove_lease(&mut self, key: LeaseKey) -> Option<LeaseState> {
        let account = self.get_account_mut(key.account_id);
        let lease = account.leases.remove(&key.lease_id)?;
        account.amount -= lease.amount;
        Some(lease)
    }

    fn get_account_mut(&mut self, account_id: u64) -> &mut AccountState {
        self.accounts.get_mut(&account_id).expect("an account outlives its leases")
    }
}

impl AccountState {
    fn is_primary(&self, lease_id: u64) -> bool {
        self.leases[&lease_id].is_listener || self.leases.range(..lease_id).all(|(_, older)| older.is_listener)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_ledger<const COUNT: usize>(capacity: u64) -> (Ledger, [u64; COUNT]) {
        let mut ledger = Ledger::new(BudgetKind::Memory, capacity);
        let account_ids = std::array::from_fn(|_| ledger.open_account());
        (ledger, account_ids)
    }

    struct Call {
        key: LeaseKey,
        preemption: Arc<PreemptionSignal>,
        grant: Option<oneshot::Receiver<()>>,
    }

    impl Call {
        fn start(ledger: &mut Ledger, account_id: u64, amount: u64) -> Self {
            let preemption = Arc::<PreemptionSignal>::default();
            let key = ledger.open_lease(account_id, false, preemption.clone());
            Self { key, preemption, grant: ledger.request(key, amount).unwrap() }
        }

        fn is_granted(&self) -> bool {
            self.grant.as_ref().is_none_or(|grant| !grant.is_empty())
        }

        fn is_preempted(&self) -> bool {
            self.preemption.cause.get().is_some()
        }
    }

    #[test]
    fn request_within_the_share_preempts_only_the_largest_channel() {
        let (mut ledger, [large, medium, small, _idle]) = create_ledger(800);
        let large_call = Call::start(&mut ledger, large, 400);
        let medium_call = Call::start(&mut ledger, medium, 300);
        let small_call = Call::start(&mut ledger, small, 100);
        assert!(small_call.is_granted() && !large_call.is_preempted(), "the last eighth needs no preemption");

        let grant = ledger.request(small_call.key, 100).unwrap();
        assert!(large_call.is_preempted() && !medium_call.is_preempted());
        assert!(grant.as_ref().unwrap().is_empty(), "the preempted instance still holds its memory");
        assert!(ledger.request(large_call.key, 1).is_err());
        ledger.close_lease(large_call.key);
        assert!(!grant.unwrap().is_empty());
        assert_eq!(ledger.total_amount, 500);
    }

    #[test]
    fn request_beyond_the_share_preempts_only_a_channel_of_twice_its_size() {
        let (mut ledger, [large, similar, small, ..]) = create_ledger::<100>(800);
        let large_call = Call::start(&mut ledger, large, 700);
        assert!(!Call::start(&mut ledger, similar, 400).is_granted());
        assert!(!large_call.is_preempted());
        Call::start(&mut ledger, small, 350);
        assert!(large_call.is_preempted());
    }

    #[test]
    fn oldest_call_can_grow_while_the_others_wait() {
        let (mut ledger, [account]) = create_ledger(u64::MAX);
        let calls = [(); 5].map(|()| Call::start(&mut ledger, account, MAX_SECONDARY_MEMORY_BYTES / 4));
        assert_eq!(calls.each_ref().map(Call::is_granted), [true, true, true, true, false]);
        assert!(ledger.request(calls[0].key, 1).unwrap().is_none());
        ledger.close_lease(calls[0].key);
        assert!(calls[4].is_granted());
    }

    #[test]
    fn request_larger_than_the_capacity_fails_immediately() {
        let (mut ledger, [account]) = create_ledger(100);
        let call = Call::start(&mut ledger, account, 100);
        assert!(call.is_granted() && ledger.request(call.key, 1).is_err());
    }
}
