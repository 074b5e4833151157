//! Claims for agents outside the process: leases over the listener's claims, which MCP and HTTP workers share.
//!
//! Scheduling, chat scoping and approvals are those of [`Claim`](chanbox_core::Claim) and
//! [`ActiveRun`](chanbox_core::ActiveRun). This module adds only what a remote caller needs: a token and a timeout.

mod broker;
mod handoff;
mod http;
mod input;
mod lease;

pub use self::http::build_routes;
pub(crate) use self::{
    broker::{ClaimBroker, DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS, compute_deadline},
    http::{define_claim_routes, define_worker_routes},
    input::{ClaimInput, list_input_files, parse_tool_result, to_run_result},
    lease::Lease,
};
