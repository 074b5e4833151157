//! The directory whose files a model may attach.

use std::{
    ffi::OsStr,
    fmt,
    io::{self, Read, Write},
    path::{Component, Path, PathBuf},
};

use cap_fs_ext::{DirExt, FollowSymlinks, MetadataExt, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};

use crate::{
    contract::{ChannelError, File},
    model::SessionId,
    util::{Escaped, MAX_OUTBOUND_FILE_BYTES, MAX_OUTBOUND_FILES, MAX_OUTBOUND_TOTAL_BYTES},
};

/// A protected file itself, and the files that SQLite creates next to a database.
const PROTECTED_SUFFIXES: [&str; 4] = ["", "-wal", "-shm", "-journal"];

/// Contains one subdirectory for each chat's session, named by the session's id.
const CHATS_DIRECTORY: &str = "chats";

/// The part of a [`Workspace`] that a caller may read.
#[derive(Clone, Debug)]
pub(super) enum WorkspaceScope {
    /// Every file.
    Unrestricted,
    /// No dotfile, and under `chats/` only the subdirectory of this session.
    Chat(Option<SessionId>),
}

impl WorkspaceScope {
    fn check_path(&self, names: &[&OsStr]) -> Result<(), AttachError> {
        let Self::Chat(session) = self else { return Ok(()) };
        if names.iter().any(|name| name.as_encoded_bytes().starts_with(b".")) {
            return Err(AttachError::Dotfile);
        }
        let is_own_directory = |name: &OsStr| session.as_ref().is_some_and(|session| name == session.as_str());
        match names {
            // The file system may be case-insensitive.
            [first, second, ..] if first.eq_ignore_ascii_case(CHATS_DIRECTORY) && !is_own_directory(second) => {
                Err(AttachError::OtherSession)
            }
            _ => Ok(()),
        }
    }
}

/// A directory of attachable files. Each path component is opened relative to the previous one, so none can be
/// swapped for a symbolic link.
pub struct Workspace {
    root: Dir,
    root_path: PathBuf,
    protected: Vec<PathBuf>,
    protected_listers: Vec<Box<dyn Fn() -> Vec<PathBuf> + Send + Sync>>,
}

impl fmt::Debug for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workspace").field("root", &self.root).finish_non_exhaustive()
    }
}

#[derive(Debug, thiserror::Error)]
enum AttachError {
    #[error("the path must be relative to the workspace, with no `..`")]
    Outside,
    #[error("the path goes through a symbolic link")]
    Link,
    #[error("the path is not a regular file")]
    NotAFile,
    #[error("the file is one of the host's own files")]
    Protected,
    #[error("a file is limited to {} MiB, and a message to {} MiB in total", MAX_OUTBOUND_FILE_BYTES >> 20, MAX_OUTBOUND_TOTAL_BYTES >> 20)]
    TooLarge,
    #[error("a chat's session cannot attach a file or directory whose name starts with a dot")]
    Dotfile,
    #[error("under `{CHATS_DIRECTORY}/`, a chat's session can attach only from the directory named by its own id")]
    OtherSession,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Workspace {
    /// Opens a directory that exists.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let root = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
        Ok(Self { root, root_path: std::path::absolute(path)?, protected: Vec::new(), protected_listers: Vec::new() })
    }

    /// Never attaches the file at `path` under any name, hard links included, nor SQLite's files next to it.
    /// It need not exist yet.
    #[must_use]
    pub fn protect(mut self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.protected.push(std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        self
    }

    /// Returns the path of a session's own directory, relative to the workspace.
    pub(crate) fn format_session_path(session: &SessionId) -> String {
        format!("{CHATS_DIRECTORY}/{session}")
    }

    /// Creates a session's own directory, and returns its absolute path. This call blocks.
    pub(crate) fn create_session_directory(&self, session: &SessionId) -> io::Result<PathBuf> {
        let path = Self::format_session_path(session);
        self.root.create_dir_all(&path)?;
        Ok(self.root_path.join(path))
    }

    /// Writes `file` to a session's own directory, and returns its path relative to the workspace. This call blocks.
    ///
    /// The sender chose the file's name, so only a plain extension of it is kept.
    pub(crate) fn save_file(&self, session: &SessionId, stem: &str, file: &File) -> io::Result<String> {
        let extension = file.filename.rsplit_once('.').map(|(_, extension)| extension).filter(|extension| {
            (1..=8).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_alphanumeric())
        });
        let path = format!("{}/attachment-{stem}.{}", Self::format_session_path(session), extension.unwrap_or("bin"));
        self.create_session_directory(session)?;
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).follow(FollowSymlinks::No);
        self.root.open_with(&path, &options)?.write_all(&file.bytes)?;
        Ok(path)
    }

    /// [`protect`](Self::protect) for a set of files that changes. `list_paths` is called for each message, and may block.
    #[must_use]
    pub fn protect_with(mut self, list_paths: impl Fn() -> Vec<PathBuf> + Send + Sync + 'static) -> Self {
        self.protected_listers.push(Box::new(list_paths));
        self
    }

    /// Reads all of `paths` or none. This call blocks.
    pub(super) fn read_files(&self, paths: &[String], scope: &WorkspaceScope) -> Result<Vec<File>, ChannelError> {
        if paths.len() > MAX_OUTBOUND_FILES {
            return Err(ChannelError::invalid(format!("a message may have at most {MAX_OUTBOUND_FILES} attachments")));
        }
        let mut protected = self.protected.clone();
        protected.extend(self.protected_listers.iter().flat_map(|list_paths| list_paths()));
        let mut remaining_bytes = MAX_OUTBOUND_TOTAL_BYTES;
        let read = |path: &String| {
            let max_bytes = remaining_bytes.min(MAX_OUTBOUND_FILE_BYTES);
            let file = self.read_file(Path::new(path), scope, &protected, max_bytes).map_err(|error| {
                ChannelError::invalid(format!("cannot attach `{}`: {error}", Escaped::truncated(path, 200)))
            })?;
            remaining_bytes -= file.bytes.len() as u64;
            Ok(file)
        };
        paths.iter().map(read).collect()
    }

    fn read_file(
        &self,
        path: &Path,
        scope: &WorkspaceScope,
        protected: &[PathBuf],
        max_bytes: u64,
    ) -> Result<File, AttachError> {
        let names = path.components().filter(|component| *component != Component::CurDir).map(|component| {
            if let Component::Normal(name) = component { Ok(name) } else { Err(AttachError::Outside) }
        });
        let names = names.collect::<Result<Vec<_>, _>>()?;
        scope.check_path(&names)?;
        let (name, directories) = names.split_last().ok_or(AttachError::NotAFile)?;
        // A running host creates these files, so they cannot be listed in advance.
        if name.as_encoded_bytes().to_ascii_lowercase().ends_with(b".secret") {
            return Err(AttachError::Protected);
        }
        let mut directory = self.root.try_clone()?;
        for name in directories {
            if directory.symlink_metadata(name)?.is_symlink() {
                return Err(AttachError::Link);
            }
            directory = directory.open_dir_nofollow(name)?;
        }

        // Closing any descriptor of the database drops this process's locks on it. So a file is checked before it is
        // opened, and a protected one that was swapped in meanwhile is never closed.
        Self::check_metadata(&directory.symlink_metadata(name)?, protected, max_bytes)?;
        let file =
            directory.open_with(name, OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true))?;
        let metadata = file.metadata()?;
        if let Err(error) = Self::check_metadata(&metadata, protected, max_bytes) {
            if matches!(error, AttachError::Protected) {
                std::mem::forget(file);
            }
            return Err(error);
        }

        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        if file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
            return Err(AttachError::TooLarge);
        }
        let media_type = mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream");
        Ok(File { filename: name.to_string_lossy().into_owned(), media_type: media_type.into(), bytes: bytes.into() })
    }

    fn check_metadata(metadata: &Metadata, protected: &[PathBuf], max_bytes: u64) -> Result<(), AttachError> {
        match metadata {
            _ if metadata.is_symlink() => Err(AttachError::Link),
            _ if !metadata.is_file() => Err(AttachError::NotAFile),
            _ if Self::is_protected(metadata, protected) => Err(AttachError::Protected),
            _ if metadata.len() > max_bytes => Err(AttachError::TooLarge),
            _ => Ok(()),
        }
    }

    /// Resolves the protected paths on each call, since editors and SQLite replace their files.
    fn is_protected(file: &Metadata, protected: &[PathBuf]) -> bool {
        let paths = protected.iter().filter_map(|path| path.canonicalize().ok()).flat_map(|path| {
            PROTECTED_SUFFIXES.map(|suffix| {
                let mut path = path.clone().into_os_string();
                path.push(suffix);
                path
            })
        });
        let mut protected = paths.filter_map(|path| std::fs::metadata(path).ok());
        protected.any(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    fn read_error(workspace: &Workspace, paths: &[&str]) -> String {
        workspace
            .read_files(&paths.iter().map(|&path| path.into()).collect::<Vec<_>>(), &WorkspaceScope::Unrestricted)
            .unwrap_err()
            .message
    }

    #[test]
    fn reads_a_nested_file_with_its_name_and_type() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("plots")).unwrap();
        fs::write(directory.path().join("plots/a.PNG"), "pixels").unwrap();
        let files = Workspace::open(&directory)
            .unwrap()
            .read_files(&["./plots/a.PNG".into()], &WorkspaceScope::Unrestricted)
            .unwrap();
        assert_eq!(files, [File { filename: "a.PNG".into(), media_type: "image/png".into(), bytes: "pixels".into() }]);
    }

    #[test]
    fn rejects_escaping_paths_links_and_special_files() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("root");
        fs::create_dir_all(root.join("inner")).unwrap();
        fs::write(root.join("inner/a"), "").unwrap();
        symlink("inner", root.join("directory-link")).unwrap();
        symlink("inner/a", root.join("file-link")).unwrap();
        let _socket = std::os::unix::net::UnixListener::bind(root.join("socket")).unwrap();
        let workspace = Workspace::open(&root).unwrap();
        for (path, reason) in [
            ("../root/inner/a", "relative"),
            ("inner/../inner/a", "relative"),
            (root.join("inner/a").to_str().unwrap(), "relative"),
            ("directory-link/a", "symbolic link"),
            ("file-link", "symbolic link"),
            ("inner", "regular file"),
            ("socket", "regular file"),
            ("", "regular file"),
            ("missing", "No such file"),
        ] {
            assert!(read_error(&workspace, &[path]).contains(reason), "{path}");
        }
    }

    #[test]
    fn protected_files_are_rejected_under_any_name() {
        let directory = tempfile::tempdir().unwrap();
        let workspace = Workspace::open(&directory).unwrap().protect(directory.path().join("chanbox.db"));
        fs::write(directory.path().join("chanbox.db"), "").unwrap();
        fs::write(directory.path().join("chanbox.db-wal"), "").unwrap();
        fs::hard_link(directory.path().join("chanbox.db"), directory.path().join("cat.png")).unwrap();
        for path in ["chanbox.db", "chanbox.db-wal", "cat.png"] {
            assert!(read_error(&workspace, &[path]).contains("host's own"), "{path}");
        }
    }

    #[test]
    fn a_chat_reads_shared_files_and_its_own_but_no_other_session_s_and_no_dotfile() {
        let directory = tempfile::tempdir().unwrap();
        let cases = [
            ("shared.txt", true),
            ("plots/a.txt", true),
            ("chats/own/a.txt", true),
            ("chats/other/a.txt", false),
            ("Chats/other/b.txt", false),
            (".env", false),
            (".git/config", false),
            ("chats/own/.env", false),
        ];
        let workspace = Workspace::open(&directory).unwrap();
        for (path, expected) in cases {
            fs::create_dir_all(directory.path().join(path).parent().unwrap()).unwrap();
            fs::write(directory.path().join(path), "text").unwrap();
            assert_eq!(
                workspace.read_files(&[path.into()], &WorkspaceScope::Chat(Some("own".into()))).is_ok(),
                expected
            );
            assert!(workspace.read_files(&[path.into()], &WorkspaceScope::Unrestricted).is_ok());
        }
    }

    #[test]
    fn sizes_and_counts_are_limited() {
        let directory = tempfile::tempdir().unwrap();
        fs::File::create(directory.path().join("largest")).unwrap().set_len(MAX_OUTBOUND_FILE_BYTES).unwrap();
        fs::File::create(directory.path().join("over")).unwrap().set_len(MAX_OUTBOUND_FILE_BYTES + 1).unwrap();
        let workspace = Workspace::open(&directory).unwrap();
        assert_eq!(
            workspace.read_files(&["largest".into()], &WorkspaceScope::Unrestricted).unwrap()[0].bytes.len(),
            20 << 20
        );
        assert!(read_error(&workspace, &["over"]).contains("20 MiB"));
        assert!(read_error(&workspace, &["largest", "largest"]).contains("30 MiB"));
        assert!(read_error(&workspace, &["largest"; 4]).contains("at most 3"));
    }
}
