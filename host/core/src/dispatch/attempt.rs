//! The single attempt: record, call, mask, settle.

use std::{panic::AssertUnwindSafe, pin::pin, time::Instant};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::{
    binding::Binding,
    context::{Attempt, CallContext},
};
use crate::{
    contract::{ChannelError, Delivery, ErrorKind, Outcome},
    redact::CredentialGuard,
    util::JsonObject,
};

/// The value that a channel returns for a successful attempt.
pub(super) trait Confirmation {
    fn mask_secrets(&mut self, guard: &CredentialGuard);
    fn message_ids(&self) -> &[String];
}

impl Confirmation for Delivery {
    fn mask_secrets(&mut self, guard: &CredentialGuard) {
        self.message_ids.iter_mut().for_each(|id| guard.mask_string(id));
        guard.mask_object(&mut self.metadata);
    }

    fn message_ids(&self) -> &[String] {
        &self.message_ids
    }
}

impl Confirmation for JsonObject {
    fn mask_secrets(&mut self, guard: &CredentialGuard) {
        guard.mask_object(self);
    }

    fn message_ids(&self) -> &[String] {
        &[]
    }
}

/// Polls `call` only once the attempt is recorded. If `pacing` is an error, it settles with that instead.
#[tracing::instrument(name = "attempt", level = "debug", skip_all, fields(channel = %attempt.channel))]
pub(super) async fn make_attempt<T: Confirmation>(
    attempt: Attempt<'_>,
    binding: &Binding,
    context: &CallContext,
    guard: &CredentialGuard,
    pacing: Result<(), ChannelError>,
    call: impl Future<Output = Result<T, ChannelError>>,
) -> Result<T, ChannelError> {
    let record = match &context.recorder {
        Some(recorder) => {
            let id = recorder.record(attempt).await.map_err(|error| error.with_outcome(Outcome::NotSent))?;
            Some((recorder, id))
        }
        None => None,
    };
    let start_time = Instant::now();
    let mut result = match pacing {
        _ if context.cancel.is_cancelled() => {
            Err(ChannelError::new(ErrorKind::Cancelled, "cancelled before anything was sent"))
        }
        Err(error) => Err(error),
        Ok(()) => call_channel(call, binding, attempt.destination).await,
    };
    let outcome = result.as_ref().map_or_else(|error| error.outcome, |_| Outcome::Sent);
    let duration = start_time.elapsed();
    binding.metrics.record_attempt(outcome, duration);
    tracing::debug!(?outcome, ?duration, "settled");
    match &mut result {
        Ok(confirmation) => confirmation.mask_secrets(guard),
        Err(error) => error.delivered.iter_mut().chain([&mut error.message]).for_each(|text| guard.mask_string(text)),
    }
    if let Some((recorder, id)) = record {
        recorder.settle(id, attempt, result.as_ref().map(T::message_ids)).await;
    }
    result
}

async fn call_channel<T>(
    call: impl Future<Output = Result<T, ChannelError>>,
    binding: &Binding,
    destination: &str,
) -> Result<T, ChannelError> {
    let result = AssertUnwindSafe(call).catch_unwind().await;
    let result =
        result.unwrap_or_else(|_| Err(build_unknown_outcome_error(ErrorKind::Trapped, "the channel panicked")));
    if let Err(ChannelError { retry_after: Some(delay), .. }) = result {
        binding.rate_limiter.record_retry_after(destination, delay, Instant::now());
    }
    result
}

/// When `cancel` fires, polls `call` once more, so that it can report the true outcome.
pub(super) async fn run_until_cancelled<T>(
    call: impl Future<Output = Result<T, ChannelError>>,
    cancel: &CancellationToken,
) -> Result<T, ChannelError> {
    let mut call = pin!(call);
    let result = tokio::select! {
        biased;
        result = &mut call => Some(result),
        () = cancel.cancelled() => call.now_or_never(),
    };
    result.unwrap_or_else(|| {
        Err(build_unknown_outcome_error(ErrorKind::Cancelled, "cancelled before the channel answered"))
    })
}

fn build_unknown_outcome_error(kind: ErrorKind, message: &str) -> ChannelError {
    ChannelError::new(kind, message).with_outcome(Outcome::Unknown)
}
