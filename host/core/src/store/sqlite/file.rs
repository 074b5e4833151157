//! The database file's permissions, and the lock that admits one host.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use crate::store::{Result, StoreError};

#[cfg(unix)]
const OWNER_ONLY: u32 = 0o600;

/// [`is_locked`] holds the lock for an instant, which must not make a starting host fail.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// Returns the canonical path of an existing database file.
pub(super) fn resolve_existing(path: &Path) -> Result<PathBuf> {
    match path.canonicalize() {
        Ok(path) if path.is_file() => Ok(path),
        Ok(path) => Err(StoreError::NotADatabase(path)),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(StoreError::Missing(path.to_owned())),
        Err(error) => Err(StoreError::wrap_io(path)(error)),
    }
}

pub(super) fn create_if_missing(path: &Path) -> Result<PathBuf> {
    match create_new(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(StoreError::wrap_io(path)(error)),
        _ => resolve_existing(path),
    }
}

/// Never opens an existing file: closing it again would drop the locks that SQLite holds in this process.
pub(super) fn create_new(path: &Path) -> io::Result<File> {
    private_open_options().create_new(true).open(path)
}

/// Takes the host's lock, which the operating system releases when the process ends for any reason.
pub(super) fn acquire_lock(database: &Path) -> Result<File> {
    let path = append_suffix(database, "-lock");
    let file = private_open_options().create(true).truncate(false).open(&path).map_err(StoreError::wrap_io(&path))?;
    for _ in 0..LOCK_ATTEMPTS {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY_DELAY),
            Err(TryLockError::Error(error)) => return Err(StoreError::wrap_io(&path)(error)),
        }
    }
    Err(StoreError::Locked(database.to_owned()))
}

pub(super) fn is_locked(database: &Path) -> bool {
    File::open(append_suffix(database, "-lock"))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Removes group and world access from a database that was copied or restored with looser permissions.
pub(super) fn make_private(database: &Path) -> Result<()> {
    #[cfg(unix)]
    for path in ["", "-wal", "-shm"].map(|suffix| append_suffix(database, suffix)) {
        use std::os::unix::fs::PermissionsExt;
        if fs::metadata(&path).is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
            fs::set_permissions(&path, fs::Permissions::from_mode(OWNER_ONLY)).map_err(StoreError::wrap_io(&path))?;
        }
    }
    Ok(())
}

pub(super) fn append_suffix(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn private_open_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, OWNER_ONLY);
    options
}
