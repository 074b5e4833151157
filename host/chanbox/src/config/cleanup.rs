//! Removes the temporary files that a host leaves if it is killed while it saves a config change.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{Config, secret_file};

/// The size above which a file is not considered to be a config.
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// Removes the unreferenced secret files and the uncommitted copies of the config at `config_path`. The caller must
/// hold the database lock. Failures are logged, because stale files do not prevent the host from running.
pub(crate) fn remove_stale_files(config_path: &Path) {
    let stale_paths = match find_stale_files(config_path) {
        Ok(paths) => paths,
        Err(error) => return tracing::debug!(%error, "skipped the search for stale config files"),
    };
    for path in stale_paths {
        match fs::remove_file(&path) {
            Ok(()) => tracing::info!(path = %path.display(), "removed a stale config file"),
            Err(error) => tracing::warn!(path = %path.display(), %error, "failed to remove a stale config file"),
        }
    }
}

fn find_stale_files(config_path: &Path) -> io::Result<Vec<PathBuf>> {
    // A mention in a comment or in a copy of the config counts as a reference: a deleted secret is unrecoverable.
    let mut config_texts = vec![fs::read_to_string(config_path)?];
    let mut secret_files = Vec::new();
    for (name, path) in list_sibling_files(config_path)? {
        if secret_file::is_owned_by(&name, config_path) {
            secret_files.push((name, path));
        } else if name.contains(".toml") && !secret_file::is_managed(&name) {
            config_texts.push(String::from_utf8_lossy(&fs::read(path)?).into_owned());
        }
    }
    secret_files.retain(|(name, _)| !config_texts.iter().any(|text| text.contains(name)));

    // A config is replaced through a temporary file in the directory of its symlink target.
    let mut temporary_files = list_sibling_files(&fs::canonicalize(config_path)?)?;
    temporary_files.retain(|(name, path)| is_uncommitted_config(name, path));
    Ok(secret_files.into_iter().chain(temporary_files).map(|(_, path)| path).collect())
}

/// Other programs name their temporary files `.tmpXXXXXX` too, so the content must parse as a config with channels.
fn is_uncommitted_config(name: &str, path: &Path) -> bool {
    name.strip_prefix(".tmp").is_some_and(|suffix| secret_file::is_random_suffix(suffix, 6))
        && Config::load(path).is_ok_and(|config| !config.channels.is_empty())
}

/// Returns the name and path of each regular file of up to [`MAX_CONFIG_BYTES`] in the directory of `path`.
fn list_sibling_files(path: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(path.parent().unwrap_or(Path::new(".")))? {
        let entry = entry?;
        if fs::metadata(entry.path()).is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_CONFIG_BYTES) {
            files.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
        }
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use chanbox_core::Secret;

    use super::*;

    const CHANNEL_TABLE: &str = "[channels.chat]\nconnector = \"telegram\"\nallow_from = []\n";

    fn create_secret_file(config_path: &Path) -> String {
        let (_, path) = secret_file::create(config_path, &Secret::new("value")).unwrap().keep().unwrap();
        path.file_name().unwrap().to_str().unwrap().to_owned()
    }

    #[test]
    fn only_unreferenced_files_of_this_config_are_removed() {
        let directory = tempfile::tempdir().unwrap();
        let write_file = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
        let config_path = directory.path().join("chanbox.toml");
        let [referenced, in_comment, in_backup, orphan] = [(); 4].map(|()| create_secret_file(&config_path));
        let of_other_config = create_secret_file(&directory.path().join("other.conf"));
        write_file("chanbox.toml", &format!("{CHANNEL_TABLE}config.token.file = \"{referenced}\"\n# {in_comment}"));
        write_file("chanbox.toml.bak", &in_backup);
        write_file("chanbox-telegram.secret", "written by the operator");
        write_file(".tmpAb12Cd", CHANNEL_TABLE);
        write_file(".tmpEf34Gh", "written by another program");
        write_file(".tmpIj56Kl", "");

        remove_stale_files(&config_path);

        for name in [&*orphan, ".tmpAb12Cd"] {
            assert!(!directory.path().join(name).exists(), "{name}");
        }
        let secret_names = [&*referenced, &in_comment, &in_backup, &of_other_config, "chanbox-telegram.secret"];
        for name in secret_names.into_iter().chain([".tmpEf34Gh", ".tmpIj56Kl"]) {
            assert!(directory.path().join(name).exists(), "{name}");
        }
    }

    #[test]
    fn nothing_is_removed_if_the_config_is_unreadable() {
        let directory = tempfile::tempdir().unwrap();
        let config_path = directory.path().join("chanbox.toml");
        let name = create_secret_file(&config_path);
        remove_stale_files(&config_path);
        assert!(directory.path().join(name).exists());
    }
}
