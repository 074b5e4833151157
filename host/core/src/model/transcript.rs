//! Transcript rows, in a provider-independent form.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    blob::{Blob, BlobRef},
    ids::RowId,
    tool::{ToolCall, ToolResult},
};
use crate::{contract::File, redact::CredentialGuard};

/// One row of a transcript.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    /// Its position in the session.
    pub id: RowId,
    /// Its content.
    pub turn: Turn,
    /// See [`AssistantTurn::provider_state`].
    #[serde(skip)]
    pub provider_state: Option<Value>,
    /// See [`AssistantTurn::warnings`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Row {
    /// Creates a row without provider state or warnings.
    pub fn new(id: RowId, turn: Turn) -> Self {
        Self { id, turn, provider_state: None, warnings: Vec::new() }
    }
}

/// A model response to append to a transcript.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AssistantTurn {
    /// The model's text, without reasoning.
    pub text: String,
    /// The tool calls that it requested.
    pub calls: Vec<ToolCall>,
    /// Opaque data that the provider needs in later requests, such as signed reasoning. No API exposes it.
    pub provider_state: Option<Value>,
    /// Messages for the operator, such as a truncated reply or an omitted file. The history API shows them.
    pub warnings: Vec<String>,
}

/// A session's context, as a model should receive it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Replaces the rows that compaction has removed from the context.
    pub summary: Option<Arc<str>>,
    /// The later rows, oldest first.
    pub rows: Vec<Arc<Row>>,
}

/// One party's contribution to a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    /// Input, which is untrusted.
    User(Vec<Part>),
    /// A model response.
    Assistant {
        /// The host never sends this text to a chat.
        text: String,
        /// Each is answered by a later [`Turn::Tool`].
        calls: Vec<ToolCall>,
    },
    /// A tool's result.
    Tool(ToolResult),
}

impl Turn {
    pub(crate) fn parts_mut(&mut self) -> &mut [Part] {
        if let Self::User(parts) = self { parts } else { &mut [] }
    }

    /// Returns the text of the turn, including tool arguments and results.
    pub(crate) fn texts(&self) -> Vec<&str> {
        match self {
            Self::User(parts) => parts.iter().filter_map(Part::as_text).collect(),
            Self::Assistant { text, calls } => calls.iter().map(|call| &*call.arguments).chain([&**text]).collect(),
            Self::Tool(result) => vec![&result.content],
        }
    }

    pub(crate) fn mask_secrets(&mut self, guard: &CredentialGuard) {
        match self {
            Self::User(parts) => {
                for part in parts {
                    if let Part::Text(text) = part {
                        guard.mask_string(text);
                    }
                }
            }
            Self::Assistant { text, calls } => {
                guard.mask_string(text);
                calls.iter_mut().for_each(|call| guard.mask_string(&mut call.arguments));
            }
            Self::Tool(result) => guard.mask_string(&mut result.content),
        }
    }
}

/// A piece of input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Text.
    Text(String),
    /// A JPEG, PNG, GIF or WebP image.
    Image(File),
    /// A PDF.
    Document(File),
}

impl Part {
    pub(crate) fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(crate) fn as_file(&self) -> Option<&File> {
        if let Self::Image(file) | Self::Document(file) = self { Some(file) } else { None }
    }

    pub(crate) fn as_file_mut(&mut self) -> Option<&mut File> {
        if let Self::Image(file) | Self::Document(file) = self { Some(file) } else { None }
    }
}

/// A row in its stored form, without the bytes of its files.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredRow {
    /// The row. Its files have no bytes.
    pub row: Arc<Row>,
    /// The content of each of its files, in order.
    pub files: Vec<BlobRef>,
}

impl StoredRow {
    /// Separates a row from the content of its files.
    pub fn split(mut row: Row) -> (Self, Vec<Blob>) {
        let blobs = Blob::take_from_files(row.turn.parts_mut().iter_mut().filter_map(Part::as_file_mut));
        (Self { row: Arc::new(row), files: blobs.iter().map(Blob::to_ref).collect() }, blobs)
    }

    /// Returns the row with its files' bytes. A file without content is replaced by a text note.
    pub(crate) fn join(&self, mut get_content: impl FnMut(&BlobRef) -> Option<Bytes>) -> Arc<Row> {
        if self.files.is_empty() {
            return self.row.clone();
        }
        let mut row = Row::clone(&self.row);
        let file_parts = row.turn.parts_mut().iter_mut().filter(|part| part.as_file().is_some());
        for (part, blob) in file_parts.zip(&self.files) {
            match (part.as_file_mut(), get_content(blob)) {
                (Some(file), Some(bytes)) => file.bytes = bytes,
                _ => *part = Part::Text("[an earlier attachment is omitted]".into()),
            }
        }
        Arc::new(row)
    }

    /// Masks the secrets of `guard`, and drops provider state that contains one, since masking breaks its signature.
    pub(crate) fn mask_secrets(&mut self, guard: &CredentialGuard) {
        if self.row.turn.texts().iter().any(|text| guard.contains(text.as_bytes())) {
            Arc::make_mut(&mut self.row).turn.mask_secrets(guard);
        }
        if self.row.provider_state.as_ref().is_some_and(|state| guard.contains_json(state)) {
            Arc::make_mut(&mut self.row).provider_state = None;
        }
    }
}

/// A session's context in its stored form.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredHistory {
    /// See [`History::summary`].
    pub summary: Option<Arc<str>>,
    /// The later rows, oldest first.
    pub rows: Vec<StoredRow>,
}
