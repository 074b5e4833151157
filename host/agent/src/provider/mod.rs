//! One streamed model request, with retries and fault isolation.

mod error;
mod limiter;
mod reasoning_filter;
mod request;
mod transport;

use std::{sync::atomic::AtomicBool, time::Duration};

use chanbox_core::{BackoffConfig, CredentialGuard, TokenUsage, ToolCall, Transcript};
use tokio::time::sleep;

pub(crate) use self::{
    error::{ErrorKind, ProviderError, Setting},
    request::Prompt,
    transport::build_client,
};
use self::{
    limiter::ConcurrencyLimiter, reasoning_filter::ReasoningFilter, request::RequestEncoder, transport::Transport,
};
use crate::{
    Api, ModelConfig, SetupError,
    completion::{Completion, Emit, FinishReason},
    wire::{WireFormat, encode_user_text, get_format, is_json_object, serialize_json},
};

/// A longer delay is left to the host, which keeps the input queued meanwhile if no tool has run.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// The number of consecutive times that a probe must succeed and the real request fail, before the request counts as rejected.
const PROBE_COUNT: u32 = 3;
const PROBE_TEXT: &str = "This is a connection test. Reply with one word.";
const PROBE_MAX_TOKENS: u32 = 256;
const MAX_CALL_COUNT: usize = 64;
const MAX_CALL_ID_BYTES: usize = 64;

pub(crate) struct Provider {
    api: Api,
    id: String,
    encoder: RequestEncoder,
    transport: Transport,
    limiter: ConcurrencyLimiter,
    retries: u32,
    guard: CredentialGuard,
    /// See [`ReasoningFilter`].
    has_implicit_tag: AtomicBool,
}

/// The recipients of a request's deltas and token usage.
#[derive(Clone, Copy)]
pub(crate) struct RequestObserver<'a> {
    pub emit: Emit<'a>,
    pub transcript: Option<&'a dyn Transcript>,
}

impl<'a> RequestObserver<'a> {
    /// Creates an observer that discards deltas.
    pub fn for_usage(transcript: Option<&'a dyn Transcript>) -> Self {
        Self { emit: &|_| {}, transcript }
    }

    fn record_usage(&self, usage: Option<TokenUsage>) {
        if let Some((transcript, usage)) = self.transcript.zip(usage) {
            transcript.record_usage(usage);
        }
    }
}

impl Provider {
    pub fn new(config: &ModelConfig) -> Result<Self, SetupError> {
        let api = config.resolve_api();
        let transport = Transport::new(config)?;
        Ok(Self {
            api,
            id: format!("{api} {} {}", transport.host(), config.model),
            encoder: RequestEncoder::new(config),
            transport,
            limiter: ConcurrencyLimiter::new(config.timeout),
            retries: config.retries,
            guard: CredentialGuard::new(config.list_secrets()),
            has_implicit_tag: AtomicBool::new(false),
        })
    }

    /// Identifies the API, host and model. Replay data is valid only for the id that produced it.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn api(&self) -> Api {
        self.api
    }

    pub fn format(&self) -> &'static dyn WireFormat {
        get_format(self.api)
    }

    /// Requests one completion. Deltas are emitted as they arrive, and are discarded if their request fails.
    ///
    /// A request that always crashes a working server counts as rejected, or it would block its session indefinitely.
    pub async fn request_completion(
        &self,
        prompt: &Prompt<'_>,
        observer: RequestObserver<'_>,
    ) -> Result<Completion, ProviderError> {
        let mut retries = self.retries;
        let mut probe_count = 0;
        loop {
            let error = match self.send_with_retries(prompt, observer, retries).await {
                Err(error) if error.kind == ErrorKind::Server => error,
                result => return result,
            };
            if probe_count == PROBE_COUNT {
                let reason = format!("{}; the server answers other requests", error.reason);
                return Err(ProviderError::new(ErrorKind::Rejected, reason));
            }
            if self.send_probe(prompt, observer.transcript).await.is_err() {
                return Err(error);
            }
            probe_count += 1;
            retries = 0;
        }
    }

    /// Determines whether the rejection of `prompt` is independent of its messages, and so caused by a setting.
    pub async fn check_settings(
        &self,
        prompt: &Prompt<'_>,
        transcript: Option<&dyn Transcript>,
    ) -> Result<(), ProviderError> {
        let error = match self.send_probe(prompt, transcript).await {
            Ok(()) => return Ok(()),
            Err(error) if error.is_rejection() => error,
            Err(error) => return Err(error),
        };
        let setting = if error.kind == ErrorKind::TooLong {
            Setting::ContextSize
        } else if !prompt.tools.is_empty()
            && self.send_probe(&Prompt { tools: &[], ..*prompt }, transcript).await.is_ok()
        {
            Setting::Tools
        } else {
            Setting::Request
        };
        Err(ProviderError::new(ErrorKind::Misconfigured(setting), error.reason))
    }

    /// Sends a trivial message with the system prompt and tools of `prompt`, since those would fail for any input.
    pub async fn send_probe(
        &self,
        prompt: &Prompt<'_>,
        transcript: Option<&dyn Transcript>,
    ) -> Result<(), ProviderError> {
        let message = serialize_json(&encode_user_text(PROBE_TEXT));
        let probe = Prompt { messages: &[&message], cache_key: None, max_tokens: Some(PROBE_MAX_TOKENS), ..*prompt };
        self.send_with_retries(&probe, RequestObserver::for_usage(transcript), 0).await?;
        Ok(())
    }

    async fn send_with_retries(
        &self,
        prompt: &Prompt<'_>,
        observer: RequestObserver<'_>,
        max_retries: u32,
    ) -> Result<Completion, ProviderError> {
        let backoff = BackoffConfig { max_delay: MAX_RETRY_DELAY, ..BackoffConfig::default() };
        let mut retry_count = 0;
        loop {
            // The permit is held during the retry delay, so that other requests do not acquire it.
            let permit = self.limiter.acquire_permit().await;
            let (body, optional_fields) = self.encoder.encode_request(prompt);
            let filter = ReasoningFilter::new(observer.emit, &self.has_implicit_tag);
            let decoder = self.format().create_decoder();
            let result = self.transport.send_request(body, decoder, &|event| filter.push_event(event), &permit).await;
            let error = match result {
                Ok(mut completion) => {
                    permit.record_success();
                    observer.record_usage(completion.usage);
                    filter.finish(&mut completion);
                    return Ok(normalize_calls(completion));
                }
                Err(error) => error.sanitize_reason(&self.guard),
            };
            filter.abort();
            let retry_after = match error.kind {
                ErrorKind::Transient { retry_after } => {
                    permit.record_overload();
                    retry_after
                }
                ErrorKind::Server => None,
                _ if error.is_rejection() && self.encoder.disable_field(&optional_fields, &error.reason) => continue,
                _ => return Err(error),
            };
            if retry_count == max_retries || retry_after > Some(MAX_RETRY_DELAY) {
                return Err(error);
            }
            let delay = retry_after.unwrap_or_else(|| backoff.compute_delay(retry_count, None));
            tracing::warn!(?delay, %error, "model request failed; retrying");
            sleep(delay).await;
            retry_count += 1;
        }
    }
}

/// Gives every call a unique id and arguments, and invalidates a completion whose calls must not run.
fn normalize_calls(mut completion: Completion) -> Completion {
    let calls = &mut completion.calls;
    if calls.len() > MAX_CALL_COUNT {
        completion.finish_reason = FinishReason::Invalid(format!("over {MAX_CALL_COUNT} tool calls"));
    }
    if completion.finish_reason == FinishReason::Length && !calls.iter().all(|call| is_json_object(&call.arguments)) {
        let reason = "the output token limit truncated a tool call; increase `request.max_tokens`";
        completion.finish_reason = FinishReason::Invalid(reason.into());
    }
    for index in 0..calls.len() {
        let id = &calls[index].id;
        if !(1..=MAX_CALL_ID_BYTES).contains(&id.len()) || calls[..index].iter().any(|other| other.id == *id) {
            calls[index].id = ToolCall::new_id();
        }
        if calls[index].arguments.trim_start().is_empty() {
            calls[index].arguments = "{}".into();
        }
    }
    completion
}
