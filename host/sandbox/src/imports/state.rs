//! The state behind the host functions, per channel and per instance.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
    time::{Instant, SystemTime},
};

use chanbox_core::{ChannelName, Sink};
use parking_lot::Mutex;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtxView, WasiHttpView};

use super::{
    bindings::imported::{scratch, types},
    files::FileTable,
    log::GuestLog,
    scratch::ScratchStore,
    wasi::create_wasi_context,
    wasi_http::WasiHttpState,
};
use crate::{
    component::Limits,
    gate::CallGate,
    runtime::{ResourceAccount, ResourceUsage, StoreData},
};

/// The state that all instances of one channel share. No other channel can access it.
pub(crate) struct ChannelContext {
    pub name: ChannelName,
    pub usage: Arc<ResourceUsage>,
    pub connection: Mutex<Option<types::Connection>>,
    pub conditions: Mutex<BTreeMap<String, String>>,
    /// The last activity from the source, excluding traffic that the current listener's call gate has recorded.
    pub last_progress: Mutex<Option<Instant>>,
    /// The inbox is applying backpressure to the listener, so the idle timeout does not apply.
    pub is_blocked_on_inbox: AtomicBool,
    pub(super) log: Arc<GuestLog>,
    scratch: Mutex<ScratchStore>,
    // One point in time on both clocks, so that a given `Instant` always converts to the same `SystemTime`.
    created_at: Instant,
    created_at_system_time: SystemTime,
}

impl ChannelContext {
    pub fn new(name: ChannelName, limits: &Limits) -> Self {
        Self {
            usage: Arc::default(),
            connection: Mutex::default(),
            conditions: Mutex::default(),
            last_progress: Mutex::default(),
            is_blocked_on_inbox: AtomicBool::default(),
            log: GuestLog::new(name.clone()).into(),
            scratch: ScratchStore::new(limits.scratch_size.as_u64() as usize).into(),
            created_at: Instant::now(),
            created_at_system_time: SystemTime::now(),
            name,
        }
    }

    pub fn to_system_time(&self, instant: Instant) -> SystemTime {
        self.created_at_system_time + (instant - self.created_at)
    }
}

/// The store data of one instance.
pub(crate) struct InstanceState {
    pub files: FileTable,
    pub(super) channel: Arc<ChannelContext>,
    pub(super) call_gate: Arc<CallGate>,
    pub(super) sink: Option<Arc<dyn Sink>>,
    pub(super) open_socket_count: usize,
    pub(super) table: ResourceTable,
    account: ResourceAccount,
    // Created on first use, since most calls never use WASI.
    wasi: Option<Box<WasiCtx>>,
    wasi_http: Option<Box<WasiHttpState>>,
}

impl InstanceState {
    pub fn new(
        channel: Arc<ChannelContext>,
        call_gate: Arc<CallGate>,
        files: FileTable,
        sink: Option<Arc<dyn Sink>>,
    ) -> Self {
        let limits = &call_gate.gate.limits;
        let mut table = ResourceTable::new();
        table.set_max_capacity(limits.handles);
        let account = ResourceAccount::new(limits, channel.usage.clone());
        Self { files, channel, call_gate, sink, open_socket_count: 0, table, account, wasi: None, wasi_http: None }
    }
}

impl StoreData for InstanceState {
    fn account_mut(&mut self) -> &mut ResourceAccount {
        &mut self.account
    }
}

impl WasiView for InstanceState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let ctx = self.wasi.get_or_insert_with(|| Box::new(create_wasi_context(&self.channel.log)));
        WasiCtxView { ctx, table: &mut self.table }
    }
}

impl WasiHttpView for InstanceState {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let create_state = || Box::new(WasiHttpState::new(self.call_gate.clone(), self.channel.log.clone()));
        self.wasi_http.get_or_insert_with(create_state).as_view(&mut self.table)
    }
}

impl types::Host for InstanceState {}

impl scratch::Host for InstanceState {
    fn get(&mut self, key: String) -> wasmtime::Result<Option<String>> {
        Ok(self.channel.scratch.lock().get(&key).cloned())
    }

    fn set(&mut self, key: String, value: Option<String>) -> wasmtime::Result<Result<(), String>> {
        Ok(self.channel.scratch.lock().set(key, value).map_err(|error| error.to_string()))
    }
}
