//! The files in which a running host stores the secrets that it is given: `chanbox-CONFIG_FILE_NAME-RANDOM.secret`, in
//! the config's directory. The name identifies the config, because several configs may share a directory.

use std::{
    io::{self, Write},
    path::Path,
};

use chanbox_core::Secret;
use tempfile::NamedTempFile;

const PREFIX: &str = "chanbox-";
const SUFFIX: &str = ".secret";
const RANDOM_LENGTH: usize = 12;

/// Writes `secret` to a new file with mode 0600, which is deleted on drop.
pub fn create(config_path: &Path, secret: &Secret) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(&build_prefix(config_path))
        .suffix(SUFFIX)
        .rand_bytes(RANDOM_LENGTH)
        .tempfile_in(config_path.parent().unwrap_or(Path::new("")))?;
    file.write_all(secret.expose().as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Returns true if `name` has the form of a secret file that a host created for any config.
pub fn is_managed(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX) && !name.contains('/')
}

/// Returns true if `name` has the form of a secret file that a host created for the config at `config_path`.
#[cfg(all(feature = "agent", feature = "server"))]
pub fn is_owned_by(name: &str, config_path: &Path) -> bool {
    name.strip_circumfix(build_prefix(config_path).as_str(), SUFFIX)
        .is_some_and(|random| is_random_suffix(random, RANDOM_LENGTH))
}

/// Returns true if `text` has the form of the random part of a `tempfile` name.
#[cfg(all(feature = "agent", feature = "server"))]
pub fn is_random_suffix(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn build_prefix(config_path: &Path) -> String {
    format!("{PREFIX}{}-", config_path.file_name().unwrap_or_default().display())
}
