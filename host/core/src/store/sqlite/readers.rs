//! A pool of read connections, so that an operator's long query does not block a run.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::schema;
use crate::store::{Result, StoreError};

/// Each connection holds two descriptors and a page cache.
const MAX_READERS: usize = 4;

/// A connection is opened only when all the others are busy. None ever waits for a commit.
pub(super) struct ReaderPool {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

impl ReaderPool {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, idle: Mutex::default(), permits: Arc::new(Semaphore::new(MAX_READERS)) })
    }

    pub async fn read<T: Send + 'static>(
        self: Arc<Self>,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| StoreError::Closed)?;
        run_blocking(move || {
            let _permit = permit;
            let idle = self.idle.lock().pop();
            let mut connection = idle.map_or_else(|| schema::connect(&self.path), Ok)?;
            let result = query(&*connection.transaction()?);
            self.idle.lock().push(connection);
            result
        })
        .await
    }
}

pub(super) async fn run_blocking<T: Send + 'static>(task: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(task).await.unwrap_or(Err(StoreError::Closed))
}
