use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    contract::{ChannelError, ChannelName},
    model::{ItemChange, ItemId, ItemState, SessionError, StagingError},
};

/// The result of a store operation.
pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A store operation failed, and changed nothing.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another listener is using the database.
    #[error("another chanbox is already listening on {0}; stop it, or give this one its own `database`")]
    Locked(PathBuf),
    /// A later version of chanbox wrote the database.
    #[error("{path} has schema version {found}, and this chanbox knows up to {supported}; upgrade chanbox")]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its schema version.
        found: u32,
        /// The newest version that this build reads.
        supported: u32,
    },
    /// The database needs a migration, which only a listener runs.
    #[error("{0} is empty or has an older schema; start the host once to bring it up to date")]
    Older(PathBuf),
    /// The file is not a chanbox database.
    #[error("{0} is not a chanbox database; point `database` at another file")]
    NotADatabase(PathBuf),
    /// There is no file to attach to.
    #[error("there is no database at {0}; the host creates it when it first runs")]
    Missing(PathBuf),
    /// A listener was given a store from [`attach`](crate::Store::attach).
    #[error("{0} was opened without the listener's lock; use `Store::open` to listen")]
    Attached(PathBuf),
    /// A file system call failed.
    #[error("cannot use {path}: {error}")]
    Io {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        error: Arc<io::Error>,
    },
    /// The disk is full. A retry succeeds once there is space.
    #[error("the disk that holds the database is full; free some space")]
    DiskFull,
    /// The channel's stored bytes have reached its quota. A retry succeeds once data is deleted or the quota is raised.
    #[error("channel {channel} has reached its `disk_quota` of {} MiB; raise it, set `retention`, or delete sessions", quota >> 20)]
    QuotaExceeded {
        /// The channel.
        channel: ChannelName,
        /// Its quota in bytes.
        quota: u64,
    },
    /// Another write in the same commit failed. A retry may succeed.
    #[error("the write was rolled back, because another in the same commit failed")]
    RolledBack,
    /// The host's lease, or its claim on an item, has ended. A retry cannot succeed.
    #[error("this host no longer holds its lease on the database or the item")]
    LeaseLost,
    /// The admission limits are reached. A retry may succeed after [`StoreEvent::InboxChanged`](crate::StoreEvent).
    #[error("the inbox is full; try again later")]
    InboxFull,
    /// The inbox has no such item.
    #[error("the inbox has no item {0}")]
    NoSuchItem(ItemId),
    /// The item's state does not allow the change.
    #[error("item {id} is {state}; {}", .change.describe_precondition())]
    WrongState {
        /// The item.
        id: ItemId,
        /// Its state.
        state: ItemState,
        /// The rejected change.
        change: ItemChange,
    },
    /// An input's id belongs to a different input.
    #[error("that id was used for a different input; give each input a new UUID")]
    IdReused,
    /// The session's state does not allow the operation.
    #[error(transparent)]
    Session(#[from] SessionError),
    /// The state of the uploads does not allow the operation.
    #[error(transparent)]
    Staging(#[from] StagingError),
    /// The transcript does not contain the tool call that a delivery names.
    #[error("the transcript does not contain the call that requested this delivery")]
    NoAnchor,
    /// The session has no such delivery, or the delivery no such file.
    #[error("file not found in this session")]
    NoSuchAsset,
    /// The database failed for another reason.
    #[error("the database failed: {0}")]
    Database(Arc<dyn std::error::Error + Send + Sync>),
    /// The thread or task that served the operation has exited.
    #[error("the database is closed")]
    Closed,
}

impl StoreError {
    pub(super) fn wrap_io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io { path: path.to_owned(), error: Arc::new(error) }
    }
}

impl From<StoreError> for ChannelError {
    fn from(error: StoreError) -> Self {
        Self::failed(error.to_string())
    }
}
