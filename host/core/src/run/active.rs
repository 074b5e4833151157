//! A run that has started.

use std::{
    io,
    panic::AssertUnwindSafe,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{
    attachment_tool::build_attachment_spec,
    attachments::{build_input, estimate_file_bytes, fetch_attachment},
    context::RunContext,
    emitter::EventEmitter,
    ending::{RunExit, end_run},
    file_budget::FileReservation,
    instructions::build_instructions,
    notices::Notifier,
    progress::ProgressBuffer,
    tool_calls::ToolExecutor,
    transcript::RunTranscript,
};
use crate::{
    agent::{Agent, AgentError, ReplyMode, Run, RunEvent, Transcript},
    contract::{Capability, ChannelError, ChannelName, File, Message, Phase},
    model::{ApprovalOutcome, Chat, CurrentRun, ItemId, ItemState, Part, ToolCall, ToolResult, ToolSpec, ToolStep},
};

/// The time for which a cancelled run's tool call, with its two notices, is awaited.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(6);

/// An input that is being handled. Use it as a [`Run`], then [`finish`](Self::finish) it.
///
/// Dropping it marks the input as interrupted. The listener then sends the `cancelled` notice and stops typing.
#[must_use = "dropping a run marks its input as interrupted"]
pub struct ActiveRun {
    executor: Arc<ToolExecutor>,
    input: Vec<Part>,
    instructions: String,
    tools: Vec<ToolSpec>,
    file_reservation: Option<FileReservation>,
    /// The exit to report if the run is dropped now. `None` once it has ended.
    exit_on_drop: Option<RunExit>,
}

impl ActiveRun {
    pub(super) async fn start(context: RunContext, reply_mode: ReplyMode, requests_resend: bool) -> Self {
        context.lease.begin_work().await;
        let mut run = Self::new(Arc::new(context), reply_mode, requests_resend);
        let executor = run.executor.clone();
        let ToolExecutor { context, transcript, notifier, emitter, .. } = &*executor;
        let RunContext { services, lease, run_id, cancel, .. } = &**context;

        let current_run = CurrentRun { run_id: run_id.clone(), item: context.item_id(), draft: None };
        services.events.begin_run(lease.session(), current_run, lease.claimed.session.context_rows.end, cancel.clone());
        // To the chat, the attempts during an outage are one run.
        if lease.claimed.retry.failure_count == 0 {
            notifier.notify_phase(Phase::RunStarted).await;
        }
        notifier.start_typing();
        let loading = async {
            run.file_reservation =
                services.file_budget.reserve(&lease.channel.name, estimate_file_bytes(context)).await;
            build_input(context).await
        };
        if let Some(input) = cancel.run_until_cancelled(loading).await {
            transcript.push_input(input.clone());
            emitter.emit(RunEvent::Started(&input));
            if let Some(spec) = build_attachment_spec(context, input.len() - 1) {
                run.tools.push(spec);
            }
            run.input = input;
            run.exit_on_drop = Some(RunExit::Abandoned);
        }
        run
    }

    fn new(context: Arc<RunContext>, reply_mode: ReplyMode, requests_resend: bool) -> Self {
        let RunContext { services, lease, run_id, .. } = &*context;
        let progress = Arc::new(ProgressBuffer::default());
        let emitter = Arc::new(EventEmitter::new(context.clone(), reply_mode));
        let transcript = RunTranscript::new(
            services,
            lease.session(),
            &lease.claimed.session,
            Some(emitter.clone()),
            progress.clone(),
        );
        Self {
            input: Vec::new(),
            instructions: build_instructions(&context, reply_mode),
            tools: services.tools.list_specs(context.has_operator_authority()),
            file_reservation: None,
            exit_on_drop: Some(RunExit::Unstarted),
            executor: Arc::new(ToolExecutor {
                transcript: Arc::new(transcript),
                recorder: context.create_recorder(progress.clone(), run_id.clone()),
                notifier: Arc::new(Notifier::new(context.clone())),
                call_lock: tokio::sync::Mutex::default(),
                context: context.clone(),
                progress,
                emitter,
                requests_resend,
                has_final_call: AtomicBool::new(false),
            }),
        }
    }

    /// The inbox item's id.
    pub fn item(&self) -> ItemId {
        self.context().item_id()
    }

    /// The run's id.
    pub fn run_id(&self) -> &str {
        &self.context().run_id
    }

    /// Stores the item's final state, sends the last notice and stops typing. That completes even if the future is dropped.
    ///
    /// Returns the item's new state, which is still `Running` if the store failed until the listener was cancelled.
    pub fn finish(mut self, result: Result<(), AgentError>) -> impl Future<Output = ItemState> + Send + use<> {
        let exit = match self.exit_on_drop.take() {
            Some(RunExit::Unstarted) => RunExit::Unstarted,
            _ => RunExit::Finished(result),
        };
        let ending = self.spawn_ending(exit);
        async { ending.await.unwrap_or(ItemState::Running) }
    }

    /// Ends a run whose input no agent has received, and requeues that input.
    pub fn requeue(mut self) {
        self.exit_on_drop = Some(RunExit::Unstarted);
    }

    pub(super) async fn drive_agent(&self, agent: &dyn Agent) -> Result<(), AgentError> {
        let context = self.context();
        context.refresh_sender().await;
        context.check_active()?;
        // A chat's message continues with a note instead of a file. The operator's runs whole or not at all.
        if context.is_operator_input() && self.input.len() <= context.message.attachments.len() {
            let reason = "an attachment cannot be read, or is of a type that the agent no longer takes";
            return Err(AgentError::Failed(reason.into()));
        }
        let cancelled = async {
            context.cancel.cancelled().await;
            let _ = tokio::time::timeout(CANCEL_TIMEOUT, self.executor.call_lock.lock()).await;
        };
        tokio::select! {
            biased;
            result = AssertUnwindSafe(agent.run(self)).catch_unwind() => match result {
                // After a cancellation, any error is its consequence.
                Ok(Err(_)) if context.cancel.is_cancelled() => Err(AgentError::Cancelled),
                Ok(result) => result,
                Err(_) => Err(AgentError::Failed("the agent panicked".into())),
            },
            () = cancelled => Err(AgentError::Cancelled),
        }
    }

    fn context(&self) -> &RunContext {
        &self.executor.context
    }

    fn spawn_ending(&mut self, exit: RunExit) -> JoinHandle<ItemState> {
        let executor = self.executor.clone();
        let file_reservation = self.file_reservation.take();
        self.context().services.shutdown.spawn(async move {
            let _file_reservation = file_reservation;
            end_run(&executor, exit).await
        })
    }
}

impl Drop for ActiveRun {
    fn drop(&mut self) {
        if let Some(exit) = self.exit_on_drop.take() {
            self.spawn_ending(exit);
        }
    }
}

#[async_trait]
impl Run for ActiveRun {
    fn input(&self) -> &[Part] {
        &self.input
    }

    fn message(&self) -> (&ChannelName, &Message) {
        (&self.context().lease.channel.name, &self.context().message)
    }

    fn owner(&self) -> Option<&Chat> {
        self.context().owner.as_ref()
    }

    fn can_reply(&self) -> bool {
        !self.context().is_operator_input() && self.context().lease.channel.supports(Capability::SendText)
    }

    fn has_replied(&self) -> bool {
        self.executor.recorder.with_summary(|summary| summary.has_replied())
    }

    fn set_condition(&self, key: &str, message: Option<&str>) {
        let services = &self.context().services;
        let key = services.sanitize_for_log(key);
        match message {
            Some(message) => services.agent_conditions.set(&key, services.sanitize_for_log(message)),
            None => services.agent_conditions.clear(&key),
        }
    }

    fn instructions(&self) -> &str {
        &self.instructions
    }

    fn tools(&self) -> &[ToolSpec] {
        &self.tools
    }

    fn transcript(&self) -> &dyn Transcript {
        &*self.executor.transcript
    }

    async fn call_tool(&self, call: &ToolCall) -> Result<ToolResult, AgentError> {
        self.executor.call_tool(call).await
    }

    async fn call_final_tool(&self, call: &ToolCall) -> Result<ToolResult, AgentError> {
        self.executor.call_final_tool(call).await
    }

    async fn fetch_attachment(&self, index: usize, max_bytes: u64) -> Result<File, ChannelError> {
        fetch_attachment(self.context(), index, max_bytes).await
    }

    fn create_workspace_directory(&self) -> io::Result<Option<PathBuf>> {
        let RunContext { services, lease, .. } = self.context();
        services.dispatcher.workspace().map(|workspace| workspace.create_session_directory(lease.session())).transpose()
    }

    async fn notify(&self, call: &ToolCall, step: ToolStep) {
        self.mark_side_effects();
        self.executor.emitter.drafts.discard_text();
        self.executor.notifier.notify_tool(call, step).await;
    }

    async fn request_approval(&self, call: &ToolCall) -> Result<ApprovalOutcome, AgentError> {
        self.executor.request_approval(call).await
    }

    fn mark_side_effects(&self) {
        self.executor.progress.mark_side_effects();
    }

    fn emit(&self, event: RunEvent<'_>) {
        self.executor.emitter.emit(event);
    }

    fn cancellation(&self) -> &CancellationToken {
        &self.context().cancel
    }
}
