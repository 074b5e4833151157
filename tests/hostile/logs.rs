//! Captures log records as they are passed to `tracing`, before a formatter could escape them.

use std::{
    fmt::{Debug, Write},
    sync::{Arc, Mutex},
};

use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, prelude::*};

#[derive(Clone, Default)]
pub struct LogCapture(Arc<Mutex<Vec<String>>>);

impl LogCapture {
    pub fn install_global() -> Self {
        let capture = Self::default();
        let filter = Targets::new().with_target("chanbox", tracing::Level::DEBUG);
        tracing_subscriber::registry().with(capture.clone().with_filter(filter)).init();
        capture
    }

    pub fn find_lines(&self, substring: &str) -> Vec<String> {
        self.0.lock().unwrap().iter().filter(|line| line.contains(substring)).cloned().collect()
    }
}

impl<S: Subscriber> Layer<S> for LogCapture {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| write!(line, "{field}={value:?} ").unwrap());
        self.0.lock().unwrap().push(line);
    }
}
