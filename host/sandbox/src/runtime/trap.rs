//! Converts the trap that stopped a guest into a channel error.

use chanbox_core::{ChannelError, ErrorKind, Escaped, Limit};
use wasmtime::{Trap, WasmBacktrace, component::ResourceTableError};

use super::budget::BudgetExceeded;
use crate::{component::Limits, manifest::Export};

/// The trap with which the host stops a guest at a limit.
#[derive(Debug, thiserror::Error)]
#[error("the {0} limit was exceeded")]
pub(crate) struct LimitExceeded(pub Limit);

/// Returns the reason that a guest stopped, and logs its backtrace.
pub(crate) fn convert_trap(error: &wasmtime::Error, channel: &str, export: Export, limits: &Limits) -> ChannelError {
    for frame in error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames) {
        let function = format!("{:#}", rustc_demangle::demangle(frame.func_name().unwrap_or("?")));
        tracing::debug!(target: "chanbox::guest", channel, "  at {}", Escaped::truncated(&function, 200));
    }
    if let Some(cause) = error.downcast_ref::<BudgetExceeded>() {
        let message = format!("the connector was stopped in `{export}`: {cause}");
        return ChannelError::new(ErrorKind::Limit(Limit::Memory), message);
    }
    let cause = error.root_cause().to_string();
    let Some(limit) = find_exceeded_limit(error, &cause) else {
        let message = format!("the connector crashed in `{export}`: {}", Escaped::truncated(&cause, 300));
        return ChannelError::new(ErrorKind::Trapped, message);
    };
    let describe_limit =
        |setting: &str| format!("the connector was stopped in `{export}` at its {limit} limit{setting}");
    let message = match limit {
        Limit::Fuel => describe_limit(&format!(" (`limits.fuel` is {})", limits.fuel)),
        Limit::Memory => describe_limit(&format!(" (`limits.memory` is {})", limits.memory)),
        Limit::Handles => describe_limit(&format!(" (`limits.handles` is {})", limits.handles)),
        Limit::Time if matches!(export, Export::Send | Export::Action) => {
            describe_limit(&format!(" (`limits.send_timeout` is {:?})", limits.send_timeout))
        }
        Limit::Time => describe_limit(&format!(" (`limits.call_timeout` is {:?})", limits.call_timeout)),
        Limit::Quiet => {
            format!("`{export}` timed out: no data received for {:?} (`limits.quiet_timeout`)", limits.quiet_timeout)
        }
        _ => describe_limit(""),
    };
    ChannelError::new(ErrorKind::Limit(limit), message)
}

fn find_exceeded_limit(error: &wasmtime::Error, cause: &str) -> Option<Limit> {
    if let Some(LimitExceeded(limit)) = error.downcast_ref() {
        return Some(*limit);
    }
    match error.downcast_ref() {
        Some(Trap::OutOfFuel) => Some(Limit::Fuel),
        Some(Trap::StackOverflow) => Some(Limit::Stack),
        Some(Trap::HostcallFuelExhausted) => Some(Limit::Size),
        _ if matches!(error.downcast_ref(), Some(ResourceTableError::Full)) => Some(Limit::Handles),
        // wasmtime has no public type for this error.
        _ if cause.contains("store handle limit exceeded") => Some(Limit::Handles),
        _ => None,
    }
}
