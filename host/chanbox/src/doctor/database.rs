//! Checks that the host can use its database, and reports what a previous or running host recorded there.

use std::path::Path;

use chanbox_core::{HostStatus, InboxCounts, SenderFilter, SenderRecord, Store, StoreError};
use rustix::fs::{Access, access};

use super::{Check, report_error, report_failure, report_pass, report_warning};

const CHECK_NAME: &str = "database";

pub struct DatabaseChecks {
    pub checks: Vec<Check>,
    /// `None` if the database could not be read.
    pub status: Option<HostStatus>,
    /// The admitted senders, or none if the database could not be read.
    pub senders: Vec<SenderRecord>,
    /// `None` if the database exists and could not be read.
    pub is_host_running: Option<bool>,
}

pub async fn check_database(path: &Path) -> DatabaseChecks {
    let mut senders = Vec::new();
    let read_database = async {
        let store = Store::attach(path)?;
        senders = store.list_senders(SenderFilter { channel: None, admitted: Some(true) }).await?;
        store.get_status().await
    };
    let status = read_database.await;
    let database_check = match &status {
        Ok(status) => {
            let host_state = if status.running { "a host is running on it" } else { "no host is running on it" };
            report_pass(CHECK_NAME, format!("{} is usable, and {host_state}", path.display()))
        }
        Err(StoreError::Missing(_)) => report_pass(CHECK_NAME, format!("the host will create {}", path.display())),
        Err(StoreError::Older(_)) => report_warning(
            CHECK_NAME,
            format!("{} is empty or has an older schema", path.display()),
            "start the host, which migrates it; copy the file first if you may need to downgrade",
        ),
        Err(error) => {
            report_error(CHECK_NAME, &error.to_string(), "restore a backup, or set `database` to another file")
        }
    };
    let mut checks = vec![check_write_access(path).err().unwrap_or(database_check)];
    checks.extend(status.iter().flat_map(check_recorded_problems));
    let is_host_running = match &status {
        Ok(status) => Some(status.running),
        Err(StoreError::Missing(_)) => Some(false),
        Err(_) => None,
    };
    DatabaseChecks { checks, status: status.ok(), senders, is_host_running }
}

/// The directory must be writable too, because the write-ahead log and the lock file are created in it.
fn check_write_access(path: &Path) -> Result<(), Check> {
    let existing_file = path.exists().then_some(path);
    for target in path.parent().into_iter().chain(existing_file) {
        access(target, Access::WRITE_OK).map_err(|error| {
            let fix = format!("make sure that {} exists and is writable, or change `database`", target.display());
            report_failure(CHECK_NAME, format!("cannot write to {}: {error}", target.display()), fix)
        })?;
    }
    Ok(())
}

fn check_recorded_problems(status: &HostStatus) -> Vec<Check> {
    let mut checks = Vec::new();
    let InboxCounts { unanswered, failed, interrupted, quarantined, .. } = status.counts;
    if unanswered + failed + interrupted + quarantined > 0 {
        checks.push(report_warning(
            "inbox",
            format!("{unanswered} unanswered, {failed} failed, {interrupted} interrupted, {quarantined} quarantined"),
            "find them with `chanbox inbox list --state STATE`, then resend, retry or discard each",
        ));
    }
    // A stopped host's conditions may predate a change to the config.
    if status.running {
        checks.extend(status.conditions.problems.iter().map(|(component, cause)| {
            report_warning("host", format!("the running host reports: {component}: {cause}"), "see the host's log")
        }));
        checks.extend(status.conditions.agent_conditions.values().map(|message| {
            report_warning(
                "agent",
                format!("the running host reports: {message}"),
                "correct [agent], and restart the host",
            )
        }));
    }
    checks
}
