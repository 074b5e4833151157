//! The server's limitations that requests have revealed, reported as conditions in `chanbox status`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use chanbox_core::{Run, TokenUsage};

use crate::context::detect_truncation;

const TOOLS_CONDITION: &str = "tools_rejected";
const TRUNCATION_CONDITION: &str = "context_truncated";

#[derive(Default)]
pub(super) struct ServerHealth {
    rejects_tools: AtomicBool,
    /// The largest input size that the server reported for a truncated prompt, or 0.
    truncated_tokens: AtomicU64,
}

impl ServerHealth {
    pub fn rejects_tools(&self) -> bool {
        self.rejects_tools.load(Relaxed)
    }

    /// Disables tools until the host restarts.
    pub fn record_tool_rejection(&self, run: &dyn Run, reason: &str) {
        if !self.rejects_tools.swap(true, Relaxed) {
            tracing::warn!(reason, "the server rejects the tool list; continuing without tools");
        }
        let message = format!("the model runs without tools, because the server rejects the tool list: {reason}");
        run.set_condition(TOOLS_CONDITION, Some(&message));
    }

    /// Sets the truncation condition if `usage` is too low for a prompt of `min_tokens`.
    ///
    /// Only a request larger than the truncated one clears it, since a short session shows nothing about the limit.
    pub fn record_usage(&self, run: &dyn Run, usage: Option<TokenUsage>, min_tokens: u64) {
        if let Some(input_tokens) = detect_truncation(usage, min_tokens) {
            if self.truncated_tokens.fetch_max(input_tokens, Relaxed) == 0 {
                tracing::warn!(input_tokens, min_tokens, "the server truncates the model's context");
            }
            let message = format!(
                "the server truncates the model's context: it read {input_tokens} of at least {min_tokens} tokens; \
                 increase its context size (OLLAMA_CONTEXT_LENGTH for Ollama), or lower `compact_at_tokens` in [agent]"
            );
            run.set_condition(TRUNCATION_CONDITION, Some(&message));
            return;
        }
        // The size of a truncated prompt varies with the messages that the server drops.
        let truncated_tokens = self.truncated_tokens.load(Relaxed);
        if truncated_tokens > 0 && usage.is_some_and(|usage| usage.input_tokens / 2 > truncated_tokens) {
            self.truncated_tokens.store(0, Relaxed);
            run.set_condition(TRUNCATION_CONDITION, None);
        }
    }
}
