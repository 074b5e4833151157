//! The writer thread, with group commit: changes that arrive during a commit share the next one, and its sync.

use std::{
    io, iter,
    sync::mpsc,
    thread::{self, JoinHandle},
};

use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::store::{Result, StoreError};

/// The maximum number of changes in one commit.
const MAX_GROUP_SIZE: usize = 256;

/// Applies a change, unless the transaction has already failed.
type Job = Box<dyn FnOnce(Result<&Connection>) -> Completion + Send>;
/// Reports a change's result once its transaction has ended.
type Completion = Box<dyn FnOnce(Result<()>)>;

pub(super) struct Writer {
    worker: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
}

impl Writer {
    pub fn start(connection: Connection) -> io::Result<Self> {
        // Savepoints keep copies of pages, which must not be written to a temporary file.
        connection.pragma_update(None, "temp_store", "MEMORY").map_err(io::Error::other)?;
        let (sender, jobs) = mpsc::channel();
        let thread = thread::Builder::new().name("chanbox-store".into()).spawn(move || {
            while let Ok(first) = jobs.recv() {
                commit_group(&connection, iter::once(first).chain(jobs.try_iter()).take(MAX_GROUP_SIZE));
            }
        })?;
        Ok(Self { worker: Some((sender, thread)) })
    }

    /// Queues `change` immediately. `on_complete` receives its result on the writer thread, in commit order, even if the
    /// future is dropped.
    pub fn submit<T, U, C, F>(
        &self,
        change: C,
        on_complete: F,
    ) -> impl Future<Output = Result<U>> + Send + use<T, U, C, F>
    where
        T: 'static,
        U: Send + 'static,
        C: FnOnce(&Connection) -> Result<T> + Send + 'static,
        F: FnOnce(Result<T>) -> Result<U> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let job: Job = Box::new(move |transaction| {
            let result = transaction.and_then(|connection| run_in_savepoint(connection, change));
            Box::new(move |committed| {
                let _ = sender.send(on_complete(result.and_then(|value| committed.map(|()| value))));
            })
        });
        if let Some((jobs, _)) = &self.worker {
            // If the thread has exited, the job is dropped and the future returns `Closed`.
            let _ = jobs.send(job);
        }
        async { receiver.await.unwrap_or(Err(StoreError::Closed)) }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let Some((jobs, thread)) = self.worker.take() else { return };
        drop(jobs);
        // A job may have held the last handle to the store.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

fn commit_group(connection: &Connection, jobs: impl Iterator<Item = Job>) {
    let mut transaction_result = execute_cached(connection, "BEGIN IMMEDIATE");
    let mut completions = Vec::new();
    for job in jobs {
        completions.push(job(transaction_result.clone().map(|()| connection)));
        // SQLite handles some errors, such as a full disk, by rolling back the whole transaction.
        if transaction_result.is_ok() && connection.is_autocommit() {
            transaction_result = Err(StoreError::RolledBack);
        }
    }
    let transaction_result = transaction_result.and_then(|()| execute_cached(connection, "COMMIT"));
    if !connection.is_autocommit() {
        let _ = execute_cached(connection, "ROLLBACK");
    }
    completions.into_iter().for_each(|complete| complete(transaction_result.clone()));
}

/// Keeps a change that fails from leaving half its work in the group's transaction.
fn run_in_savepoint<T>(connection: &Connection, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    execute_cached(connection, "SAVEPOINT change")?;
    let result = change(connection).and_then(|value| execute_cached(connection, "RELEASE change").map(|()| value));
    if result.is_err() && connection.execute_batch("ROLLBACK TO change; RELEASE change").is_err() {
        let _ = execute_cached(connection, "ROLLBACK");
    }
    result
}

fn execute_cached(connection: &Connection, sql: &str) -> Result<()> {
    connection.prepare_cached(sql)?.execute([])?;
    Ok(())
}
