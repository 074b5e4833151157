//! Captures the log records of one trial, separately from concurrent trials.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    layer::{Context, SubscriberExt},
};

#[derive(Clone, Default)]
pub struct LogCapture(Arc<Mutex<Vec<LogRecord>>>);

pub struct LogRecord {
    pub level: Level,
    /// True for the connector's own output and for frames of its backtrace.
    pub is_from_guest: bool,
    pub text: String,
}

impl LogCapture {
    pub fn create_subscriber(&self) -> impl Subscriber + Send + Sync + use<> {
        tracing_subscriber::registry().with(self.clone()).with(Targets::new().with_target("chanbox", Level::DEBUG))
    }

    pub fn take_records(&self) -> Vec<LogRecord> {
        std::mem::take(&mut self.0.lock())
    }
}

impl<S: Subscriber> Layer<S> for LogCapture {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let is_from_guest = event.metadata().target() == "chanbox::guest";
        let mut values = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() != "channel" {
                values.push(format!("{value:?}"));
            }
        });
        if is_from_guest || level <= Level::WARN {
            self.0.lock().push(LogRecord { level, is_from_guest, text: values.join(": ") });
        }
    }
}
