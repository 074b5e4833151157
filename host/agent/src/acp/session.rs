//! One ACP session, in a process of its own.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::{self, Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use agent_client_protocol_schema::{
    ProtocolVersion,
    v1::{
        AGENT_METHOD_NAMES, AuthenticateRequest, CancelNotification, ContentBlock, Implementation, InitializeRequest,
        InitializeResponse, LoadSessionRequest, McpServer, NewSessionRequest, NewSessionResponse, PromptRequest,
        PromptResponse, RequestId, RequestPermissionRequest, ResumeSessionRequest, SessionId, SessionUpdate,
        StopReason, SystemPrompt,
    },
};
use chanbox_core::{History, Run};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    AcpConfig,
    connection::{AgentMessage, Connection, parse_result},
    error::AcpError,
    prompt::{build_instructions, convert_input, format_history},
    tool_server::{HostToolRequest, ToolServer},
};
use crate::ProcessConfig;

/// The timeout of each request before the first prompt, unless `timeout` is shorter.
const STARTUP_TIMEOUT: Duration = Duration::from_mins(2);
const STATE_KEY: &str = "acp";

/// Stored as the provider state of each assistant row, so that it is pruned and deleted with the transcript.
#[derive(Serialize, Deserialize)]
struct StoredSession {
    id: SessionId,
    agent_name: String,
    /// Identifies the instructions that the session has received, or is 0 if it may have none.
    instructions_hash: u64,
}

pub(super) enum SessionEvent {
    Update(Box<SessionUpdate>),
    PermissionRequest { id: RequestId, request: Box<RequestPermissionRequest> },
    HostToolRequest(HostToolRequest),
    TurnEnded(Result<StopReason, AcpError>),
}

pub(super) struct AgentSession {
    pub connection: Connection,
    pub tool_server: ToolServer,
    /// The longest time without an event during a turn.
    pub timeout: Duration,
    state: StoredSession,
    directory: PathBuf,
    accepts_images: bool,
    /// The text that precedes each input until a turn completes. An agent may drop a prompt that it refuses or fails.
    preamble: Vec<String>,
    pending_prompt: Option<RequestId>,
}

/// The parameters that the methods which create, load and resume a session have in common.
struct SessionParameters {
    directory: PathBuf,
    mcp_servers: Vec<McpServer>,
    system_prompt: Option<SystemPrompt>,
}

impl AgentSession {
    /// Starts a process, and resumes the session of `run` in it or creates one.
    pub async fn open(config: &AcpConfig, run: &dyn Run) -> Result<Self, AcpError> {
        let workspace_directory = run
            .create_workspace_directory()
            .map_err(|cause| AcpError::CreatePath { path: "the session's workspace directory".into(), cause })?;
        let instructions = build_instructions(config, run, workspace_directory.is_some());
        let directory = match workspace_directory {
            Some(directory) => directory,
            None => create_session_directory(config, run.transcript().session_id()).await?,
        };
        let history = run.transcript().history().await?;
        let tool_server = ToolServer::bind(run.tools())?;
        let (mut connection, agent) = start_agent(config, &directory, run.transcript().session_id()).await?;
        let capabilities = &agent.agent_capabilities;
        let agent_name = agent.agent_info.as_ref().map(|info| info.name.clone()).unwrap_or_default();
        let instructions_hash = compute_hash(&instructions);
        let accepts_system_prompt = capabilities.session_capabilities.system_prompt.is_some();
        let parameters = SessionParameters {
            directory,
            mcp_servers: vec![tool_server.build_acp_entry(config.relay_command.clone())],
            system_prompt: accepts_system_prompt.then(|| SystemPrompt::new(vec![instructions.as_str().into()])),
        };

        let mut stored = find_stored_session(&history).filter(|stored| stored.agent_name == agent_name);
        if let Some(StoredSession { id, .. }) = &stored
            && !resume_session(&mut connection, &agent, id, &parameters).await?
        {
            stored = None;
        }
        let mut preamble = Vec::new();
        if !accepts_system_prompt && stored.as_ref().is_none_or(|stored| stored.instructions_hash != instructions_hash)
        {
            preamble.push(instructions);
        }
        let id = match stored {
            Some(stored) => stored.id,
            None => {
                preamble.extend(format_history(&history));
                create_session(&mut connection, &parameters).await?
            }
        };
        Ok(Self {
            connection,
            tool_server,
            timeout: config.timeout,
            state: StoredSession { id, agent_name, instructions_hash },
            directory: parameters.directory,
            accepts_images: capabilities.prompt_capabilities.image,
            preamble,
            pending_prompt: None,
        })
    }

    pub async fn stop(self) -> Option<ExitStatus> {
        self.connection.stop_process().await
    }

    pub fn encode_provider_state(&self) -> Value {
        let mut state = json!({STATE_KEY: self.state});
        if !self.preamble.is_empty() {
            state[STATE_KEY]["instructions_hash"] = 0.into();
        }
        state
    }

    pub fn is_in_turn(&self) -> bool {
        self.pending_prompt.is_some()
    }

    pub async fn build_prompt(&mut self, run: &dyn Run) -> Result<Vec<ContentBlock>, AcpError> {
        let input = convert_input(run.input(), &self.directory, self.accepts_images).await?;
        // Some agents concatenate text blocks.
        Ok(self.preamble.iter().map(|text| ContentBlock::from(format!("{text}\n\n"))).chain(input).collect())
    }

    pub async fn start_turn(&mut self, prompt: Vec<ContentBlock>) -> Result<(), AcpError> {
        let id = self.connection.generate_request_id();
        self.pending_prompt = Some(id.clone());
        let request = PromptRequest::new(self.state.id.clone(), prompt);
        self.connection.send_request(id, AGENT_METHOD_NAMES.session_prompt, request).await
    }

    /// Waits for the next event. Dropping the future loses none.
    pub async fn receive_event(&mut self) -> Result<SessionEvent, AcpError> {
        loop {
            let message = tokio::select! {
                // The text that precedes a tool call is handled before the call.
                biased;
                message = self.connection.receive_message() => message?,
                Some(request) = self.tool_server.requests.recv() => return Ok(SessionEvent::HostToolRequest(request)),
            };
            match message {
                AgentMessage::Update(notification) if notification.session_id == self.state.id => {
                    return Ok(SessionEvent::Update(Box::new(notification.update)));
                }
                AgentMessage::PermissionRequest { id, request } => {
                    return Ok(SessionEvent::PermissionRequest { id, request });
                }
                AgentMessage::Response { id, result } if self.pending_prompt.as_ref() == Some(&id) => {
                    self.pending_prompt = None;
                    let response = parse_result::<PromptResponse>(AGENT_METHOD_NAMES.session_prompt, result);
                    let result = response.map(|response| response.stop_reason);
                    if matches!(result, Ok(StopReason::EndTurn | StopReason::MaxTokens)) {
                        self.preamble.clear();
                    }
                    return Ok(SessionEvent::TurnEnded(result));
                }
                AgentMessage::Update(_) | AgentMessage::Response { .. } => {}
            }
        }
    }

    /// Receives an event that has no run. A request in it is rejected.
    pub async fn discard_event(&mut self) -> Result<(), AcpError> {
        self.connection.cancel_permission_requests().await?;
        self.receive_event().await?;
        Ok(())
    }

    /// Cancels the turn in progress, if any, and waits for its end.
    pub async fn cancel_turn(&mut self) -> Result<(), AcpError> {
        if self.is_in_turn() {
            let notification = CancelNotification::new(self.state.id.clone());
            self.connection.send_notification(AGENT_METHOD_NAMES.session_cancel, notification).await?;
        }
        while self.is_in_turn() {
            self.discard_event().await?;
        }
        Ok(())
    }
}

/// Starts the agent in a temporary directory, creates a session, and describes the agent.
pub(super) async fn check_agent(config: &AcpConfig) -> Result<String, AcpError> {
    let directory = tempfile::tempdir().map_err(|cause| AcpError::CreatePath { path: std::env::temp_dir(), cause })?;
    let (mut connection, agent) = start_agent(config, directory.path(), "doctor").await?;
    let parameters =
        SessionParameters { directory: directory.path().into(), mcp_servers: Vec::new(), system_prompt: None };
    let result = create_session(&mut connection, &parameters).await;
    connection.stop_process().await;
    result?;
    let name = agent.agent_info.map_or_else(|| "the agent".into(), |info| format!("{} {}", info.name, info.version));
    let capabilities = agent.agent_capabilities;
    let can_resume = capabilities.load_session || capabilities.session_capabilities.resume.is_some();
    Ok(format!("{name} created a session, and {} resume one", if can_resume { "can" } else { "cannot" }))
}

async fn create_session_directory(config: &AcpConfig, session_id: &str) -> Result<PathBuf, AcpError> {
    // The id of a shared session is arbitrary text.
    let name: String = url::form_urlencoded::byte_serialize(session_id.as_bytes()).collect();
    let path = config.sessions_directory.join(name.replace('.', "%2E"));
    let result = tokio::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path).await;
    result.and_then(|()| path::absolute(&path)).map_err(|cause| AcpError::CreatePath { path, cause })
}

async fn start_agent(
    config: &AcpConfig,
    directory: &Path,
    session_id: &str,
) -> Result<(Connection, InitializeResponse), AcpError> {
    let process = ProcessConfig { working_directory: Some(directory.into()), ..config.process.clone() };
    let mut connection = Connection::spawn(&process, format!("acp.{session_id}"), config.timeout.min(STARTUP_TIMEOUT))?;
    match initialize_agent(&mut connection, config).await {
        Ok(agent) => Ok((connection, agent)),
        Err(error) => Err(error.with_exit_status(connection.stop_process().await)),
    }
}

/// Advertises no file system or terminal, so the agent uses its own.
async fn initialize_agent(connection: &mut Connection, config: &AcpConfig) -> Result<InitializeResponse, AcpError> {
    let request = InitializeRequest::new(ProtocolVersion::V1)
        .client_info(Implementation::new("chanbox", env!("CARGO_PKG_VERSION")));
    let agent: InitializeResponse = connection.call_method(AGENT_METHOD_NAMES.initialize, request).await?;
    if agent.protocol_version != ProtocolVersion::V1 {
        let version = agent.protocol_version.as_u16();
        return Err(AcpError::Protocol(format!("it requires version {version}, and chanbox implements version 1")));
    }
    if let Some(method) = &config.auth_method {
        let offered_methods: Vec<_> = agent.auth_methods.iter().map(|method| &*method.id().0).collect();
        if !offered_methods.contains(&method.as_str()) {
            return Err(AcpError::AuthMethod(format!("{offered_methods:?}")));
        }
        let request = AuthenticateRequest::new(method.clone());
        connection.call_method::<IgnoredAny>(AGENT_METHOD_NAMES.authenticate, request).await?;
    }
    Ok(agent)
}

async fn create_session(connection: &mut Connection, parameters: &SessionParameters) -> Result<SessionId, AcpError> {
    let request = NewSessionRequest::new(&parameters.directory)
        .mcp_servers(parameters.mcp_servers.clone())
        .system_prompt(parameters.system_prompt.clone());
    let response: NewSessionResponse = connection.call_method(AGENT_METHOD_NAMES.session_new, request).await?;
    Ok(response.session_id)
}

/// Returns false if the agent cannot resume the session. `session/resume` is preferred, since it replays nothing.
async fn resume_session(
    connection: &mut Connection,
    agent: &InitializeResponse,
    id: &SessionId,
    SessionParameters { directory, mcp_servers, system_prompt }: &SessionParameters,
) -> Result<bool, AcpError> {
    let result: Result<IgnoredAny, _> = if agent.agent_capabilities.session_capabilities.resume.is_some() {
        let request = ResumeSessionRequest::new(id.clone(), directory);
        let request = request.mcp_servers(mcp_servers.clone()).system_prompt(system_prompt.clone());
        connection.call_method(AGENT_METHOD_NAMES.session_resume, request).await
    } else if agent.agent_capabilities.load_session {
        let request = LoadSessionRequest::new(id.clone(), directory);
        let request = request.mcp_servers(mcp_servers.clone()).system_prompt(system_prompt.clone());
        connection.call_method(AGENT_METHOD_NAMES.session_load, request).await
    } else {
        return Ok(false);
    };
    match result {
        Ok(_) => Ok(true),
        Err(ref error @ AcpError::Rejected { error: ref cause, .. }) if !error.is_auth_required() => {
            tracing::warn!(code = %cause.code, "the ACP agent cannot resume a session; creating a new one");
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

fn find_stored_session(history: &History) -> Option<StoredSession> {
    let state = history.rows.iter().rev().find_map(|row| row.provider_state.as_ref()?.get(STATE_KEY))?;
    StoredSession::deserialize(state).ok()
}

/// The hash may change with the compiler, which only causes the instructions to be sent again.
fn compute_hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
