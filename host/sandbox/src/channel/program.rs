//! Connectors that are compiled, linked and type-checked on first use, and freed with their last channel.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use chanbox_core::{CancellationToken, ChannelError, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use wasmtime::component::Linker;

use super::exports::check_export_types;
use crate::{
    component::{CompileError, Connector, Digest, LoadError},
    imports::{InstanceState, bindings::exported, create_linker},
    runtime::{CompilationCache, Compiler, LinkedComponent, Runtime},
};

/// A linked connector and the indices of its exports. An interface that it does not export is `None`.
pub(super) struct Program {
    pub component: LinkedComponent<InstanceState>,
    pub lifecycle: Option<exported::lifecycle::GuestIndices>,
    pub listener: Option<exported::listener::GuestIndices>,
    pub sender: Option<exported::sender::GuestIndices>,
    pub actions: Option<exported::actions::GuestIndices>,
    pub notices: Option<exported::notices::GuestIndices>,
    pub indicator: Option<exported::indicator::GuestIndices>,
    pub attachments: Option<exported::attachments::GuestIndices>,
    pub webhooks: Option<exported::webhooks::GuestIndices>,
    pub drafts: Option<exported::drafts::GuestIndices>,
}

impl Program {
    fn new(component: LinkedComponent<InstanceState>) -> Self {
        let instance_pre = &component.instance_pre;
        Self {
            lifecycle: exported::lifecycle::GuestIndices::new(instance_pre).ok(),
            listener: exported::listener::GuestIndices::new(instance_pre).ok(),
            sender: exported::sender::GuestIndices::new(instance_pre).ok(),
            actions: exported::actions::GuestIndices::new(instance_pre).ok(),
            notices: exported::notices::GuestIndices::new(instance_pre).ok(),
            indicator: exported::indicator::GuestIndices::new(instance_pre).ok(),
            attachments: exported::attachments::GuestIndices::new(instance_pre).ok(),
            webhooks: exported::webhooks::GuestIndices::new(instance_pre).ok(),
            drafts: exported::drafts::GuestIndices::new(instance_pre).ok(),
            component,
        }
    }
}

/// A program that the channels of one connector share. It is loaded once, and a failure is shared too.
pub(super) struct LazyProgram {
    loader: Arc<ProgramLoader>,
    /// Released once the program is loaded, since a connector's bytes can be many megabytes.
    connector: Mutex<Option<Connector>>,
    result: OnceCell<Result<Program, CompileError>>,
}

impl LazyProgram {
    pub fn runtime(&self) -> &Runtime {
        &self.loader.runtime
    }

    /// Returns the program if it is loaded, without waiting.
    pub fn get(&self) -> Option<&Program> {
        self.result.get()?.as_ref().ok()
    }

    /// Waits until the program is loaded. Dropping the future stops its compilation, and the next waiter restarts it.
    pub async fn load(&self) -> Result<&Program, CompileError> {
        let initialize = || async {
            let connector = self.connector.lock().clone().expect("the connector is kept until there is a result");
            let result = self.loader.clone().load_program(connector).await;
            *self.connector.lock() = None;
            result
        };
        // Boxing keeps the state of a compilation out of the future of every call.
        self.result.get_or_init(|| Box::pin(initialize())).await.as_ref().map_err(Clone::clone)
    }

    /// Like [`load`](Self::load), with a fatal error, which parks the channel.
    pub async fn load_for_call(&self) -> Result<&Program, ChannelError> {
        let result = self.load().await;
        result.map_err(|error| ChannelError::new(ErrorKind::Fatal, format!("cannot load the connector: {error}")))
    }

    /// Like [`load_for_call`](Self::load_for_call), for a call that `cancel` stops.
    pub async fn load_until_cancelled(&self, cancel: &CancellationToken) -> Result<&Program, ChannelError> {
        if let Some(program) = self.get() {
            return Ok(program);
        }
        let cancelled_error = || ChannelError::new(ErrorKind::Cancelled, "cancelled while the connector was compiling");
        cancel.run_until_cancelled(self.load_for_call()).await.ok_or_else(cancelled_error)?
    }
}

/// Loads the programs of one runtime.
pub(super) struct ProgramLoader {
    runtime: Runtime,
    linker: Linker<InstanceState>,
    compiler: Arc<Compiler>,
    cache: Option<CompilationCache>,
    programs: Mutex<HashMap<Digest, Weak<LazyProgram>>>,
}

impl ProgramLoader {
    pub fn new(runtime: Runtime, compiler: Arc<Compiler>, cache: Option<CompilationCache>) -> Result<Self, LoadError> {
        let linker = create_linker(runtime.engine()).map_err(|error| LoadError::Engine(format!("{error:#}")))?;
        Ok(Self { runtime, linker, compiler, cache, programs: Mutex::default() })
    }

    /// Returns the program of `connector` that other channels use. One that failed to load is replaced, to allow a retry.
    pub fn get_or_create_program(self: &Arc<Self>, connector: &Connector) -> Arc<LazyProgram> {
        let mut programs = self.programs.lock();
        if let Some(program) = programs.get(&connector.sha256()).and_then(Weak::upgrade)
            && !matches!(program.result.get(), Some(Err(_)))
        {
            return program;
        }
        let program = Arc::new(LazyProgram {
            loader: self.clone(),
            connector: Mutex::new(Some(connector.clone())),
            result: OnceCell::new(),
        });
        programs.retain(|_, program| program.strong_count() > 0);
        programs.insert(connector.sha256(), Arc::downgrade(&program));
        program
    }

    async fn load_program(self: Arc<Self>, connector: Connector) -> Result<Program, CompileError> {
        let component = self.runtime.load_component(&connector, &self.compiler, self.cache.clone()).await?;
        // The connector determines the cost of linking, so it must not occupy a worker thread.
        let link_program = move || {
            let component = LinkedComponent::new(&component, &self.linker)?;
            check_export_types(&connector, &component.instance_pre)?;
            Ok(Program::new(component))
        };
        tokio::task::spawn_blocking(link_program).await?
    }
}
