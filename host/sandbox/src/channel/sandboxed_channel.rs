//! Maps each [`Channel`] method to an export of the connector.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use chanbox_core::{
    Activity, Attachment, CancellationToken, Capability, Channel, ChannelError, ChannelName, Delivery, Descriptor,
    Draft, Entry, ErrorKind, Escaped, ExecutionEvent, File, Health, JsonObject, Outbound, Outcome, Secret, Sink,
    WebhookRequest,
};
use parking_lot::Mutex;
use serde_json::json;

use super::{
    call::{Call, CallRunner, GuestResult},
    program::LazyProgram,
    restart::{CursorTrackingSink, should_restart},
};
use crate::{
    auth::{Recipient, SecretMode, scalar_to_string, signature},
    component::{CompileError, estimate_upload_time},
    gate::{CallGate, DraftActivity, Gate},
    imports::{ChannelContext, FileTable, bindings::imported::types as wit, convert},
    manifest::{
        Export, Manifest, Verification,
        parts::{find_undelivered, split_text},
    },
    runtime::ChannelShares,
};

/// A connector that hangs in `close` must not delay the host's shutdown.
const MAX_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

const IDEMPOTENCY_KEY_LENGTH: usize = 20;

const MAX_PAIRING_URL_BYTES: usize = 512;

/// A connector bound to an operator's grant. Created by [`Sandbox::channel`](crate::Sandbox::channel).
///
/// Dropping a call's future stops its guest immediately. Only cancellation through the token also reports the outcome.
pub struct SandboxedChannel {
    gate: Arc<Gate>,
    context: Arc<ChannelContext>,
    program: Arc<LazyProgram>,
    runner: CallRunner,
    /// The call gate of the most recent `listen`.
    listener_gate: Mutex<Option<Arc<CallGate>>>,
}

impl SandboxedChannel {
    pub(super) fn new(name: ChannelName, gate: Gate, program: Arc<LazyProgram>, shares: ChannelShares) -> Self {
        let context = Arc::new(ChannelContext::new(name, &gate.limits));
        let runner = CallRunner::new(context.clone(), program.clone(), shares, gate.limits.concurrent_calls.get());
        Self { gate: Arc::new(gate), context, program, runner, listener_gate: Mutex::default() }
    }

    /// Waits until the connector is compiled, linked and type-checked. Dropping the future stops the compiler.
    pub async fn load_code(&self) -> Result<(), CompileError> {
        self.program.load().await.map(|_| ())
    }

    /// Returns the connector's manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.gate.manifest
    }

    /// Returns the first few requests that the gate denied and successes that it overrode since the previous call.
    ///
    /// A connector can omit these from its own results, so a conformance test reads them here.
    pub fn take_violations(&self) -> Vec<String> {
        self.gate.take_violations()
    }

    /// Adds the headers that authenticate `request` to this channel, for testing its connector.
    pub fn sign_webhook(&self, mut request: WebhookRequest) -> Result<WebhookRequest, ChannelError> {
        signature::sign_webhook(self.get_verification()?, &self.gate.settings, &mut request, SystemTime::now())
            .map_err(|error| ChannelError::invalid(error.to_string()))?;
        Ok(request)
    }

    fn get_verification(&self) -> Result<&Verification, ChannelError> {
        self.manifest().webhook.as_ref().ok_or_else(|| ChannelError::unsupported("webhooks"))
    }

    async fn call_send(
        &self,
        message: &Outbound,
        draft: Option<&Draft>,
        cancel: &CancellationToken,
    ) -> (Result<Delivery, ChannelError>, DraftActivity) {
        let program = self.program.load_until_cancelled(cancel).await;
        let sender = match program.and_then(|program| require_export(&program.sender, Export::Send)) {
            Ok(sender) => sender,
            Err(error) => return (Err(error), DraftActivity::default()),
        };
        if let Err(error) = self.gate.check_message(message).await {
            return (Err(error), DraftActivity::default());
        }
        let limits = &self.gate.limits;
        let files = FileTable::new(message.files.clone(), limits.max_message_bytes());
        let parts = split_text(&message.text, self.manifest().parts);
        let outbound = wit::Outbound { files: files.list_records(), ..self.build_outbound(message, draft, parts) };
        let max_effects = outbound.parts.len() + outbound.files.len();
        let timeout = limits.send_timeout
            + Duration::from_secs(max_effects.saturating_sub(1) as u64)
            + estimate_upload_time(message.files.iter().map(|file| file.bytes.len()).sum());
        let call = Call::with_effects(&self.gate, Export::Send, build_recipient(message, draft), max_effects);
        let call = Call { timeout, files, cancel: Some(cancel), ..call };
        let call_gate = call.call_gate.clone();
        let invocation = self.runner.run_guest(call, |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            validate_result(
                sender.load(&mut *store, &instance)?.call_send(store, &outbound).await?,
                convert::convert_delivery,
            )
        });
        let reported = invocation.await;
        // A connector can merge parts, so its count of delivered parts and files can exceed the count of effects.
        let reported_count = reported.as_ref().err().map_or(0, |error| error.delivered.len());
        let result = call_gate.finish_call(reported, |delivery| delivery.message_ids).map_err(|mut error| {
            let merged_count = reported_count.saturating_sub(error.delivered.len());
            let find_rest = |count| Box::new(find_undelivered(message, self.manifest().parts, count + merged_count));
            error.undelivered = match error.outcome {
                Outcome::Refused if !error.delivered.is_empty() => Some(find_rest(error.delivered.len())),
                // The last request may have included the files, so only further text proves that something is missing.
                Outcome::Unknown => Some(find_rest(call_gate.count_possible_effects().max(1)))
                    .filter(|rest| !rest.text.trim_start().is_empty()),
                _ => None,
            };
            error
        });
        (result, call_gate.get_draft_activity())
    }

    /// Calls `update-draft` or `delete-draft`, either of which may make one `draft` request.
    async fn call_draft_export(
        &self,
        export: Export,
        draft: &Draft,
        message: &Outbound,
        parts: Vec<String>,
    ) -> (Result<(), ChannelError>, DraftActivity) {
        let program = self.program.load_for_call().await;
        let drafts = match program.and_then(|program| require_export(&program.drafts, export)) {
            Ok(drafts) => drafts,
            Err(error) => return (Err(error), DraftActivity::default()),
        };
        let outbound = self.build_outbound(message, Some(draft), parts);
        let call = Call::with_effects(&self.gate, export, build_recipient(message, Some(draft)), 1);
        let call_gate = call.call_gate.clone();
        let invocation = self.runner.run_call(call, |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            let guest = drafts.load(&mut *store, &instance)?;
            if export == Export::UpdateDraft {
                guest.call_update_draft(store, &outbound).await
            } else {
                guest.call_delete_draft(store, &outbound).await
            }
        });
        let result = invocation.await;
        (result, call_gate.get_draft_activity())
    }

    /// Builds the contract's record, without files.
    fn build_outbound(&self, message: &Outbound, draft: Option<&Draft>, parts: Vec<String>) -> wit::Outbound {
        let mut metadata = message.metadata.clone();
        if let Some(draft) = draft {
            let mut value = json!({ "number": draft.number });
            if !draft.message_id.is_empty() {
                value["message_id"] = draft.message_id.as_str().into();
            }
            metadata.insert("draft".into(), value);
        } else if self.manifest().has_drafts() {
            metadata.remove("draft");
        }
        wit::Outbound {
            destination: message.destination.clone(),
            thread_id: message.thread_id.clone(),
            reply_to: message.reply_to.clone(),
            parts,
            format: message.format.into(),
            files: Vec::new(),
            key: std::iter::repeat_with(fastrand::alphanumeric).take(IDEMPOTENCY_KEY_LENGTH).collect(),
            metadata: convert::serialize_json_object(&metadata),
        }
    }
}

fn build_recipient(message: &Outbound, draft: Option<&Draft>) -> Recipient {
    let draft_id = draft.map(|draft| draft.message_id.clone()).unwrap_or_default();
    Recipient { draft_id, ..Recipient::new(&message.destination, &message.thread_id) }
}

fn require_export<T>(interface: &Option<T>, export: Export) -> Result<&T, ChannelError> {
    interface.as_ref().ok_or_else(|| ChannelError::unsupported(&format!("`{export}`")))
}

/// Applies `validate` to a guest's successful result. A value that violates the contract becomes a trap.
fn validate_result<T, U>(
    result: Result<T, wit::Error>,
    validate: impl FnOnce(T) -> wasmtime::Result<U>,
) -> GuestResult<U> {
    result.map_or_else(|error| Ok(Err(error)), |value| validate(value).map(Ok))
}

#[async_trait]
impl Channel for SandboxedChannel {
    fn name(&self) -> &ChannelName {
        &self.context.name
    }

    fn descriptor(&self) -> Descriptor {
        let mut descriptor = self.manifest().descriptor();
        // Without a verification secret, a webhook connector can only send.
        if let Some(verification) = &self.manifest().webhook
            && self.gate.settings.get_value(verification.secret(), SecretMode::Placeholder).is_none()
        {
            descriptor.receives_webhooks = false;
            descriptor.capabilities.remove(&Capability::Receive);
        }
        // Drafts that hang must leave call slots for sends.
        descriptor.draft_limits.max_concurrent_calls = self.gate.limits.concurrent_calls.get() / 2;
        descriptor
    }

    fn secrets(&self) -> Vec<Secret> {
        self.gate.settings.secrets().cloned().collect()
    }

    fn health(&self) -> Health {
        let last_received_at =
            self.listener_gate.lock().as_ref().and_then(|call_gate| call_gate.receive_stats().last_progress);
        let usage = &self.context.usage;
        Health {
            last_progress: last_received_at
                .max(*self.context.last_progress.lock())
                .map(|instant| self.context.to_system_time(instant)),
            conditions: self.context.conditions.lock().clone(),
            fuel_used: usage.fuel.load(Relaxed),
            memory_used: usage.memory.load(Relaxed),
            memory_peak: usage.memory_peak.load(Relaxed),
        }
    }

    async fn open(&self) -> Result<String, ChannelError> {
        let Some(lifecycle) = &self.program.load_for_call().await?.lifecycle else { return Ok(String::new()) };
        let invocation = self.runner.run_call(Call::new(&self.gate, Export::Open), |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            validate_result(
                lifecycle.load(&mut *store, &instance)?.call_open(store).await?,
                convert::validate_connection,
            )
        });
        let connection = invocation.await?;
        let has_pairing_url =
            convert::parse_json_object(&connection.metadata).is_ok_and(|metadata| metadata.contains_key("pairing_url"));
        let account_id = self.context.connection.lock().insert(connection).account_id.clone();
        if has_pairing_url && self.pairing_url().is_none() {
            tracing::warn!(
                channel = %self.context.name,
                max_bytes = MAX_PAIRING_URL_BYTES,
                "`pairing_url` is ignored: it must be a printable HTTPS URL that contains `{{code}}`"
            );
        }
        Ok(account_id)
    }

    fn connector_name(&self) -> &str {
        &self.manifest().name
    }

    /// The operator's terminal shows it as a link, so anything but a short, printable HTTPS URL is ignored.
    fn pairing_url(&self) -> Option<String> {
        let metadata = convert::parse_json_object(&self.context.connection.lock().as_ref()?.metadata).ok()?;
        let url = metadata.get("pairing_url")?.as_str()?;
        let is_valid = url.len() <= MAX_PAIRING_URL_BYTES
            && url.starts_with("https://")
            && url.contains(chanbox_core::PAIRING_CODE_PLACEHOLDER)
            && url.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid.then(|| url.to_owned())
    }

    async fn listen(&self, sink: Arc<dyn Sink>, cursor: Option<String>) -> Result<(), ChannelError> {
        let listener = require_export(&self.program.load_for_call().await?.listener, Export::Listen)?;
        let tracking_sink = Arc::new(CursorTrackingSink::new(sink, cursor));
        loop {
            let call = Call { sink: Some(tracking_sink.clone()), ..Call::new(&self.gate, Export::Listen) };
            let call_gate = call.call_gate.clone();
            let cursor = tracking_sink.cursor();
            if let Some(previous_gate) = self.listener_gate.lock().replace(call_gate.clone()) {
                let mut progress = self.context.last_progress.lock();
                *progress = previous_gate.receive_stats().last_progress.max(*progress);
            }
            let invocation = self.runner.run_call(call, |mut metered| async move {
                let (store, instance) = metered.parts_mut();
                listener.load(&mut *store, &instance)?.call_listen(store, cursor.as_deref()).await
            });
            match invocation.await {
                Err(error) if should_restart(&error, call_gate.receive_stats().byte_count) => {}
                result => return result,
            }
        }
    }

    fn verify_webhook(&self, request: &WebhookRequest) -> Result<(), ChannelError> {
        signature::verify_webhook(self.get_verification()?, &self.gate.settings, request, SystemTime::now())
            .map_err(|error| ChannelError::new(ErrorKind::Unverified, format!("webhook verification failed: {error}")))
    }

    async fn webhook(&self, request: WebhookRequest) -> Result<Vec<Entry>, ChannelError> {
        self.verify_webhook(&request)?;
        self.parse_webhook(request).await
    }

    async fn parse_webhook(&self, request: WebhookRequest) -> Result<Vec<Entry>, ChannelError> {
        let verification = self.get_verification()?;
        let webhooks = require_export(&self.program.load_for_call().await?.webhooks, Export::Webhook)?;
        *self.context.last_progress.lock() = Some(Instant::now());

        let guard = &self.gate.guard;
        let hidden_headers = [verification.header_name(), "authorization", "proxy-authorization", "cookie"];
        let headers = (request.headers.into_iter())
            // A second signature, such as GitHub's SHA-1 one, would let the connector brute-force the secret offline.
            .filter(|(name, _)| !name.ends_with("signature"))
            .filter(|(name, _)| !hidden_headers.iter().any(|hidden| name.eq_ignore_ascii_case(hidden)))
            .filter(|(name, _)| !guard.contains(name.as_bytes()))
            .map(|(name, value)| wit::Header { name, value: guard.mask_str(&value).into_owned() });
        let body = guard.mask_document(&request.body).into_owned();
        let request = wit::WebhookRequest { headers: headers.collect(), body, metadata: String::new() };
        let invocation = self.runner.run_call(Call::new(&self.gate, Export::Webhook), |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            validate_result(
                webhooks.load(&mut *store, &instance)?.call_webhook(store, &request).await?,
                convert::convert_entries,
            )
        });
        invocation.await
    }

    async fn send(&self, message: &Outbound, cancel: &CancellationToken) -> Result<Delivery, ChannelError> {
        self.call_send(message, None, cancel).await.0
    }

    async fn update_draft(&self, draft: &mut Draft, message: &Outbound) -> Result<(), ChannelError> {
        self.gate.check_message(message).await?;
        let (text, is_full) = self.manifest().format_draft_text(&message.text);
        let (result, activity) = self.call_draft_export(Export::UpdateDraft, draft, message, vec![text]).await;
        draft.is_full = is_full && result.is_ok();
        match activity.begun_message_id {
            // The next update would begin a second message.
            Some(id) if id.is_empty() => {
                let error = ChannelError::failed("the response has no valid message id at the rule's `draft_id`");
                return Err(error.with_outcome(Outcome::Unknown));
            }
            Some(id) => draft.message_id = id,
            None => {}
        }
        result
    }

    async fn replace_draft(
        &self,
        draft: &mut Draft,
        message: &Outbound,
        cancel: &CancellationToken,
    ) -> Result<Delivery, ChannelError> {
        let (result, activity) = self.call_send(message, Some(draft), cancel).await;
        let message_ids = result.as_ref().map_or_else(|error| &error.delivered, |delivery| &delivery.message_ids);
        if activity.is_accepted || message_ids.contains(&draft.message_id) {
            draft.message_id.clear();
            return result;
        }
        let Err(error) = &result else { return result };
        if activity.has_other_attempts {
            return result;
        }
        // Only the edit was attempted, so the text can be posted once the draft provably does not show it.
        if error.outcome == Outcome::Unknown {
            if !activity.is_attempted {
                return result;
            }
            let deletion = self.call_draft_export(Export::DeleteDraft, draft, message, Vec::new());
            let deletion = cancel.run_until_cancelled(deletion).await;
            draft.message_id.clear();
            if !deletion.is_some_and(|(_, activity)| activity.is_accepted) {
                return result;
            }
        } else if error.retry_after.is_some() || matches!(error.kind, ErrorKind::Fatal | ErrorKind::Cancelled) {
            return result;
        }
        self.send(message, cancel).await
    }

    async fn delete_draft(&self, draft: &Draft, message: &Outbound) -> Result<(), ChannelError> {
        self.gate.check_message(message).await?;
        self.call_draft_export(Export::DeleteDraft, draft, message, Vec::new()).await.0
    }

    async fn action(
        &self,
        name: &str,
        arguments: &JsonObject,
        cancel: &CancellationToken,
    ) -> Result<JsonObject, ChannelError> {
        let unsupported_error = || ChannelError::unsupported(&format!("the action `{}`", Escaped::truncated(name, 64)));
        let action = self.manifest().actions.get(name).ok_or_else(unsupported_error)?;
        let actions = require_export(&self.program.load_until_cancelled(cancel).await?.actions, Export::Action)?;
        self.gate.check_object(arguments)?;
        let get_argument =
            |name: &Option<String>| name.as_ref().and_then(|name| scalar_to_string(arguments.get(name)?));
        let recipient = Recipient::new(
            get_argument(&action.destination).unwrap_or_default(),
            get_argument(&action.thread).unwrap_or_default(),
        );
        let call = Call::with_effects(&self.gate, Export::Action, recipient, action.effects);
        let call = Call { timeout: self.gate.limits.send_timeout, cancel: Some(cancel), ..call };
        let arguments = serde_json::to_string(arguments).expect("a JSON object is serializable");
        let invocation = self.runner.run_call(call, |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            let result = actions.load(&mut *store, &instance)?.call_action(store, name, &arguments).await?;
            validate_result(result, |json| convert::parse_json_object(&json))
        });
        invocation.await
    }

    async fn on_event(&self, event: &ExecutionEvent) -> Result<(), ChannelError> {
        let Some(notices) = &self.program.load_for_call().await?.notices else { return Ok(()) };
        self.gate.check_record(event)?;
        let call = Call::with_effects(
            &self.gate,
            Export::OnEvent,
            Recipient::new(&event.conversation_id, &event.thread_id),
            1,
        );
        let invocation = self.runner.run_call(call, |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            notices.load(&mut *store, &instance)?.call_on_event(store, &event.into()).await
        });
        invocation.await
    }

    async fn activity(&self, activity: &Activity) -> Result<(), ChannelError> {
        let Some(indicator) = &self.program.load_for_call().await?.indicator else { return Ok(()) };
        self.gate.check_record(activity)?;
        let call = Call::with_effects(
            &self.gate,
            Export::Activity,
            Recipient::new(&activity.conversation_id, &activity.thread_id),
            1,
        );
        let invocation = self.runner.run_call(call, |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            indicator.load(&mut *store, &instance)?.call_activity(store, &activity.into()).await
        });
        invocation.await
    }

    async fn fetch_attachment(&self, attachment: &Attachment, max_bytes: u64) -> Result<File, ChannelError> {
        let attachments = require_export(&self.program.load_for_call().await?.attachments, Export::FetchAttachment)?;
        let call = Call {
            files: FileTable::new(Vec::new(), max_bytes as usize),
            ..Call::new(&self.gate, Export::FetchAttachment)
        };
        let invocation = self.runner.run_call(call, |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            let guest = attachments.load(&mut *store, &instance)?;
            validate_result(guest.call_fetch_attachment(&mut *store, &attachment.into()).await?, |file| {
                let bytes = store.data().files.get(file.handle)?.bytes.clone();
                let sanitize_label = |text: &str| Escaped::truncated(text, 255).to_string();
                Ok(File {
                    filename: sanitize_label(&file.filename),
                    media_type: sanitize_label(&file.media_type),
                    bytes,
                })
            })
        });
        invocation.await
    }

    async fn close(&self) {
        let Some(lifecycle) = self.program.get().and_then(|program| program.lifecycle.as_ref()) else { return };
        let call = Call::new(&self.gate, Export::Close);
        let call = Call { timeout: call.timeout.min(MAX_CLOSE_TIMEOUT), ..call };
        let invocation = self.runner.run_call(call, |mut metered| async move {
            let (store, instance) = metered.parts_mut();
            lifecycle.load(&mut *store, &instance)?.call_close(store).await
        });
        if let Err(error) = invocation.await {
            tracing::warn!(channel = %self.context.name, %error, "connector close failed");
        }
        *self.context.connection.lock() = None;
    }
}
