//! The parts of a grant that an operator must check: a short summary, the flagged risks, and an upgrade's changes.

mod diff;
mod flags;
mod overlap;
mod secret_routes;
mod summary;
#[cfg(test)]
mod tests;

pub(super) use self::flags::list_rule_flags;
pub use self::{diff::Change, flags::Flag, summary::GrantSummary};
