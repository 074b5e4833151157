use std::{collections::HashMap, path::PathBuf, sync::Arc};

use bytesize::ByteSize;
use chanbox_core::ChannelName;
use etcetera::BaseStrategy;
use parking_lot::Mutex;
use uuid::Uuid;

use super::{program::ProgramLoader, sandboxed_channel::SandboxedChannel};
use crate::{
    auth::{
        Grant, Settings, SettingsError,
        signature::{SigningError, validate_keys},
    },
    component::{Connector, Limits, LimitsError, LoadError},
    gate::{AdminError, Gate, Network},
    runtime::{
        Budget, BudgetKind, CompilationCache, CompileLimits, Compiler, PoolCapacity, Runtime,
        compute_default_guest_memory, get_data_limit,
    },
};

/// Small memory limits share one reservation size, so that they also share compiled code.
const MIN_RESERVATION: u64 = 16 << 20;

/// The operator's grant is invalid for the connector.
#[derive(Debug, thiserror::Error)]
enum GrantError {
    #[error("limits: {0}")]
    Limits(LimitsError),
    #[error("config: {0}")]
    Config(SettingsError),
    #[error("config: {0}")]
    SigningKey(SigningError),
    #[error(transparent)]
    Route(AdminError),
}

/// The host resources that a [`Sandbox`] may use.
#[derive(Clone, Debug)]
pub struct SandboxOptions {
    /// The directory for compiled code; `None` compiles on every start. The default is in the user's cache directory.
    /// A directory that other users can access is ignored, since write access to it allows code execution in the host.
    pub cache_dir: Option<PathBuf>,
    /// Bytes of address space, not of memory, that instances may reserve. Each memory limit in use takes half of
    /// the remainder. The default fits a 39-bit machine and `ulimit -v`, and holds over 1,100 channels.
    pub address_space: u64,
    /// The limits of each compiler process.
    pub compile_limits: CompileLimits,
}

impl Default for SandboxOptions {
    fn default() -> Self {
        let address_space_limit = rustix::process::getrlimit(rustix::process::Resource::As).current.unwrap_or(u64::MAX);
        Self {
            cache_dir: etcetera::choose_base_strategy().ok().map(|directories| directories.cache_dir().join("chanbox")),
            address_space: address_space_limit.min(1 << 39) / 4 * 3,
            compile_limits: CompileLimits::default(),
        }
    }
}

/// Creates channels from connectors. The channels share compiled code, instance pools and connection pools.
///
/// Each compilation runs in a child process, which is a copy of the current executable that never reaches its `main`.
/// The standard proxy environment variables are read once, at construction. Channels may outlive the sandbox.
pub struct Sandbox {
    cache: Option<CompilationCache>,
    compiler: Arc<Compiler>,
    memory_budget: Arc<Budget>,
    loaders: Mutex<Loaders>,
    network: Arc<Network>,
    placeholder_prefix: Arc<str>,
}

/// One loader, with its own runtime, for each memory reservation size in use.
struct Loaders {
    by_reservation: HashMap<u64, Arc<ProgramLoader>>,
    remaining_capacity: PoolCapacity,
}

impl Sandbox {
    /// Reserves and compiles nothing until the first channel is created.
    pub fn new(options: SandboxOptions) -> Self {
        Self {
            cache: options.cache_dir.map(CompilationCache::new),
            compiler: Arc::new(Compiler::new(options.compile_limits)),
            memory_budget: Budget::new(BudgetKind::Memory, compute_default_guest_memory()),
            loaders: Mutex::new(Loaders {
                by_reservation: HashMap::new(),
                remaining_capacity: PoolCapacity {
                    address_space: options.address_space,
                    data_segment: get_data_limit().map(|byte_count| byte_count / 4),
                },
            }),
            network: Arc::new(Network::new()),
            placeholder_prefix: format!("chanbox-secret-{:016x}", Uuid::new_v4().as_u64_pair().1).into(),
        }
    }

    /// Sets the total memory of all guests, of which each channel is guaranteed an equal share.
    ///
    /// The default is half of the lowest of the machine's memory, the cgroup's limit and `ulimit -d`.
    pub fn set_guest_memory(&self, guest_memory: ByteSize) {
        self.memory_budget.set_capacity(guest_memory.as_u64());
    }

    /// Validates `grant` against the connector's manifest, and compiles the connector or loads it from the cache.
    ///
    /// None of the connector's code runs until the channel is opened.
    pub async fn channel(
        &self,
        name: ChannelName,
        connector: &Connector,
        grant: Grant,
    ) -> Result<SandboxedChannel, LoadError> {
        let channel = self.create_lazy_channel(name, connector, grant)?;
        channel.load_code().await?;
        Ok(channel)
    }

    /// Like [`channel`](Self::channel), but the first call, usually `open`, loads the code. If that fails, every call
    /// returns a fatal error, so a listener parks the channel.
    pub fn create_lazy_channel(
        &self,
        name: ChannelName,
        connector: &Connector,
        grant: Grant,
    ) -> Result<SandboxedChannel, LoadError> {
        let gate = self.create_gate(connector, grant).map_err(|error| LoadError::Grant(error.to_string()))?;
        let program = self.get_or_create_loader(gate.limits.memory.as_u64())?.get_or_create_program(connector);
        let shares = program.runtime().create_shares(&self.memory_budget, &gate.limits);
        Ok(SandboxedChannel::new(name, gate, program, shares))
    }

    /// Compiles `connector` for the default limits, and type-checks its imports and exports. None of its code runs.
    pub async fn validate_connector(&self, connector: &Connector) -> Result<(), LoadError> {
        let loader = self.get_or_create_loader(Limits::default().memory.as_u64())?;
        loader.get_or_create_program(connector).load().await?;
        Ok(())
    }

    fn create_gate(&self, connector: &Connector, grant: Grant) -> Result<Gate, GrantError> {
        let manifest = &connector.manifest;
        let prefix = self.placeholder_prefix.clone();
        grant.limits.validate().map_err(GrantError::Limits)?;
        let settings =
            Settings::new(manifest, &connector.config_schema, &grant, &prefix).map_err(GrantError::Config)?;
        settings.reject_embedded_secrets(connector.bytes()).map_err(GrantError::Config)?;
        validate_keys(manifest, &settings).map_err(GrantError::SigningKey)?;
        Gate::new(manifest.clone(), settings, &grant.origins, grant.limits, prefix, self.network.clone())
            .map_err(GrantError::Route)
    }

    fn get_or_create_loader(&self, memory_limit: u64) -> Result<Arc<ProgramLoader>, LoadError> {
        let reservation = memory_limit.next_power_of_two().max(MIN_RESERVATION);
        let mut loaders = self.loaders.lock();
        if let Some(loader) = loaders.by_reservation.get(&reservation) {
            return Ok(loader.clone());
        }
        let runtime = Runtime::new(reservation, &mut loaders.remaining_capacity)?;
        let loader = Arc::new(ProgramLoader::new(runtime, self.compiler.clone(), self.cache.clone())?);
        loaders.by_reservation.insert(reservation, loader.clone());
        Ok(loader)
    }
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new(SandboxOptions::default())
    }
}
