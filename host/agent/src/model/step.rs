//! Obtains one usable completion, adapting the request to each rejection.

use std::hash::{DefaultHasher, Hash, Hasher};

use chanbox_core::{AgentError, Escaped, History, ReplyMode, RowId, Run, RunEvent};
use serde_json::value::RawValue;

use super::ModelAgent;
use crate::{
    Api,
    compaction::{Retention, compact_transcript},
    completion::Completion,
    context::{Context, ProviderState, estimate_min_tokens, find_latest_input},
    provider::{ErrorKind, Prompt, ProviderError, RequestObserver, Setting},
    reply::find_defect,
    tools::encode_tools,
};

/// Above this total, only the latest input's files are sent. It is 16 MiB in base64.
const MAX_FILE_BYTES: usize = 12 << 20;
const MAX_DEFECT_CHARS: usize = 400;
const NO_TOOLS_INSTRUCTION: &str = "No tools are available in this session. Answer with text.";

/// The request state of one run.
pub(super) struct StepRunner<'a> {
    agent: &'a ModelAgent,
    run: &'a dyn Run,
    context: &'a mut Context,
    system: String,
    tools: Vec<Box<RawValue>>,
    cache_key: String,
    context_tokens: u64,
}

impl<'a> StepRunner<'a> {
    pub fn new(agent: &'a ModelAgent, run: &'a dyn Run, context: &'a mut Context) -> Self {
        let timezone_note = agent.config.timezone.as_ref().map(|name| {
            format!("Header times are local times in {name}. Use the latest header's time as the current time.")
        });
        let sections = [agent.config.system_prompt.as_deref(), Some(run.instructions()), timezone_note.as_deref()];
        let system = sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
        // The provider needs no more than a stable key, so the session id is not disclosed.
        let mut hasher = DefaultHasher::new();
        run.transcript().session_id().hash(&mut hasher);
        let cache_key = format!("chanbox-{:016x}", hasher.finish());
        let tools = encode_tools(run.tools(), agent.provider.format());
        let mut runner = Self { agent, run, context, system, tools, cache_key, context_tokens: 0 };
        if agent.health.rejects_tools() {
            runner.disable_tools();
        }
        runner
    }

    /// Returns the size of the context after the latest step.
    pub fn context_tokens(&self) -> u64 {
        self.context_tokens
    }

    /// Returns the next completion, and the warnings for its row.
    pub async fn request_step(&mut self, step_index: u32) -> Result<(Completion, Vec<String>), AgentError> {
        let run = self.run;
        let mut warnings = Vec::new();
        if step_index == 0 {
            let history = run.transcript().history().await?;
            self.context.reset_stale_options(find_latest_input(&history));
            warnings.extend(self.limit_file_bytes(&history));
        }
        let requires_output = !run.has_replied() && (run.expects_reply() || (!run.can_reply() && step_index == 0));
        let mut retries = self.agent.config.retries;
        loop {
            let completion = self.request_with_fallbacks(&mut warnings).await?;
            let Some(defect) = find_defect(&completion, requires_output) else { return Ok((completion, warnings)) };
            run.emit(RunEvent::TextDiscarded);
            let reason = Escaped::truncated(&defect.reason, MAX_DEFECT_CHARS).to_string();
            if defect.is_retryable && retries > 0 {
                tracing::warn!(reason, "model response is unusable; retrying");
                retries -= 1;
            } else {
                return Err(AgentError::Failed(reason));
            }
        }
    }

    /// Repeats the request for as long as the provider rejects it and a fallback remains.
    async fn request_with_fallbacks(&mut self, warnings: &mut Vec<String>) -> Result<Completion, AgentError> {
        let Self { agent, run, .. } = *self;
        let initial_files = self.context.options.files;
        let mut file_fallbacks = None;
        let mut file_warning = None;
        loop {
            let history = run.transcript().history().await?;
            self.context.sync_with_history(&history, &agent.provider, agent.timezone.as_ref());
            let mut error = match self.send_request().await {
                Ok(completion) => {
                    warnings.extend(file_warning);
                    return Ok(completion);
                }
                Err(error) => error,
            };
            if matches!(error.kind, ErrorKind::Reasoning { .. }) && self.adapt_reasoning(&error, &history) {
                continue;
            }
            if error.kind == ErrorKind::TooLong
                && compact_transcript(&agent.provider, run.transcript(), Retention::CurrentRun).await?
            {
                run.emit(RunEvent::Compacted);
                continue;
            }
            if error.is_rejection() && file_fallbacks.is_none() {
                match agent.provider.check_settings(&self.build_prompt(&[]), Some(run.transcript())).await {
                    Ok(()) => file_fallbacks = Some(initial_files.list_fallbacks(&history).into_iter()),
                    Err(settings_error) => error = settings_error,
                }
            }
            if error.kind == ErrorKind::Misconfigured(Setting::Tools)
                && agent.config.reply == ReplyMode::Text
                && !self.tools.is_empty()
            {
                agent.health.record_tool_rejection(run, &error.reason);
                self.disable_tools();
                continue;
            }
            if !error.is_rejection() {
                return Err(error.into());
            }
            if let Some(files) = file_fallbacks.as_mut().and_then(Iterator::next) {
                tracing::warn!(%error, "model request rejected; retrying with attachments omitted");
                file_warning = files.describe_change(initial_files, &history, &error.reason);
                self.context.options.files = files;
                continue;
            }
            // An unrecognized error may also be about replay data, which would otherwise fail every later run.
            if error.kind != ErrorKind::Rejected || !self.discard_replay_data(&history) {
                return Err(error.into());
            }
        }
    }

    async fn send_request(&mut self) -> Result<Completion, ProviderError> {
        let Self { agent, run, .. } = *self;
        let messages = self.context.list_messages();
        let observer = RequestObserver { emit: &|event| run.emit(event), transcript: Some(run.transcript()) };
        let completion = agent.provider.request_completion(&self.build_prompt(&messages), observer).await?;
        // The estimate covers servers that report no usage, or that truncate the context.
        let min_tokens = estimate_min_tokens(&self.system) + self.context.estimate_min_tokens();
        let usage = completion.usage.unwrap_or_default();
        self.context_tokens = usage.input_tokens.saturating_add(usage.output_tokens).max(min_tokens);
        agent.health.record_usage(run, completion.usage, min_tokens);
        Ok(completion)
    }

    fn build_prompt<'p>(&'p self, messages: &'p [&'p RawValue]) -> Prompt<'p> {
        Prompt {
            system: &self.system,
            messages,
            tools: &self.tools,
            cache_key: Some(&self.cache_key),
            max_tokens: None,
        }
    }

    fn disable_tools(&mut self) {
        self.tools.clear();
        self.system = format!("{}\n\n{NO_TOOLS_INSTRUCTION}", self.system);
        self.context.options.flattens_calls = true;
    }

    /// Omits the files of earlier inputs if the total exceeds [`MAX_FILE_BYTES`], and returns the warning about that.
    fn limit_file_bytes(&mut self, history: &History) -> Option<String> {
        let previous = self.context.options.files;
        if previous.count_included_bytes(history) <= MAX_FILE_BYTES {
            return None;
        }
        let earlier_row = find_latest_input(history).map(|input| RowId(input.0 - 1));
        self.context.options.files = previous.extend_to(earlier_row, earlier_row);
        let reason = format!("the conversation's files exceed {} MiB", MAX_FILE_BYTES >> 20);
        self.context.options.files.describe_change(previous, history, &reason)
    }

    /// Applies the next fallback for an error about replayed reasoning. Returns false if none remains.
    fn adapt_reasoning(&mut self, error: &ProviderError, history: &History) -> bool {
        let options = &mut self.context.options;
        if options.omits_reasoning {
            return false;
        }
        if error.kind == (ErrorKind::Reasoning { is_unknown_field: true }) {
            options.omits_reasoning = true;
            options.pads_reasoning = false;
            return true;
        }
        // Rows from another provider, or from before provider state was stored, have no reasoning to replay.
        if self.agent.provider.api() == Api::Chat && !options.pads_reasoning && error.reason.contains("reasoning") {
            options.pads_reasoning = true;
            return true;
        }
        self.discard_replay_data(history)
    }

    /// Omits the replay data of earlier runs or, if they have none, of this run. Returns false if none remains.
    ///
    /// A signature can cover the preceding messages, the system prompt and the account, so a compaction, a changed
    /// setting or a new key invalidates it.
    fn discard_replay_data(&mut self, history: &History) -> bool {
        let input = find_latest_input(history);
        let options = &mut self.context.options;
        let rows = history.rows.iter().filter(|row| Some(row.id) > options.last_unreplayed_row);
        let replayed_rows: Vec<RowId> = rows
            .filter(|row| {
                matches!(ProviderState::decode_row(row, self.agent.provider.id()), ProviderState::Current(data) if !data.is_null())
            })
            .map(|row| row.id)
            .collect();
        let last_row = replayed_rows.iter().rfind(|row| Some(**row) < input).or(replayed_rows.last());
        options.last_unreplayed_row = options.last_unreplayed_row.max(last_row.copied());
        last_row.is_some()
    }
}
