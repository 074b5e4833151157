//! The outbound path: validates each send and action, and attempts it at most once.

mod attempt;
mod binding;
mod context;
mod dispatcher;
mod drafts;
mod metrics;
mod rate_limiter;
mod tools;
mod workspace;

pub(crate) use self::{binding::Binding, dispatcher::OnConflict, tools::ChannelOperation};
pub use self::{
    binding::{BindError, BindErrorKind},
    context::{Attempt, CallContext, Effect, Invocation, LocalDelivery, Recorder},
    dispatcher::Dispatcher,
    drafts::DraftSlot,
    metrics::ChannelMetrics,
    workspace::Workspace,
};
#[cfg(test)]
mod tests;
