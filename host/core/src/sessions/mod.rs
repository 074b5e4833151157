//! Routing of input to sessions, chat commands, and the operator's uploads and deliveries.

mod commands;
mod control_commands;
mod journal;
mod routing;
mod uploads;

pub(crate) use self::{
    commands::{COMPACTED_REPLY, MAX_LISTED_SESSIONS, NOT_COMPACTED_REPLY, format_session, format_session_list},
    control_commands::{ControlCommand, STOPPED_NOTE, format_help, format_pair_reply, format_stop_reply},
    routing::SessionRouting,
    uploads::UploadReceiver,
};
pub use self::{
    journal::{DeliveryOutcome, DeliveryProgress, Journal, LocalChannel, PreparedDelivery},
    uploads::UploadError,
};
