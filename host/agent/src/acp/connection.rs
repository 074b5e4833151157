//! JSON-RPC with one agent process. There is no reader task, so an unread pipe applies backpressure to the agent.

use std::{sync::Arc, time::Duration};

use agent_client_protocol_schema::v1::{
    self as acp, CLIENT_METHOD_NAMES, JsonRpcMessage, Notification, Request, RequestId, RequestPermissionOutcome,
    RequestPermissionRequest, RequestPermissionResponse, Response, SessionNotification,
};
use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{net::UnixStream, process::ChildStdout, runtime::Handle, time::timeout};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec};

use super::error::AcpError;
use crate::{ProcessConfig, process::ChildProcess};

/// A replayed message can contain an input's files in base64.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A child of the agent can keep its output open after it has exited.
const EXIT_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum AgentMessage {
    Response { id: RequestId, result: Result<Value, Box<acp::Error>> },
    Update(Box<SessionNotification>),
    PermissionRequest { id: RequestId, request: Box<RequestPermissionRequest> },
}

/// A request, a notification or a response.
#[derive(Deserialize)]
struct Envelope {
    id: Option<RequestId>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<Box<acp::Error>>,
}

/// Dropping the future of a method leaves both streams intact. Dropping the connection stops the process.
pub(super) struct Connection {
    pub process: Arc<ChildProcess>,
    reader: FramedRead<ChildStdout, LinesCodec>,
    writer: FramedWrite<UnixStream, LinesCodec>,
    last_request_id: i64,
    open_permission_requests: Vec<RequestId>,
    /// Applies to each write, and to each message before the response to [`call_method`](Self::call_method).
    timeout: Duration,
}

impl Connection {
    pub fn spawn(config: &ProcessConfig, log_name: String, timeout: Duration) -> Result<Self, AcpError> {
        let (process, (output, input)) = ChildProcess::spawn(config, log_name)
            .map_err(|cause| AcpError::Spawn { command: config.command.clone(), cause })?;
        Ok(Self {
            process: Arc::new(process),
            reader: FramedRead::new(output, LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES)),
            writer: FramedWrite::new(input, LinesCodec::new()),
            last_request_id: 0,
            open_permission_requests: Vec::new(),
            timeout,
        })
    }

    pub async fn stop_process(&self) -> Option<std::process::ExitStatus> {
        let process = self.process.clone();
        tokio::task::spawn_blocking(move || process.stop()).await.ok()?
    }

    /// Sends a request and waits for its result. Updates are discarded meanwhile, such as a loaded session's replay.
    pub async fn call_method<T: DeserializeOwned>(
        &mut self,
        method: &'static str,
        params: impl Serialize,
    ) -> Result<T, AcpError> {
        let request_id = self.generate_request_id();
        self.send_request(request_id.clone(), method, params).await?;
        loop {
            match timeout(self.timeout, self.receive_message()).await.map_err(|_| AcpError::Timeout(self.timeout))?? {
                AgentMessage::Response { id, result } if id == request_id => return parse_result(method, result),
                _ => self.cancel_permission_requests().await?,
            }
        }
    }

    pub fn generate_request_id(&mut self) -> RequestId {
        self.last_request_id += 1;
        RequestId::Number(self.last_request_id)
    }

    pub async fn send_request(&mut self, id: RequestId, method: &str, params: impl Serialize) -> Result<(), AcpError> {
        self.send_message(Request { id, method: method.into(), params: Some(params) }).await
    }

    pub async fn send_notification(&mut self, method: &str, params: impl Serialize) -> Result<(), AcpError> {
        self.send_message(Notification { method: method.into(), params: Some(params) }).await
    }

    pub async fn answer_permission_request(
        &mut self,
        id: RequestId,
        outcome: RequestPermissionOutcome,
    ) -> Result<(), AcpError> {
        self.open_permission_requests.retain(|open_id| *open_id != id);
        self.send_message(Response::<_, acp::Error>::new(id, Ok(RequestPermissionResponse::new(outcome)))).await
    }

    pub async fn cancel_permission_requests(&mut self) -> Result<(), AcpError> {
        while let Some(id) = self.open_permission_requests.last() {
            self.answer_permission_request(id.clone(), RequestPermissionOutcome::Cancelled).await?;
        }
        Ok(())
    }

    /// Returns the next message that the host handles, and rejects any other request.
    pub async fn receive_message(&mut self) -> Result<AgentMessage, AcpError> {
        loop {
            let line = self.read_line().await?;
            let Envelope { id, method, params, result, error } = match serde_json::from_str(&line) {
                Ok(envelope) => envelope,
                Err(_) if line.trim().is_empty() => continue,
                Err(_) => {
                    tracing::warn!(size = line.len(), "the ACP agent wrote a line that is not JSON-RPC to stdout");
                    continue;
                }
            };
            match (id, method.as_deref()) {
                (Some(id), None) => return Ok(AgentMessage::Response { id, result: error.map_or(Ok(result), Err) }),
                (Some(id), Some(method)) if method == CLIENT_METHOD_NAMES.session_request_permission => {
                    match serde_json::from_value(params) {
                        Ok(request) => {
                            self.open_permission_requests.push(id.clone());
                            return Ok(AgentMessage::PermissionRequest { id, request });
                        }
                        Err(error) => self.send_error(id, error.into()).await?,
                    }
                }
                (Some(id), Some(_)) => self.send_error(id, acp::Error::method_not_found()).await?,
                // A later protocol revision may add kinds of update.
                (None, Some(method)) if method == CLIENT_METHOD_NAMES.session_update => {
                    if let Ok(notification) = serde_json::from_value(params) {
                        return Ok(AgentMessage::Update(notification));
                    }
                }
                (None, _) => {}
            }
        }
    }

    async fn read_line(&mut self) -> Result<String, AcpError> {
        // A dropped write may have left bytes in the buffer, and the agent may be waiting for them.
        self.flush_input().await?;
        loop {
            match timeout(EXIT_POLL_INTERVAL, self.reader.next()).await {
                Ok(Some(line)) => return line.map_err(|error| AcpError::Protocol(error.to_string())),
                Err(_) if !self.process.has_exited() => {}
                Ok(None) | Err(_) => return Err(AcpError::Exited(None)),
            }
        }
    }

    async fn send_error(&mut self, id: RequestId, error: acp::Error) -> Result<(), AcpError> {
        self.send_message(Response::<(), _>::new(id, Err(error))).await
    }

    async fn send_message(&mut self, message: impl Serialize) -> Result<(), AcpError> {
        let line = serde_json::to_string(&JsonRpcMessage::wrap(message))
            .map_err(|error| AcpError::Protocol(error.to_string()))?;
        self.writer.start_send_unpin(line).map_err(|_| AcpError::Exited(None))?;
        self.flush_input().await
    }

    async fn flush_input(&mut self) -> Result<(), AcpError> {
        let result = timeout(self.timeout, SinkExt::<String>::flush(&mut self.writer)).await;
        result.map_err(|_| AcpError::Timeout(self.timeout))?.map_err(|_| AcpError::Exited(None))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Ok(runtime) = Handle::try_current() {
            let process = self.process.clone();
            runtime.spawn_blocking(move || process.stop());
        }
    }
}

pub(super) fn parse_result<T: DeserializeOwned>(
    method: &'static str,
    result: Result<Value, Box<acp::Error>>,
) -> Result<T, AcpError> {
    let result = result.map_err(|error| AcpError::Rejected { method, error })?;
    serde_json::from_value(result).map_err(|error| AcpError::Protocol(format!("invalid result of {method}: {error}")))
}
