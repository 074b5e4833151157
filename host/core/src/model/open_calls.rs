//! Tracks the tool calls that have no result yet.

use super::{
    ids::RowId,
    tool::ToolResult,
    transcript::{Row, Turn},
};

const INTERRUPTED_RESULT: &str = r#"{"error":"The run ended before this call had a result. It may or may not have taken effect.","retry_after":0,"outcome_unknown":true}"#;

/// The tool calls at the end of a transcript that have no result. Providers reject a transcript that has any.
#[derive(Default)]
pub(crate) struct OpenCalls(Vec<OpenCall>);

struct OpenCall {
    id: String,
    row: RowId,
    index: usize,
}

impl OpenCalls {
    /// Updates the set with the transcript's next row.
    pub fn observe_row(&mut self, row: &Row) {
        match &row.turn {
            Turn::User(_) => self.0.clear(),
            Turn::Assistant { calls, .. } => {
                let calls = calls.iter().enumerate();
                self.0 = calls.map(|(index, call)| OpenCall { id: call.id.clone(), row: row.id, index }).collect();
            }
            // Some providers give every call the same id, so a result closes only the first.
            Turn::Tool(result) => {
                if let Some(index) = self.0.iter().position(|call| call.id == result.call_id) {
                    self.0.remove(index);
                }
            }
        }
    }

    /// Returns the assistant row that contains an open call, and the call's index in it.
    pub fn find_call(&self, call_id: &str) -> Option<(RowId, usize)> {
        self.0.iter().find(|call| call.id == call_id).map(|call| (call.row, call.index))
    }

    /// Returns a result for each open call, which reports its outcome as unknown.
    pub fn create_interrupted_results(&self) -> Vec<Turn> {
        let results = self.0.iter().map(|call| ToolResult {
            call_id: call.id.clone(),
            content: INTERRUPTED_RESULT.to_owned(),
            failed: true,
        });
        results.map(Turn::Tool).collect()
    }
}
