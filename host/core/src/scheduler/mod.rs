//! Decides when this host claims work: leases, run slots, fairness between channels, and backoff after outages.

mod claims;
mod lease;
mod outages;
mod recovery;
mod run_slots;
mod session_locks;
mod stop_signals;

pub(crate) use self::{
    claims::{Claimant, Scheduler, SchedulerConfig},
    lease::{HostLease, ItemLease},
    recovery::recover_orphaned_items,
    stop_signals::discard_stopped_input,
};
