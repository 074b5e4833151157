//! Delivers a run's events to the observer, and its masked output to the event bus.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;

use super::{context::RunContext, drafts::DraftStream};
use crate::{
    agent::{ObservedEvent, ReplyMode, RunEvent},
    model::{EventKind, StoredRow},
    redact::StreamMasker,
};

pub(super) struct EventEmitter {
    context: Arc<RunContext>,
    pub drafts: DraftStream,
    text_masker: Mutex<StreamMasker>,
    reasoning_masker: Mutex<StreamMasker>,
    has_observer_panicked: AtomicBool,
}

impl EventEmitter {
    pub fn new(context: Arc<RunContext>, reply_mode: ReplyMode) -> Self {
        Self {
            drafts: DraftStream::new(context.clone(), reply_mode),
            context,
            text_masker: Mutex::default(),
            reasoning_masker: Mutex::default(),
            has_observer_panicked: AtomicBool::new(false),
        }
    }

    pub fn has_observer_panicked(&self) -> bool {
        self.has_observer_panicked.load(Ordering::Relaxed)
    }

    pub fn emit(&self, event: RunEvent<'_>) {
        let RunContext { services, lease, message, run_id, cancel, .. } = &*self.context;
        self.drafts.handle_event(event);
        match event {
            RunEvent::Text(chunk) => {
                self.publish_text(self.text_masker.lock().push(chunk, &services.dispatcher.guard()))
            }
            RunEvent::Reasoning(chunk) => {
                self.publish_reasoning(self.reasoning_masker.lock().push(chunk, &services.dispatcher.guard()));
            }
            RunEvent::TextDiscarded => {
                *self.text_masker.lock() = StreamMasker::default();
                services.events.discard_text(lease.session());
            }
            _ => {}
        }
        let Some(observer) = &services.observer else { return };
        let observed = ObservedEvent {
            session_id: lease.session(),
            run_id,
            channel: &lease.channel.name,
            message_id: &message.id,
            event,
        };
        if catch_unwind(AssertUnwindSafe(|| observer(observed))).is_err() {
            self.has_observer_panicked.store(true, Ordering::Relaxed);
            cancel.cancel();
        }
    }

    /// A row ends the streams that produced it.
    pub fn publish_row(&self, row: &StoredRow) {
        self.publish_reasoning(self.reasoning_masker.lock().flush());
        self.publish_text(self.text_masker.lock().flush());
        self.context.services.events.publish_row(self.context.lease.session(), row);
    }

    fn publish_text(&self, text: String) {
        if !text.is_empty() {
            self.context.services.events.publish_text(self.context.lease.session(), text);
        }
    }

    fn publish_reasoning(&self, text: String) {
        if !text.is_empty() {
            self.context.services.events.publish(self.context.lease.session(), EventKind::Reasoning { text });
        }
    }
}
