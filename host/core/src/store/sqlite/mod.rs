//! The SQLite backend, for one host.

mod admission;
mod approvals;
mod backend;
mod blobs;
mod claims;
mod columns;
mod commands;
mod disk_usage;
mod file;
mod held_items;
mod inbox;
mod journal;
mod leases;
mod maintenance;
mod migrations;
mod readers;
mod ready_queue;
mod schema;
mod senders;
mod sends;
mod sessions;
mod status;
#[cfg(test)]
pub(crate) mod tests;
mod transcript;
mod uploads;
mod usage;
mod webhooks;
mod writer;

pub(crate) use backend::SqliteBackend;
