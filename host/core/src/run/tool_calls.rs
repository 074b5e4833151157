//! Executes a run's tool calls, one at a time.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures_util::FutureExt;
use serde_json::Value;

use super::{
    approval_gate::ApprovalGate,
    attachment_tool::{ATTACHMENT_TOOL, call_attachment_tool},
    context::RunContext,
    emitter::EventEmitter,
    notices::Notifier,
    progress::ProgressBuffer,
    send_recorder::SendRecorder,
    transcript::RunTranscript,
};
use crate::{
    agent::{AgentError, RunEvent, Tool, Transcript},
    contract::{ChannelError, Outcome},
    dispatch::{ChannelOperation, Invocation},
    model::{ApprovalOutcome, CallOrigin, ToolCall, ToolOutput, ToolResult, ToolStep},
    store::StoreError,
    util::{Escaped, JsonObject},
};

pub(super) struct ToolExecutor {
    pub context: Arc<RunContext>,
    pub transcript: Arc<RunTranscript>,
    pub progress: Arc<ProgressBuffer>,
    pub recorder: Arc<SendRecorder>,
    pub notifier: Arc<Notifier>,
    pub emitter: Arc<EventEmitter>,
    pub requests_resend: bool,
    /// True once the call that completes the run has returned its result.
    pub has_final_call: AtomicBool,
    /// Held for the duration of a call.
    pub call_lock: tokio::sync::Mutex<()>,
}

impl ToolExecutor {
    pub async fn call_tool(&self, call: &ToolCall) -> Result<ToolResult, AgentError> {
        self.process_call(call, false).await
    }

    pub async fn call_final_tool(&self, call: &ToolCall) -> Result<ToolResult, AgentError> {
        self.process_call(call, true).await
    }

    async fn process_call(&self, call: &ToolCall, is_final: bool) -> Result<ToolResult, AgentError> {
        let _lock = self.call_lock.lock().await;
        self.context.check_active()?;
        let (anchor, position) = self.transcript.anchor_call(call);
        self.recorder.with_summary(|summary| summary.current_row = Some(anchor));
        self.emitter.emit(RunEvent::ToolCall(call));
        self.notifier.notify_tool(call, ToolStep::Requested).await;
        self.context.check_active()?;

        let origin = CallOrigin {
            session_id: self.context.lease.session().clone(),
            run_id: self.context.run_id.clone(),
            call_id: call.id.clone(),
            tool_name: call.name.clone(),
            anchor,
            position,
        };
        let ToolOutput { mut value, failed } = match self.resolve_call(call) {
            Ok((tool, arguments)) => self.approve_and_execute(tool, call, arguments, origin).await?,
            Err(_) if call.name == ATTACHMENT_TOOL => call_attachment_tool(&self.context, call).await,
            Err(error) => error.into(),
        };
        self.has_final_call.store(is_final, Ordering::Relaxed);
        self.context.services.dispatcher.guard().mask_json(&mut value);
        let content = if let Value::String(text) = value { text } else { value.to_string() };
        let result = ToolResult { call_id: call.id.clone(), content, failed };
        self.transcript.push_result(result.clone());
        if self.progress.has_side_effects() {
            self.save_in_background();
        }

        self.emitter.emit(RunEvent::ToolResult(&result));
        self.notifier.notify_tool(call, ToolStep::Completed { failed }).await;
        if !is_final {
            self.context.check_active()?;
        }
        Ok(result)
    }

    /// See [`Run::request_approval`](crate::Run::request_approval).
    pub async fn request_approval(&self, call: &ToolCall) -> Result<ApprovalOutcome, AgentError> {
        let _lock = self.call_lock.lock().await;
        self.context.check_active()?;
        let gate = ApprovalGate { context: &self.context, notifier: &self.notifier, operation: None };
        let outcome = gate.request_approval(call).await?;
        self.context.refresh_sender().await;
        self.context.check_active()?;
        if outcome == ApprovalOutcome::Allowed {
            let RunContext { services, lease, .. } = &*self.context;
            self.progress.save_with(|unsaved| services.store.save_progress(&lease.claimed.token, unsaved)).await?;
        }
        Ok(outcome)
    }

    /// Finds the tool, and parses its arguments. The error is for the model.
    fn resolve_call(&self, call: &ToolCall) -> Result<(Arc<dyn Tool>, JsonObject), ChannelError> {
        let services = &self.context.services;
        let Some(tool) = services.tools.find_tool(&call.name, self.context.has_operator_authority()) else {
            let name = services.sanitize_for_log(&call.name);
            return Err(ChannelError::invalid(format!("there is no tool `{}`", Escaped::truncated(&name, 64))));
        };
        // Some models write nothing for a tool that takes no arguments.
        let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        let arguments = serde_json::from_str(arguments)
            .map_err(|error| ChannelError::invalid(format!("the arguments are not a JSON object: {error}")))?;
        Ok((tool, arguments))
    }

    /// Keeps a reply in the thread of its input. Models often omit the thread, or pass an empty one.
    fn insert_default_thread(&self, arguments: &mut JsonObject) {
        let RunContext { lease, message, .. } = &*self.context;
        let get_argument = |name: &str| match arguments.get(name) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(value) => value.to_string(),
        };
        if !message.thread_id.is_empty()
            && get_argument("thread_id").is_empty()
            && get_argument("channel") == lease.channel.name.as_str()
            && get_argument("destination") == message.conversation_id
        {
            arguments.insert("thread_id".into(), message.thread_id.clone().into());
        }
    }

    async fn approve_and_execute(
        &self,
        tool: Arc<dyn Tool>,
        call: &ToolCall,
        mut arguments: JsonObject,
        origin: CallOrigin,
    ) -> Result<ToolOutput, AgentError> {
        let operation = self.context.services.tools.get_channel_operation(&tool);
        if operation == Some(ChannelOperation::Send) {
            self.insert_default_thread(&mut arguments);
        }
        let gate = ApprovalGate { context: &self.context, notifier: &self.notifier, operation };
        let outcome = if tool.requires_approval() {
            gate.require_approval(call, &arguments).await?
        } else {
            ApprovalOutcome::Allowed
        };
        if outcome == ApprovalOutcome::Withdrawn
            && self.context.lease.channel.stop.is_cancelled()
            && !self.progress.has_side_effects()
        {
            // Nothing has happened yet, so the input is requeued, and requests approval again later.
            self.context.cancel.cancel();
        }
        self.context.refresh_sender().await;
        let reason = match outcome {
            ApprovalOutcome::Allowed if self.context.check_active().is_ok() => {
                return Ok(self.execute_tool(tool, operation, arguments, origin).await?);
            }
            ApprovalOutcome::Denied => "it was denied; do not try it again unless you are asked to",
            ApprovalOutcome::Expired => "its approval timed out",
            ApprovalOutcome::Allowed | ApprovalOutcome::Withdrawn => {
                "the run or its channel was stopped while it waited for approval"
            }
        };
        // Approval is required only where a chat's run can send to no other chat.
        if operation == Some(ChannelOperation::Send)
            && !self.context.is_operator_input()
            && self.context.check_active().is_ok()
        {
            self.recorder.with_summary(|summary| summary.record_unapproved_reply(outcome));
        }
        Ok(ChannelError::invalid(format!("the call was not made: {reason}")).into())
    }

    /// No tool has an effect before the transcript that requests it is stored.
    async fn execute_tool(
        &self,
        tool: Arc<dyn Tool>,
        operation: Option<ChannelOperation>,
        arguments: JsonObject,
        origin: CallOrigin,
    ) -> Result<ToolOutput, StoreError> {
        let RunContext { services, lease, .. } = &*self.context;
        // A channel tool has an effect only after its attempt is recorded, and that write includes the transcript.
        if operation.is_none() {
            self.progress.save_with(|unsaved| services.store.save_progress(&lease.claimed.token, unsaved)).await?;
        }
        let attempt_count = self.recorder.count_attempts();
        let origin = Arc::new(origin);
        let mut call_context = self.context.create_call_context(&self.recorder, Invocation::new(&origin));
        if operation == Some(ChannelOperation::Send) {
            call_context.draft = self.emitter.drafts.prepare_send(&arguments).await;
        }
        let output = AssertUnwindSafe(tool.call(arguments, &call_context)).catch_unwind().await;
        if let (Some(error), Some(_)) = (self.recorder.take_store_error(), operation) {
            return Err(error);
        }
        let mut output =
            output.unwrap_or_else(|_| ChannelError::failed("the tool panicked").with_outcome(Outcome::Unknown).into());
        let is_failed_send = output.failed
            && operation == Some(ChannelOperation::Send)
            && self.recorder.count_attempts() > attempt_count;
        let is_resendable = output.value["outcome_unknown"] == false
            && self.recorder.with_summary(|summary| summary.has_transient_failure());
        if is_failed_send && is_resendable && self.requests_resend {
            output.value["will_resend"] = true.into();
        }
        Ok(output)
    }

    /// Stores a tool's result while the model continues. After a failure, the next write includes it.
    fn save_in_background(&self) {
        let store = self.context.services.store.clone();
        let token = self.context.lease.claimed.token.clone();
        let progress = self.progress.clone();
        self.context
            .services
            .shutdown
            .spawn(async move { progress.save_with(|unsaved| store.save_progress(&token, unsaved)).await });
    }
}
