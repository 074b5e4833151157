//! Records each attempt in the store, and parks a channel whose send fails fatally.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use super::{progress::ProgressBuffer, send_summary::SendSummary, services::RunServices};
use crate::{
    channels::{ChannelHandle, ChannelInstance},
    contract::{ChannelError, ChannelName, ErrorKind, Outbound, Outcome},
    dispatch::{Attempt, Effect, Recorder},
    model::{Chat, NewSend, RunId, SendId, SendResult},
    store::{ClaimToken, StoreError},
};

/// The claim that attempts are recorded under.
pub(super) struct RecordedClaim {
    pub token: ClaimToken,
    pub run_id: RunId,
    /// The chat that sent the input.
    pub origin: Chat,
    pub progress: Arc<ProgressBuffer>,
}

pub(crate) struct SendRecorder {
    services: Arc<RunServices>,
    claim: Option<RecordedClaim>,
    state: Mutex<RecorderState>,
}

#[derive(Default)]
struct RecorderState {
    summary: SendSummary,
    attempt_count: usize,
    /// The instance that each attempt in flight uses, so that its error cannot park a replacement.
    instances: HashMap<SendId, (Arc<ChannelHandle>, Arc<ChannelInstance>)>,
    /// The error that kept the last attempt from being recorded, and so from being made.
    store_error: Option<StoreError>,
}

impl SendRecorder {
    /// Creates a recorder for attempts that belong to no item.
    pub fn without_claim(services: Arc<RunServices>) -> Self {
        Self::new(services, None)
    }

    pub(super) fn new(services: Arc<RunServices>, claim: Option<RecordedClaim>) -> Self {
        Self { services, claim, state: Mutex::default() }
    }

    pub(super) fn count_attempts(&self) -> usize {
        self.state.lock().attempt_count
    }

    pub(super) fn take_store_error(&self) -> Option<StoreError> {
        self.state.lock().store_error.take()
    }

    pub(super) fn with_summary<T>(&self, access: impl FnOnce(&mut SendSummary) -> T) -> T {
        access(&mut self.state.lock().summary)
    }

    pub(super) fn take_summary(&self) -> SendSummary {
        self.with_summary(std::mem::take)
    }

    /// Keeps a message that was not attempted because of `error`.
    pub(super) fn keep_unattempted(&self, channel: &ChannelName, message: Outbound, error: &ChannelError) {
        self.with_summary(|summary| summary.keep_message(channel, message, error));
    }

    fn record_result(&self, attempt: Attempt<'_>, result: Result<(), &ChannelError>) {
        let Some(RecordedClaim { origin, .. }) = &self.claim else { return };
        let is_reply = *attempt.channel == origin.channel && attempt.destination == origin.conversation_id;
        let mut state = self.state.lock();
        state.attempt_count += 1;
        state.summary.record_attempt(attempt, is_reply, result);
    }

    async fn insert_record(&self, Attempt { channel, destination, effect }: Attempt<'_>) -> Result<SendId, StoreError> {
        let (action, text) = match effect {
            Effect::Send(message) => (String::new(), message.text.clone()),
            Effect::Action { name, arguments } => (name.to_owned(), Value::from(arguments.clone()).to_string()),
        };
        let send = NewSend {
            run_id: RunId::default(),
            channel: channel.clone(),
            destination: destination.into(),
            action,
            text,
        };
        let store = &self.services.store;
        let Some(RecordedClaim { token, run_id, progress, .. }) = &self.claim else {
            return store.begin_send(send, None).await;
        };
        let send = NewSend { run_id: run_id.clone(), ..send };
        progress.save_with(|unsaved| store.begin_send(send, Some((token, unsaved)))).await
    }
}

#[async_trait]
impl Recorder for SendRecorder {
    async fn record(&self, attempt: Attempt<'_>) -> Result<SendId, ChannelError> {
        let mut target = None;
        if let Some(handle) = self.services.registry.get(attempt.channel.as_str()) {
            let Some(instance) = handle.wait_until_open().await else {
                let error = handle.build_not_open_error();
                self.record_result(attempt, Err(&error));
                return Err(error);
            };
            target = Some((handle, instance));
        }
        let inserted = self.insert_record(attempt).await;
        let mut state = self.state.lock();
        match inserted {
            Ok(id) => {
                state.instances.extend(target.map(|target| (id, target)));
                Ok(id)
            }
            Err(error) => {
                let error = state.store_error.insert(error);
                Err(ChannelError::failed(format!("nothing was sent, because it could not be recorded: {error}")))
            }
        }
    }

    async fn settle(&self, id: SendId, attempt: Attempt<'_>, result: Result<&[String], &ChannelError>) {
        self.record_result(attempt, result.map(drop));
        let (outcome, message_ids, message) = match result {
            Ok(ids) => (Outcome::Sent, ids.to_vec(), String::new()),
            Err(error) => (error.outcome, error.delivered.clone(), self.services.sanitize_for_log(&error.message)),
        };
        let target = self.state.lock().instances.remove(&id);
        // An action may need a permission that replies do not, so only a send parks the channel.
        if let (Some((handle, instance)), Err(error), Effect::Send(_)) = (target, result, attempt.effect)
            && error.kind == ErrorKind::Fatal
        {
            self.services.registry.park(&handle, &instance, "send", ChannelError::new(ErrorKind::Fatal, &message));
        }
        let result = SendResult { id, outcome, message_ids, error: message };
        if let Some(claim) = &self.claim {
            claim.progress.push_send_result(result);
        } else if let Err(error) = self.services.store.settle_send(result).await {
            tracing::error!(send = id.0, %error, "the send's outcome was not stored, and stays unknown");
        }
    }
}
