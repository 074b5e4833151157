//! The keys that describe a child process, in `[agent]` and `[agent.mcp.NAME]`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use chanbox_agent::ProcessConfig;
use chanbox_core::Secret;

use super::{ConfigError, SecretSource};

/// A program to run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProgramConfig {
    /// A name in `PATH`, or a path.
    pub command: PathBuf,
    /// The program's arguments.
    pub args: Vec<String>,
    /// Environment variables. A value from a variable or a file is redacted as a credential.
    pub env: BTreeMap<String, SecretSource>,
}

impl ProgramConfig {
    /// Reads the variables. `table` is the name of the table, for errors.
    pub(super) fn build_process(&self, table: &str, directory: &Path) -> Result<ProcessConfig, ConfigError> {
        let is_path = self.command.components().count() > 1;
        let ResolvedValues { literals, secrets } = ResolvedValues::read(&self.env, directory, table, "env")?;
        Ok(ProcessConfig {
            command: if is_path { directory.join(&self.command) } else { self.command.clone() },
            args: self.args.clone(),
            working_directory: Some(directory.into()),
            env: literals,
            secrets,
        })
    }
}

/// The values of a table of variables or headers.
#[derive(Default)]
pub(super) struct ResolvedValues {
    pub literals: BTreeMap<String, String>,
    /// The values that came from a variable or a file.
    pub secrets: BTreeMap<String, Secret>,
}

impl ResolvedValues {
    /// Reads `sources`, which is the value of `key` in `table`.
    pub fn read(
        sources: &BTreeMap<String, SecretSource>,
        directory: &Path,
        table: &str,
        key: &str,
    ) -> Result<Self, ConfigError> {
        let mut values = Self::default();
        for (name, source) in sources {
            if let SecretSource::Inline(value) = source {
                values.literals.insert(name.clone(), value.expose().into());
                continue;
            }
            let build_error =
                |cause| ConfigError::AgentValue { table: table.into(), key: format!("{key}.{name}"), cause };
            values.secrets.insert(name.clone(), source.read(directory).map_err(build_error)?);
        }
        Ok(values)
    }
}
