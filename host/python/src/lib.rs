//! `chanbox._native`, which the typed Python package in `python/chanbox` wraps. It contains no policy.
//!
//! Records are passed as JSON text, and files as bytes. Cancelling an awaitable drops its future, which stops the guest.

mod approvals;
mod channel;
mod convert;
mod listener;
mod receiver;
mod run;

use std::sync::LazyLock;

use chanbox::sandbox::Sandbox;
use pyo3::{exceptions::PyValueError, prelude::*};
use tracing_subscriber::{filter::Targets, prelude::*};

/// One sandbox per process, so that all channels share compiled code, instance pools and connections.
static SANDBOX: LazyLock<Sandbox> = LazyLock::new(Sandbox::default);

#[pyfunction]
fn log_to_stderr(level: &str) -> PyResult<()> {
    let level: tracing_subscriber::filter::LevelFilter =
        level.parse().map_err(|error| PyValueError::new_err(format!("{error}")))?;
    let layer = tracing_subscriber::fmt::layer().with_ansi(false).with_target(false).with_writer(std::io::stderr);
    // Logs of dependencies are disabled, because they do not mask secrets.
    let subscriber = tracing_subscriber::registry().with(layer).with(Targets::new().with_target("chanbox", level));
    subscriber.try_init().map_err(|_| PyValueError::new_err("logging is already initialized"))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("BUNDLED", chanbox::bundled::NAMES)?;
    module.add_function(wrap_pyfunction!(log_to_stderr, module)?)?;
    module.add_class::<channel::Connector>()?;
    module.add_class::<channel::Channel>()?;
    module.add_class::<receiver::BatchReceiver>()?;
    module.add_class::<listener::Listener>()?;
    module.add_class::<run::Run>()
}
