//! A session's transcript, while one run or compaction has exclusive access to it.

use std::{collections::HashMap, ops::Range, panic::AssertUnwindSafe, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{context_cache::ContextVersion, emitter::EventEmitter, progress::ProgressBuffer, services::RunServices};
use crate::{
    agent::{Agent, AgentError, RunEvent, Transcript},
    model::{
        AssistantTurn, BlobId, BlobRef, EventKind, History, OpenCalls, Part, Row, RowId, SessionId, StoredHistory,
        StoredRow, TokenUsage, ToolCall, ToolResult, Turn,
    },
    store::{SessionState, StoreError},
    util::MAX_HISTORY_FILE_BYTES,
};

pub(crate) struct RunTranscript {
    services: Arc<RunServices>,
    session: SessionId,
    /// Rows from here on are this run's, and may not be stored yet.
    first_row: RowId,
    secrets_version: usize,
    emitter: Option<Arc<EventEmitter>>,
    progress: Arc<ProgressBuffer>,
    state: Mutex<TranscriptState>,
}

struct TranscriptState {
    /// The context before this run, once it has been loaded.
    earlier: Option<StoredHistory>,
    new_rows: Vec<StoredRow>,
    context_rows: Range<RowId>,
    open_calls: OpenCalls,
    file_contents: HashMap<BlobId, Bytes>,
    usage: TokenUsage,
}

impl RunTranscript {
    /// Opens a transcript for a compaction that has no inbox item.
    pub fn for_compaction(services: &Arc<RunServices>, session: &SessionId, state: &SessionState) -> Self {
        Self::new(services, session, state, None, Arc::default())
    }

    pub(super) fn new(
        services: &Arc<RunServices>,
        session: &SessionId,
        SessionState { context_rows, .. }: &SessionState,
        emitter: Option<Arc<EventEmitter>>,
        progress: Arc<ProgressBuffer>,
    ) -> Self {
        let version = ContextVersion { rows: context_rows.clone(), secrets: services.dispatcher.secrets().version() };
        let state = TranscriptState {
            earlier: services.contexts.take(session, &version),
            new_rows: Vec::new(),
            context_rows: context_rows.clone(),
            open_calls: OpenCalls::default(),
            file_contents: HashMap::new(),
            usage: TokenUsage::default(),
        };
        Self {
            services: services.clone(),
            session: session.clone(),
            first_row: context_rows.end,
            secrets_version: version.secrets,
            emitter,
            progress,
            state: Mutex::new(state),
        }
    }

    pub async fn run_compaction(&self, agent: &dyn Agent) -> Result<(), AgentError> {
        let compaction = AssertUnwindSafe(agent.compact(self)).catch_unwind();
        match self.services.shutdown.cancel.run_until_cancelled(compaction).await {
            Some(Ok(result)) => result,
            Some(Err(_)) => Err(AgentError::Failed("the agent panicked".into())),
            None => Err(AgentError::Cancelled),
        }
    }

    /// Returns the usage recorded so far, or `None` if there is none to store.
    pub fn get_usage(&self) -> Option<TokenUsage> {
        Some(self.state.lock().usage).filter(|usage| *usage != TokenUsage::default())
    }

    pub(super) fn push_input(&self, parts: Vec<Part>) {
        self.append_row(|id| Row::new(id, Turn::User(parts)));
    }

    /// Returns the row that contains `call` and its index there. If the agent has pushed no such row, it adds one.
    pub(super) fn anchor_call(&self, call: &ToolCall) -> (RowId, usize) {
        let position = self.state.lock().open_calls.find_call(&call.id);
        position.unwrap_or_else(|| (self.push(String::new(), vec![call.clone()]), 0))
    }

    pub(super) fn close_open_calls(&self) {
        let results = self.state.lock().open_calls.create_interrupted_results();
        for turn in results {
            self.append_row(|id| Row::new(id, turn));
        }
    }

    /// Caches the context for the session's next run. Every row must be stored.
    pub(super) fn cache_context(&self) {
        let mut state = self.state.lock();
        let Some(mut history) = state.earlier.take() else { return };
        history.rows.append(&mut state.new_rows);
        let version = ContextVersion { rows: state.context_rows.clone(), secrets: self.secrets_version };
        self.services.contexts.insert(self.session.clone(), version, history);
    }

    fn append_row(&self, build_row: impl FnOnce(RowId) -> Row) -> RowId {
        let mut state = self.state.lock();
        let id = state.context_rows.end;
        let (mut stored, blobs) = StoredRow::split(build_row(id));
        stored.mask_secrets(&self.services.dispatcher.guard());
        state.context_rows.end.0 += 1;
        state.open_calls.observe_row(&stored.row);
        state.file_contents.extend(blobs.iter().map(|blob| (blob.id.clone(), blob.bytes.clone())));
        state.new_rows.push(stored.clone());
        if let Some(emitter) = &self.emitter {
            emitter.publish_row(&stored);
        }
        self.progress.push_row(stored, blobs);
        id
    }

    async fn load_earlier_rows(&self) -> Result<(), StoreError> {
        if self.state.lock().earlier.is_some() {
            return Ok(());
        }
        let mut history = self.services.store.load_history(&self.session).await?;
        history.rows.retain(|stored| stored.row.id < self.first_row);
        let guard = self.services.dispatcher.guard();
        history.rows.iter_mut().for_each(|stored| stored.mask_secrets(&guard));
        history.summary = history.summary.map(|summary| guard.mask_str(&summary).into());
        self.state.lock().earlier.get_or_insert(history);
        Ok(())
    }

    /// Loads the newest earlier files that fit the limit, and returns their number.
    async fn load_recent_files(&self) -> Result<usize, StoreError> {
        let mut total_bytes = 0;
        let mut file_count = 0;
        let mut missing_ids = Vec::new();
        {
            let state = self.state.lock();
            for file in state.earlier.iter().flat_map(|history| &history.rows).flat_map(|stored| &stored.files).rev() {
                total_bytes += file.size;
                if total_bytes > MAX_HISTORY_FILE_BYTES {
                    break;
                }
                file_count += 1;
                if !state.file_contents.contains_key(&file.id) {
                    missing_ids.push(file.id.clone());
                }
            }
        }
        if !missing_ids.is_empty() {
            let contents = self.services.store.load_blobs(missing_ids).await?;
            self.state.lock().file_contents.extend(contents);
        }
        Ok(file_count)
    }
}

#[async_trait]
impl Transcript for RunTranscript {
    fn session_id(&self) -> &str {
        &self.session
    }

    async fn history(&self) -> Result<History, AgentError> {
        self.load_earlier_rows().await?;
        let recent_file_count = self.load_recent_files().await?;
        let state = self.state.lock();
        let earlier_rows = state.earlier.as_ref().map_or(&[][..], |history| &history.rows);
        let earlier_file_count: usize = earlier_rows.iter().map(|stored| stored.files.len()).sum();
        // Older files are omitted by position, since one may have the same content as a recent file.
        let mut files_to_omit = earlier_file_count.saturating_sub(recent_file_count);
        let mut get_content = |file: &BlobRef| {
            let is_omitted = files_to_omit > 0;
            files_to_omit -= usize::from(is_omitted);
            if is_omitted { None } else { state.file_contents.get(&file.id).cloned() }
        };
        // A compaction that separated a call from its result must not leave the result first.
        let rows =
            earlier_rows.iter().chain(&state.new_rows).skip_while(|stored| matches!(stored.row.turn, Turn::Tool(_)));
        let rows = rows.map(|stored| stored.join(&mut get_content)).collect();
        Ok(History { summary: state.earlier.as_ref().and_then(|history| history.summary.clone()), rows })
    }

    fn push_turn(&self, AssistantTurn { text, calls, provider_state, warnings }: AssistantTurn) -> RowId {
        self.close_open_calls();
        let warnings = warnings.iter().map(|warning| self.services.sanitize_for_log(warning)).collect();
        self.append_row(|id| Row { id, turn: Turn::Assistant { text, calls }, provider_state, warnings })
    }

    fn push_result(&self, result: ToolResult) {
        let is_open = self.state.lock().open_calls.find_call(&result.call_id).is_some();
        if is_open {
            self.append_row(|id| Row::new(id, Turn::Tool(result)));
        }
    }

    fn record_usage(&self, usage: TokenUsage) {
        self.state.lock().usage += usage;
        if let Some(emitter) = &self.emitter {
            emitter.emit(RunEvent::Usage(usage));
        }
    }

    async fn compact(&self, mut summary: String, keep_from: Option<RowId>) -> Result<(), AgentError> {
        let next_row = self.state.lock().context_rows.end;
        let keep_from = keep_from.map_or(next_row, |row| row.min(next_row));
        self.services.dispatcher.guard().mask_string(&mut summary);
        // Clearing it first forces a reload, which is correct even if this future is dropped.
        self.state.lock().earlier = None;
        self.services.store.compact_history(&self.session, summary, keep_from).await?;
        let mut state = self.state.lock();
        state.earlier = None;
        state.new_rows.retain(|stored| stored.row.id >= keep_from);
        state.context_rows.start = state.context_rows.start.max(keep_from);
        self.services.events.publish(&self.session, EventKind::Compacted);
        Ok(())
    }
}
