//! The host functions that a guest can call: the contract's imports, and a WASI limited to clocks and randomness.

pub(crate) mod bindings;
pub(crate) mod convert;
mod files;
mod host;
mod inbox;
mod log;
mod network;
mod scratch;
mod state;
mod wasi;
mod wasi_http;

use wasmtime::{
    Engine,
    component::{HasSelf, Linker},
};

pub(crate) use self::{
    files::FileTable,
    state::{ChannelContext, InstanceState},
};

pub(crate) fn create_linker(engine: &Engine) -> wasmtime::Result<Linker<InstanceState>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    wasi_http::add_to_linker(&mut linker)?;
    bindings::Connector::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    Ok(linker)
}
