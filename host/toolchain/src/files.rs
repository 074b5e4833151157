//! Embedded or generated files that are written into a project.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::{Path, PathBuf},
};

use include_dir::{Dir, DirEntry};

use crate::{Error, Result};

/// File contents by relative path.
#[derive(Default)]
pub(crate) struct FileSet(BTreeMap<PathBuf, Cow<'static, [u8]>>);

impl FileSet {
    pub fn with_file(mut self, path: impl Into<PathBuf>, content: impl Into<Cow<'static, [u8]>>) -> Self {
        self.0.insert(path.into(), content.into());
        self
    }

    /// Adds every file in `dir` recursively, under the path `prefix`.
    ///
    /// Strips the `.in` suffix, which stops cargo from excluding a template from this crate as a nested package.
    pub fn with_directory(self, prefix: &str, dir: &'static Dir<'static>) -> Self {
        dir.entries().iter().fold(self, |files, entry| match entry {
            DirEntry::File(file) => {
                let name = file.path().to_string_lossy();
                files.with_file(Path::new(prefix).join(name.trim_end_matches(".in")), file.contents())
            }
            DirEntry::Dir(dir) => files.with_directory(prefix, dir),
        })
    }

    pub fn write_to(&self, directory: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(path, content)| write_file(&directory.join(path), content))
    }

    /// Replaces the contents of `directory` with these files, unless it is already up to date.
    pub fn sync_to(&self, directory: &Path) -> Result<()> {
        // Rewriting unchanged files would trigger a recompilation.
        let stamp_path = directory.join(".stamp");
        let digest = self.compute_digest();
        let has_content = |path: &Path, content: &[u8]| fs::read(path).is_ok_and(|actual| actual == content);
        if has_content(&stamp_path, digest.as_bytes())
            && self.0.iter().all(|(path, content)| has_content(&directory.join(path), content))
        {
            return Ok(());
        }
        remove_directory(directory)?;
        self.write_to(directory)?;
        write_file(&stamp_path, digest.as_bytes())
    }

    fn compute_digest(&self) -> String {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.0).to_string()
    }
}

pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(Error::io("read", path))
}

pub(crate) fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let create_result = path.parent().map_or(Ok(()), fs::create_dir_all);
    create_result.and_then(|()| fs::write(path, content)).map_err(Error::io("write", path))
}

pub(crate) fn remove_directory(directory: &Path) -> Result<()> {
    if directory.exists() { fs::remove_dir_all(directory).map_err(Error::io("remove", directory)) } else { Ok(()) }
}
