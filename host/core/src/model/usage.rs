//! Token accounting for model requests.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::Serialize;

use super::ids::{ItemId, RowId, RunId};

/// Token counts that a provider reported for one model request, or their sum over several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct TokenUsage {
    /// All prompt tokens, including `cached_input_tokens`.
    pub input_tokens: u64,
    /// Generated tokens, including reasoning.
    pub output_tokens: u64,
    /// The subset of `input_tokens` that the provider read from its prompt cache.
    pub cached_input_tokens: u64,
}

/// Saturates, because the counts come from an external server.
impl AddAssign for TokenUsage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(other.cached_input_tokens);
    }
}

/// The token usage of one finished run, or of one compaction between runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct RunUsage {
    /// The run's id. Empty for a compaction.
    pub run_id: RunId,
    /// The inbox item that started it, which may have been pruned since.
    pub item: Option<ItemId>,
    /// The session's last stored row when it ended, or 0. For a run that stored no rows, this is an earlier run's row.
    pub last_row: RowId,
    /// The sum over its model requests.
    #[serde(flatten)]
    pub tokens: TokenUsage,
}
