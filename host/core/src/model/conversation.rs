//! A session as an interface displays it. It holds no file content, and all its text is untrusted.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    approval::Approval,
    blob::BlobRef,
    delivery::DeliveryHistory,
    ids::{ItemId, RowId, RunId},
    inbox_item::InboxItem,
    session::Session,
    tool::{ToolCall, ToolResult},
    transcript::{Part, StoredRow, Turn},
    upload::Upload,
    usage::RunUsage,
};

/// Selects the rows of a conversation to read.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Page {
    /// Only rows before this one. Without it, the newest rows.
    pub before: Option<RowId>,
    /// The maximum number of stored rows; 200 by default.
    pub limit: u32,
}

impl Default for Page {
    fn default() -> Self {
        Self { before: None, limit: 200 }
    }
}

/// One page of a session.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Conversation {
    /// The session.
    pub session: Session,
    /// The page reflects every [`Event`](crate::Event) up to this one. It may contain later rows too, with the same ids.
    pub seq: u64,
    /// Oldest first. Rows before `deliveries.boundary` are no longer in the model's context.
    pub rows: Vec<TranscriptRow>,
    /// True if there are earlier rows.
    pub more: bool,
    /// The summary that replaces the rows before the boundary.
    pub summary: Option<Arc<str>>,
    /// The local deliveries that these rows made.
    pub deliveries: DeliveryHistory,
    /// The token usage of the runs that ended at these rows, oldest first.
    pub usage: Vec<RunUsage>,
    /// Every file that the operator has sent in the session.
    pub uploads: Vec<Upload>,
    /// The session's input that is queued, running, unanswered, failed or interrupted, oldest first.
    pub unfinished: Vec<InboxItem>,
    /// The run in progress, on the newest page.
    pub run: Option<CurrentRun>,
    /// The session's tool calls that are waiting for a decision.
    pub approvals: Vec<Approval>,
}

impl Conversation {
    /// Inserts the rows of `older` that precede this page, with their deliveries and usage.
    pub fn prepend(&mut self, older: Self) {
        let Some(first) = self.rows.first().map(|row| row.id) else { return };
        self.rows.splice(..0, older.rows.into_iter().filter(|row| row.id < first));
        self.usage.splice(..0, older.usage.into_iter().filter(|run| run.last_row < first));
        self.more = older.more;
        // A compaction may have moved the boundary between the two reads.
        let DeliveryHistory { boundary, earlier, current } = &mut self.deliveries;
        let older_receipts = older.deliveries.earlier.into_iter().chain(older.deliveries.current);
        let mut receipts: Vec<_> = older_receipts.filter(|receipt| receipt.origin.anchor < first).collect();
        receipts.append(earlier);
        receipts.append(current);
        self.deliveries = DeliveryHistory::new(*boundary, receipts);
    }

    /// Adds the run in progress, and those of its `rows` that are not stored yet.
    pub(crate) fn add_current_run(&mut self, mut run: CurrentRun, rows: &[StoredRow]) {
        let last_stored_row = self.rows.last().map(|row| row.id);
        let unstored_rows = rows.iter().filter(|stored| Some(stored.row.id) > last_stored_row);
        self.rows.extend(unstored_rows.map(TranscriptRow::from));
        run.draft.take_if(|draft| self.rows.last().is_some_and(|row| row.id >= draft.row));
        self.run = Some(run);
    }
}

/// A run in progress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct CurrentRun {
    /// The run's id.
    pub run_id: RunId,
    /// The inbox item that it handles.
    pub item: ItemId,
    /// The streamed text of its next row.
    pub draft: Option<DraftText>,
}

/// Assistant text that is not a row yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct DraftText {
    /// The id that its row will have.
    pub row: RowId,
    /// The text so far.
    pub text: String,
}

/// One row of a transcript, for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct TranscriptRow {
    /// Its position in the session.
    pub id: RowId,
    /// Its content.
    #[serde(flatten)]
    pub content: RowContent,
    /// See [`AssistantTurn::warnings`](crate::AssistantTurn::warnings).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// A [`Turn`] without the bytes of its files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum RowContent {
    /// Input.
    User {
        /// The header line that the host wrote.
        header: String,
        /// The message, and notes on attachments that the model did not receive.
        text: String,
        /// The files that the model received.
        files: Vec<FileInfo>,
    },
    /// A model response.
    Assistant {
        /// Its text.
        text: String,
        /// Its tool calls.
        calls: Vec<ToolCall>,
    },
    /// A tool's result.
    Tool(ToolResult),
}

/// The metadata of a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct FileInfo {
    /// Its name, which is not a path.
    pub filename: String,
    /// Its media type.
    pub media_type: String,
    /// Its size in bytes.
    pub size: u64,
}

impl From<&StoredRow> for TranscriptRow {
    fn from(StoredRow { row, files }: &StoredRow) -> Self {
        let content = match &row.turn {
            Turn::User(parts) => RowContent::from_input(parts, files),
            Turn::Assistant { text, calls } => RowContent::Assistant { text: text.clone(), calls: calls.clone() },
            Turn::Tool(result) => RowContent::Tool(result.clone()),
        };
        Self { id: row.id, content, warnings: row.warnings.clone() }
    }
}

impl RowContent {
    fn from_input(parts: &[Part], blobs: &[BlobRef]) -> Self {
        let input: String = parts.iter().filter_map(Part::as_text).collect();
        let (header, text) = input.split_once('\n').unwrap_or((&input, ""));
        let files = parts.iter().filter_map(Part::as_file).zip(blobs).map(|(file, blob)| FileInfo {
            filename: file.filename.clone(),
            media_type: file.media_type.clone(),
            size: blob.size,
        });
        Self::User { header: header.into(), text: text.trim_prefix('\n').into(), files: files.collect() }
    }
}
