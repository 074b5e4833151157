use std::{
    assert_matches,
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use rusqlite::Connection;
use tempfile::TempDir;

use super::{SqliteBackend, inbox::count_changes};
use crate::store::{Result, Store, StoreBackend, StoreError};

crate::run_backend_tests!({
    let (directory, path) = create_directory();
    (Store::open(path).unwrap(), directory)
});

impl SqliteBackend {
    /// Makes SQLite report a full disk for any write that needs more pages than this, or than the file has.
    pub(crate) async fn limit_pages(&self, pages: u32) {
        self.write(move |connection| Ok(connection.pragma_update(None, "max_page_count", pages)?)).await.unwrap();
    }
}

fn create_directory() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("test.db");
    (directory, path)
}

fn read_files(directory: &TempDir) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Returns the error of `open`, after checking that `attach` gives the same and that neither changed a file.
fn get_open_error(directory: &TempDir, path: &Path) -> StoreError {
    let before = read_files(directory);
    let error = Store::open(path).err().unwrap();
    assert_eq!(Store::attach(path).err().unwrap().to_string(), error.to_string());
    assert!(read_files(directory) == before);
    error
}

#[test]
fn a_file_that_is_not_a_chanbox_database_is_rejected_unchanged() {
    let (directory, path) = create_directory();
    fs::write(&path, "some notes, which are not a database").unwrap();
    assert_matches!(get_open_error(&directory, &path), StoreError::NotADatabase(_));
    fs::remove_file(&path).unwrap();
    Connection::open(&path).unwrap().execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE theirs (x)").unwrap();
    assert_matches!(get_open_error(&directory, &path), StoreError::NotADatabase(_));
    assert_matches!(get_open_error(&directory, directory.path()), StoreError::NotADatabase(_));
}

#[test]
fn a_newer_database_is_rejected_unchanged() {
    let (directory, path) = create_directory();
    drop(Store::open(&path).unwrap());
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    assert_matches!(get_open_error(&directory, &path), StoreError::Newer { found: 999, .. });
}

#[test]
fn attaching_creates_nothing() {
    let (directory, path) = create_directory();
    assert_matches!(Store::attach(&path).err(), Some(StoreError::Missing(_)));
    assert!(read_files(&directory).is_empty());
}

#[tokio::test]
async fn the_lock_refuses_a_second_host_until_the_first_has_gone() {
    let (directory, path) = create_directory();
    let first = Store::open(&path).unwrap();
    let operator = Store::attach(&path).unwrap();
    assert_matches!(Store::open(directory.path().join("./test.db")).err(), Some(StoreError::Locked(_)));
    assert!(operator.get_status().await.unwrap().running);
    drop(first);
    assert!(!operator.get_status().await.unwrap().running);
    Store::open(&path).unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn every_file_is_private_even_after_a_restore_with_loose_permissions() {
    use std::os::unix::fs::PermissionsExt;
    let (directory, path) = create_directory();
    drop(Store::open(&path).unwrap());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    let store = SqliteBackend::open(&path).unwrap();
    store.write_backup(&directory.path().join("copy.db")).await.unwrap();
    let modes =
        fs::read_dir(&directory).unwrap().map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes.collect::<Vec<_>>(), [0o600; 5]);
}

#[tokio::test]
async fn commits_go_to_a_log_that_is_always_synced() {
    let (_directory, path) = create_directory();
    let sql = "SELECT journal_mode, synchronous FROM pragma_journal_mode, pragma_synchronous";
    let store = SqliteBackend::open(&path).unwrap();
    let settings = store.write(|connection| Ok(connection.query_row(sql, [], |row| <(String, u8)>::try_from(row))?));
    assert_eq!(settings.await.unwrap(), ("wal".into(), 2));
}

#[tokio::test]
async fn a_long_read_blocks_no_other() {
    let (_directory, path) = create_directory();
    let store = SqliteBackend::open(&path).unwrap();
    let (started_sender, started) = tokio::sync::oneshot::channel();
    let (release, released) = std::sync::mpsc::channel();
    let long = store.read(move |_| {
        started_sender.send(()).unwrap();
        Ok(released.recv_timeout(std::time::Duration::from_secs(30)))
    });
    let other = async {
        started.await.unwrap();
        store.load_history(&"main".into()).await.unwrap();
        release.send(())
    };
    assert_matches!(tokio::join!(long, other), (Ok(Ok(())), Ok(())));
}

#[tokio::test]
async fn a_change_that_fails_leaves_nothing_and_its_group_commits() {
    let (_directory, path) = create_directory();
    let store = SqliteBackend::open(&path).unwrap();
    let (release, released) = std::sync::mpsc::channel();
    let add = |amount: i64, result: Result<()>| {
        store.write(move |connection| {
            connection.execute("UPDATE repairs SET count = count + ?1", [amount]).map(|_| result)?
        })
    };
    drop(store.write(move |_| released.recv().map_err(|_| StoreError::Closed)));
    let first = add(1, Ok(()));
    let second = add(10, Err(StoreError::NoAnchor));
    let third = add(100, Ok(()));
    release.send(()).unwrap();
    assert!(first.await.is_ok() && second.await.is_err() && third.await.is_ok());
    assert_eq!(store.read(count_changes).await.unwrap(), 101);
}

#[tokio::test]
async fn nothing_in_a_group_is_acknowledged_if_its_transaction_is_lost() {
    let (_directory, path) = create_directory();
    let store = SqliteBackend::open(&path).unwrap();
    let (release, released) = std::sync::mpsc::channel();
    let add = || store.write(|connection| Ok(connection.execute("UPDATE repairs SET count = count + 1", [])?));
    drop(store.write(move |_| released.recv().map_err(|_| StoreError::Closed)));
    let before = add();
    drop(store.write(|connection| Ok(connection.execute_batch("ROLLBACK")?)));
    let after = add();
    release.send(()).unwrap();
    assert_matches!((before.await, after.await), (Err(StoreError::RolledBack), Err(StoreError::RolledBack)));
    add().await.unwrap();
    assert_eq!(store.read(count_changes).await.unwrap(), 1);
}
