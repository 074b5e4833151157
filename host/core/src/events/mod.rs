//! Broadcasts events to the operator's interfaces. Nothing here reaches a chat, and no subscriber can delay a run.

mod bus;

pub use self::bus::EventStream;
pub(crate) use self::bus::{EventBus, RunSnapshot};
