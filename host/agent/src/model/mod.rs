//! The model agent and its tool loop.

mod health;
mod step;

use async_trait::async_trait;
use chanbox_core::{Agent, AgentError, AssistantTurn, ReplyMode, Run, RunEvent, Secret, Transcript};
use jiff::tz::TimeZone;

use self::{health::ServerHealth, step::StepRunner};
use crate::{
    Diagnostic, ModelConfig, SetupError,
    compaction::{Retention, compact_transcript},
    completion::{Completion, FinishReason},
    context::{ContextCache, ProviderState},
    diagnose::run_diagnostics,
    provider::Provider,
    reply::{InterimReplies, is_no_reply, send_final_text},
    tools::{MAX_IDENTICAL_SENDS, SendHistory},
};

/// Handles each input with a model that is served over the Chat Completions, Responses or Messages API.
pub struct ModelAgent {
    config: ModelConfig,
    timezone: Option<TimeZone>,
    provider: Provider,
    health: ServerHealth,
    contexts: ContextCache,
}

impl ModelAgent {
    /// Validates `config`. No connection is opened before the first run.
    pub fn new(config: ModelConfig) -> Result<Self, SetupError> {
        config.validate()?;
        let load_timezone = |name: &String| TimeZone::get(name).map_err(|_| SetupError::Timezone(name.clone()));
        Ok(Self {
            timezone: config.timezone.as_ref().map(load_timezone).transpose()?,
            provider: Provider::new(&config)?,
            config,
            health: ServerHealth::default(),
            contexts: ContextCache::default(),
        })
    }

    /// Checks the key, the model name, tool calls and the context size with small real requests.
    ///
    /// A check that depends on a failed one is omitted.
    pub async fn diagnose(&self) -> Vec<Diagnostic> {
        run_diagnostics(&self.provider, &self.config).await
    }

    /// Requests completions and runs their tool calls until one has none.
    async fn run_tool_loop(&self, run: &dyn Run, steps: &mut StepRunner<'_>) -> Result<(), AgentError> {
        let mut sends = SendHistory::default();
        let mut replies = InterimReplies::default();
        let mut is_reminded = false;
        for step_index in 0..self.config.max_steps {
            let (completion, mut warnings) = steps.request_step(step_index).await?;
            let Completion { text, mut calls, replay_data, finish_reason, .. } = completion;
            let is_truncated = finish_reason == FinishReason::Length;
            if is_truncated {
                warnings.push("the response was truncated at the model's output token limit".into());
            }
            let has_excess_send = sends.remove_excess_sends(&mut calls);
            if has_excess_send {
                tracing::warn!(limit = MAX_IDENTICAL_SENDS, "the model repeated an identical send; ending the run");
                warnings
                    .push(format!("the run was stopped: the model repeated a send over {MAX_IDENTICAL_SENDS} times"));
            }
            let has_final_text = calls.is_empty()
                && self.config.reply == ReplyMode::Text
                && run.can_reply()
                && !text.trim_start().is_empty()
                && !is_no_reply(&text);
            let sends_final_text =
                has_final_text && !has_excess_send && (!run.has_replied() || replies.is_new_answer(&text));
            if has_final_text && !sends_final_text {
                warnings.push("the text was not sent, because the model had already replied with channel_send".into());
            }
            let provider_state = Some(ProviderState::encode_replay_data(self.provider.id(), replay_data));
            run.transcript().push_turn(AssistantTurn {
                text: text.clone(),
                calls: calls.clone(),
                provider_state,
                warnings,
            });
            for call in &calls {
                let result = run.call_tool(call).await?;
                sends.record_result(call, &result);
                replies.record_call(run.message(), call, &result);
            }
            replies.record_turn(&calls);

            let needs_reply = run.expects_reply() && !run.has_replied();
            if has_excess_send && needs_reply {
                return Err(AgentError::Unanswered("the model repeated a send that did not reach this chat".into()));
            }
            if has_excess_send {
                return Ok(());
            }
            if !calls.is_empty() {
                continue;
            }
            if sends_final_text {
                return send_final_text(run, &text, is_truncated).await;
            }
            if !needs_reply || is_no_reply(&text) {
                return Ok(());
            }
            if is_reminded || step_index + 1 == self.config.max_steps {
                let reason =
                    r#"the model wrote text and did not call channel_send; set `reply = "text"` in [agent] to send it"#;
                return Err(AgentError::Unanswered(reason.into()));
            }
            // The context appends the reminder to a request that ends with a final text.
            is_reminded = true;
        }
        let max_steps = self.config.max_steps;
        Err(AgentError::Failed(format!("the model was still calling tools after {max_steps} steps (`max_steps`)")))
    }
}

#[async_trait]
impl Agent for ModelAgent {
    async fn run(&self, run: &dyn Run) -> Result<(), AgentError> {
        let transcript = run.transcript();
        let mut context = self.contexts.take_context(transcript.session_id());
        let mut steps = StepRunner::new(self, run, &mut context);
        // A failed run discards the context, so that a fallback which did not help does not apply to later runs.
        self.run_tool_loop(run, &mut steps).await?;
        let context_tokens = steps.context_tokens();
        self.contexts.insert_context(transcript.session_id(), context);
        if context_tokens >= self.config.compact_at_tokens {
            // The input has been handled, so an error here does not fail the run.
            let compaction = compact_transcript(&self.provider, transcript, Retention::RecentRuns);
            match run.cancellation().run_until_cancelled(compaction).await {
                Some(Ok(true)) => run.emit(RunEvent::Compacted),
                Some(Err(error)) => tracing::warn!(%error, "compaction failed; retrying after the next run"),
                Some(Ok(false)) | None => {}
            }
        }
        Ok(())
    }

    fn reply_mode(&self) -> ReplyMode {
        self.config.reply
    }

    fn uses_only_host_tools(&self) -> bool {
        true
    }

    fn requests_resend(&self) -> bool {
        self.config.resend
    }

    fn secrets(&self) -> Vec<Secret> {
        self.config.list_secrets().cloned().collect()
    }

    fn input_types(&self) -> Vec<String> {
        self.config.upload_types.clone()
    }

    async fn compact(&self, transcript: &dyn Transcript) -> Result<(), AgentError> {
        compact_transcript(&self.provider, transcript, Retention::Nothing).await?;
        Ok(())
    }
}
