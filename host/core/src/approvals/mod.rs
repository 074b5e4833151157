//! Decides which tool calls need a person's approval, and tracks those that are waiting for one.

mod pending;
mod policy;

pub(crate) use self::{pending::PendingApprovals, policy::ApprovalPolicy};
