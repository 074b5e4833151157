//! The on-disk cache of compiled code.
//!
//! An entry is wasmtime's serialization, followed by a CRC-32 of the connector's digest and those bytes. The checksum
//! detects corruption. Only file permissions prevent tampering, so the directory must be private to the user.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use wasmtime::{Engine, component::Component};

use crate::component::Digest;

const ENTRY_SUFFIX: &str = ".cwasm";
const MAX_TOTAL_BYTES: u64 = 1 << 30;
const READ_BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct CompilationCache {
    directory: PathBuf,
}

impl CompilationCache {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    /// Returns `None` if the entry is missing or corrupt.
    pub fn get(&self, engine: &Engine, digest: Digest) -> Option<Component> {
        let path = self.get_entry_path(engine, digest);
        if !is_private(&self.directory) || !is_private(&path) {
            return None;
        }
        let file = File::open(&path).ok()?;
        if let Err(error) = verify_entry(&file, digest) {
            tracing::warn!(path = %path.display(), %error, "ignoring a corrupt entry in the compiled code cache");
            return None;
        }
        // Eviction is by least recent use. A read-only cache still works.
        let _ = file.set_modified(SystemTime::now());
        #[expect(unsafe_code)]
        // SAFETY: only this user can write the file, and its checksum matches what `insert` wrote. `insert` creates it
        // by atomic rename and never modifies it.
        let component = unsafe { Component::deserialize_file(engine, path) };
        component.ok()
    }

    /// A write failure only causes recompilation, so it is logged and not returned.
    pub fn insert(&self, engine: &Engine, digest: Digest, code: &[u8]) {
        if let Err(error) = self.write_entry(engine, digest, code).and_then(|()| self.evict_entries(MAX_TOTAL_BYTES)) {
            tracing::warn!(directory = %self.directory.display(), %error, "failed to cache compiled code");
        }
    }

    fn write_entry(&self, engine: &Engine, digest: Digest, code: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        if !is_private(&self.directory) {
            return Err(io::Error::other("other users can access the directory; run `chmod 700` on it"));
        }
        // With this suffix, a temporary file that a crash leaves behind is evicted like any unused entry.
        let mut file = tempfile::NamedTempFile::with_suffix_in(ENTRY_SUFFIX, &self.directory)?;
        file.write_all(code)?;
        file.write_all(&compute_checksum(digest, code)?)?;
        // No `fsync` is needed, because the checksum rejects an entry that a power failure leaves incomplete.
        file.persist(self.get_entry_path(engine, digest))?;
        Ok(())
    }

    /// Keeps the most recently used entries that fit in `max_total_bytes`. A removed entry stays valid where it is mapped.
    fn evict_entries(&self, max_total_bytes: u64) -> io::Result<()> {
        let mut entries: Vec<_> = (fs::read_dir(&self.directory)?.flatten())
            .filter(|entry| entry.file_name().to_string_lossy().ends_with(ENTRY_SUFFIX))
            .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
            .collect();
        entries.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
        let mut total_bytes = 0;
        for (metadata, path) in entries {
            total_bytes += metadata.len();
            if total_bytes > max_total_bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn get_entry_path(&self, engine: &Engine, digest: Digest) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        self.directory.join(format!("{digest}-{:016x}.crc32{ENTRY_SUFFIX}", hasher.finish()))
    }
}

fn verify_entry(file: &File, digest: Digest) -> io::Result<()> {
    let mut stored_checksum = [0; 4];
    let code_length = file.metadata()?.len().saturating_sub(stored_checksum.len() as u64);
    file.read_exact_at(&mut stored_checksum, code_length)?;
    let code = BufReader::with_capacity(READ_BUFFER_BYTES, file.take(code_length));
    if compute_checksum(digest, code)? == stored_checksum { Ok(()) } else { Err(io::Error::other("checksum mismatch")) }
}

fn compute_checksum(digest: Digest, mut code: impl BufRead) -> io::Result<[u8; 4]> {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(digest.to_string().as_bytes());
    loop {
        let chunk = code.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hasher.finalize().to_le_bytes());
        }
        hasher.update(chunk);
        let chunk_length = chunk.len();
        code.consume(chunk_length);
    }
}

fn is_private(path: &Path) -> bool {
    fs::metadata(path)
        .is_ok_and(|metadata| metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o077 == 0)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::runtime::engine::build_engine_config;

    struct Fixture {
        cache: CompilationCache,
        engine: Engine,
        _directory: tempfile::TempDir,
    }

    impl Fixture {
        fn new() -> Self {
            let directory = tempfile::tempdir().unwrap();
            let cache = CompilationCache::new(directory.path().join("cache"));
            Self { cache, engine: Engine::new(&build_engine_config(1 << 24)).unwrap(), _directory: directory }
        }

        fn insert_entry(&self, index: u8) -> (Digest, PathBuf) {
            let digest = format!("{index:064x}").parse().unwrap();
            let code = self.engine.precompile_component(&wasm_encoder::Component::new().finish()).unwrap();
            self.cache.insert(&self.engine, digest, &code);
            (digest, self.cache.get_entry_path(&self.engine, digest))
        }

        fn contains(&self, digest: Digest) -> bool {
            self.cache.get(&self.engine, digest).is_some()
        }
    }

    #[test]
    fn corrupt_truncated_or_misnamed_entry_is_ignored() {
        let fixture = Fixture::new();
        let (digest, path) = fixture.insert_entry(1);
        assert!(fixture.contains(digest));
        let original = fs::read(&path).unwrap();
        for offset in (0..original.len()).step_by(61) {
            let mut corrupted = original.clone();
            corrupted[offset] ^= 1;
            for content in [&corrupted, &original[..offset]] {
                fs::write(&path, content).unwrap();
                assert!(!fixture.contains(digest), "offset {offset}");
            }
        }
        fs::rename(fixture.insert_entry(2).1, path).unwrap();
        assert!(!fixture.contains(digest));
    }

    #[test]
    fn least_recently_used_entries_are_evicted_to_fit_the_size_limit() {
        let fixture = Fixture::new();
        let entries = [1, 2, 3].map(|index| {
            let (digest, path) = fixture.insert_entry(index);
            let file = File::open(path).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_hours(index.into())).unwrap();
            (digest, file.metadata().unwrap().len())
        });
        let (oldest_digest, entry_bytes) = entries[0];
        assert!(fixture.contains(oldest_digest));
        fixture.cache.evict_entries(2 * entry_bytes).unwrap();
        assert_eq!(entries.map(|(digest, _)| fixture.contains(digest)), [true, false, true]);
    }
}
