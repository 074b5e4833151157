//! One prompt turn: relays the agent's text, tool calls and permission requests to the run.

use std::{collections::VecDeque, mem, pin::pin};

use agent_client_protocol_schema::v1::{
    self as acp, ContentBlock, ContentChunk, MessageId, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, SelectedPermissionOutcome, SessionUpdate, StopReason, ToolCallId, ToolCallUpdate,
};
use chanbox_core::{AgentError, ApprovalOutcome, AssistantTurn, Run, RunEvent, ToolCall, ToolStep};
use hashlink::LinkedHashMap;
use tokio::time::timeout;

use super::{
    error::AcpError,
    session::{AgentSession, SessionEvent},
    tool_call::ReportedToolCall,
    tool_server::HostToolRequest,
};
use crate::reply::InterimReplies;

/// The limit on the text between two tool calls.
const MAX_TEXT_BYTES: usize = 1 << 20;
/// The number of events that are read ahead while an approval is pending.
const MAX_BACKLOG_EVENTS: usize = 1024;

/// Dropping it appends the pending text and the unfinished tool calls to the transcript.
pub(super) struct Turn<'a> {
    run: &'a dyn Run,
    session: &'a mut AgentSession,
    replies: &'a mut InterimReplies,
    /// The text since the last tool call.
    text: String,
    message_id: Option<MessageId>,
    tool_calls: LinkedHashMap<ToolCallId, ReportedToolCall>,
    backlog: VecDeque<SessionEvent>,
    has_pushed_row: bool,
    /// An agent can act before it reports anything, so only a rejected login proves that it has not.
    may_have_side_effects: bool,
}

impl<'a> Turn<'a> {
    pub fn new(run: &'a dyn Run, session: &'a mut AgentSession, replies: &'a mut InterimReplies) -> Self {
        Self {
            run,
            session,
            replies,
            text: String::new(),
            message_id: None,
            tool_calls: LinkedHashMap::new(),
            backlog: VecDeque::new(),
            has_pushed_row: false,
            may_have_side_effects: true,
        }
    }

    /// Returns the stop reason, and the text after the last tool call.
    pub async fn run_prompt(mut self, prompt: Vec<ContentBlock>) -> Result<(StopReason, String), AcpError> {
        self.session.start_turn(prompt).await?;
        loop {
            match self.receive_event().await? {
                SessionEvent::Update(update) => self.apply_update(*update).await?,
                SessionEvent::PermissionRequest { id, request } => {
                    let outcome = self.decide_permission(*request).await?;
                    self.session.connection.answer_permission_request(id, outcome).await?;
                }
                SessionEvent::HostToolRequest(request) => self.call_host_tool(request).await?,
                SessionEvent::TurnEnded(result) => {
                    self.may_have_side_effects = !result.as_ref().is_err_and(AcpError::is_auth_required);
                    return Ok((result?, self.text.clone()));
                }
            }
        }
    }

    async fn receive_event(&mut self) -> Result<SessionEvent, AcpError> {
        if let Some(event) = self.backlog.pop_front() {
            return Ok(event);
        }
        let duration = self.session.timeout;
        let result = self.run.cancellation().run_until_cancelled(timeout(duration, self.session.receive_event())).await;
        result.ok_or(AgentError::Cancelled)?.map_err(|_| AcpError::Timeout(duration))?
    }

    async fn apply_update(&mut self, update: SessionUpdate) -> Result<(), AgentError> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.append_chunk(chunk)?,
            SessionUpdate::AgentThoughtChunk(ContentChunk { content: ContentBlock::Text(block), .. }) => {
                self.run.emit(RunEvent::Reasoning(&block.text));
            }
            SessionUpdate::ToolCall(call) => {
                let id = call.tool_call_id.clone();
                match self.tool_calls.get_mut(&id) {
                    Some(reported) if !reported.is_recorded && !reported.has_finished() => reported.state = call,
                    // Some providers give every call the same id.
                    _ => self.insert_tool_call(call),
                }
                self.report_tool_call(&id).await;
            }
            SessionUpdate::ToolCallUpdate(update) => {
                // An update of an earlier turn's call must not discard this turn's text.
                let id = &update.tool_call_id;
                if !self.tool_calls.contains_key(id) {
                    self.tool_calls.insert(id.clone(), ReportedToolCall::new(acp::ToolCall::new(id.clone(), "")));
                }
                let id = self.merge_tool_update(update);
                self.report_tool_call(&id).await;
            }
            _ => {}
        }
        Ok(())
    }

    fn append_chunk(&mut self, ContentChunk { content, message_id, .. }: ContentChunk) -> Result<(), AgentError> {
        let mut text = match content {
            ContentBlock::Text(block) => block.text,
            ContentBlock::ResourceLink(link) => link.uri,
            _ => "[a file is omitted here]".into(),
        };
        let starts_message = message_id.is_some() && mem::replace(&mut self.message_id, message_id) != self.message_id;
        if starts_message && !self.text.is_empty() {
            text.insert_str(0, "\n\n");
        }
        if self.text.len() + text.len() > MAX_TEXT_BYTES {
            return Err(AgentError::Failed(format!("the ACP agent's text exceeds {MAX_TEXT_BYTES} bytes")));
        }
        self.text += &text;
        self.run.emit(RunEvent::Text(&text));
        Ok(())
    }

    /// The text before a tool call is not the reply, so it goes to the transcript, and its draft is removed.
    fn end_commentary(&mut self) {
        if !self.text.is_empty() {
            let text = mem::take(&mut self.text);
            self.push_row(text, Vec::new());
            self.run.emit(RunEvent::TextDiscarded);
        }
    }

    fn insert_tool_call(&mut self, call: acp::ToolCall) {
        self.end_commentary();
        self.tool_calls.insert(call.tool_call_id.clone(), ReportedToolCall::new(call));
    }

    fn merge_tool_update(&mut self, ToolCallUpdate { tool_call_id, fields, .. }: ToolCallUpdate) -> ToolCallId {
        if !self.tool_calls.contains_key(&tool_call_id) {
            self.insert_tool_call(acp::ToolCall::new(tool_call_id.clone(), ""));
        }
        self.tool_calls[&tool_call_id].state.update(fields);
        tool_call_id
    }

    /// Sends the notices that are due for a call, and records it once it has finished. The host reports its own tools.
    async fn report_tool_call(&mut self, id: &ToolCallId) {
        let reported = &mut self.tool_calls[id];
        let is_due = reported.has_finished() || (reported.has_started() && !reported.is_announced);
        if !is_due || reported.is_recorded || reported.is_host_tool(&self.session.tool_server.specs) {
            return;
        }
        let call = reported.to_host_call();
        if !mem::replace(&mut reported.is_announced, true) {
            announce_tool_call(self.run, &call).await;
        }
        if reported.has_finished() {
            let result = reported.to_host_result();
            reported.is_recorded = true;
            reported.state = acp::ToolCall::new(id.clone(), "");
            self.push_row(String::new(), vec![call.clone()]);
            self.replies.record_call(self.run.message(), &call, &result);
            self.run.transcript().push_result(result.clone());
            self.run.emit(RunEvent::ToolResult(&result));
            self.run.notify(&call, ToolStep::Completed { failed: result.failed }).await;
        }
    }

    /// Selects only an option for this one call, because an agent may apply a remembered choice to other chats.
    async fn decide_permission(
        &mut self,
        RequestPermissionRequest { tool_call, options, .. }: RequestPermissionRequest,
    ) -> Result<RequestPermissionOutcome, AcpError> {
        let select_option = |kind: PermissionOptionKind| {
            let option = options.iter().find(|option| option.kind == kind)?;
            Some(RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone())))
        };
        let rejection = select_option(PermissionOptionKind::RejectOnce).unwrap_or(RequestPermissionOutcome::Cancelled);
        let Some(permission) = select_option(PermissionOptionKind::AllowOnce) else {
            tracing::warn!("rejected an ACP permission request that has no `allow_once` option");
            return Ok(rejection);
        };
        // A call that reuses a finished call's id must not inherit its name, which may be exempt from approval.
        if self.tool_calls.get(&tool_call.tool_call_id).is_some_and(|call| call.is_recorded || call.has_finished()) {
            self.insert_tool_call(acp::ToolCall::new(tool_call.tool_call_id.clone(), ""));
        }
        let id = self.merge_tool_update(tool_call);
        let reported = &mut self.tool_calls[&id];
        // The host applies its own approval policy when the call arrives.
        if reported.is_host_tool(&self.session.tool_server.specs) {
            return Ok(permission);
        }
        let call = reported.to_host_call();
        if !mem::replace(&mut reported.is_announced, true) {
            announce_tool_call(self.run, &call).await;
        }
        Ok(match self.wait_for_approval(&call).await? {
            ApprovalOutcome::Allowed => permission,
            ApprovalOutcome::Denied | ApprovalOutcome::Expired => rejection,
            ApprovalOutcome::Withdrawn => RequestPermissionOutcome::Cancelled,
        })
    }

    /// Keeps reading, so that the approval is withdrawn if the agent crashes or ends its turn.
    async fn wait_for_approval(&mut self, call: &ToolCall) -> Result<ApprovalOutcome, AcpError> {
        let mut approval = pin!(self.run.request_approval(call));
        while self.session.is_in_turn() {
            tokio::select! {
                biased;
                outcome = &mut approval => return Ok(outcome?),
                event = self.session.receive_event(), if self.backlog.len() < MAX_BACKLOG_EVENTS => {
                    self.backlog.push_back(event?);
                }
            }
        }
        Ok(ApprovalOutcome::Withdrawn)
    }

    async fn call_host_tool(&mut self, request: HostToolRequest) -> Result<(), AgentError> {
        let HostToolRequest { call, result_sender } = request;
        // The agent's MCP client has cancelled the call, and may repeat it.
        if result_sender.is_closed() {
            return Ok(());
        }
        self.end_commentary();
        self.push_row(String::new(), vec![call.clone()]);
        let result = self.run.call_tool(&call).await?;
        self.replies.record_call(self.run.message(), &call, &result);
        let _ = result_sender.send(result);
        Ok(())
    }

    fn push_row(&mut self, text: String, calls: Vec<ToolCall>) {
        let provider_state = Some(self.session.encode_provider_state());
        self.run.transcript().push_turn(AssistantTurn { text, calls, provider_state, warnings: Vec::new() });
        self.has_pushed_row = true;
    }
}

async fn announce_tool_call(run: &dyn Run, call: &ToolCall) {
    run.emit(RunEvent::ToolCall(call));
    run.notify(call, ToolStep::Requested).await;
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.may_have_side_effects {
            self.run.mark_side_effects();
        }
        let is_unfinished =
            |call: &&ReportedToolCall| !call.is_recorded && !call.is_host_tool(&self.session.tool_server.specs);
        let unfinished_calls: Vec<_> =
            self.tool_calls.values().filter(is_unfinished).map(ReportedToolCall::to_host_call).collect();
        if !unfinished_calls.is_empty() {
            self.push_row(String::new(), unfinished_calls);
        }
        // An empty row still stores the session's id.
        if !self.text.is_empty() || !self.has_pushed_row {
            let text = mem::take(&mut self.text);
            self.push_row(text, Vec::new());
        }
    }
}
