//! Builds the agent of `[agent] kind = "acp"`.

use chanbox_agent::{AcpAgent, AcpConfig};
use chanbox_core::CredentialGuard;

use super::{ChannelConfig, Config, ConfigError, ProgramConfig};

impl Config {
    pub(crate) fn build_acp_agent(
        &self,
        program: &ProgramConfig,
        settings: &AcpConfig,
    ) -> Result<AcpAgent, ConfigError> {
        let mut settings = settings.clone();
        settings.process = program.build_process("agent", self.directory())?;
        settings.sessions_directory = self.database.with_added_extension("sessions");
        settings.relay_command.clone_from(&self.executable);

        let sources = self.channels.values().flat_map(ChannelConfig::list_secret_references);
        let host_secrets: Vec<_> =
            sources.chain([self.token_source()]).filter_map(|source| source.read(self.directory()).ok()).collect();
        let guard = CredentialGuard::new(&host_secrets);
        let literals = settings.process.env.iter().map(|(name, value)| (name, value.as_str()));
        let mut variables = literals.chain(settings.process.secrets.iter().map(|(name, value)| (name, value.expose())));
        if let Some((name, _)) = variables.find(|(_, value)| guard.contains(value.as_bytes())) {
            return Err(ConfigError::AgentSharesSecret(name.clone()));
        }
        Ok(AcpAgent::new(settings))
    }
}
