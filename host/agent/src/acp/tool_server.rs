//! Serves the host's tools to one session's agent over MCP.
//!
//! Every ACP agent can start a stdio MCP server. That server only relays bytes to a Unix socket of the session, and each
//! call goes through the session's current run, which scopes it to the chat.

use std::{
    fs::Permissions,
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use agent_client_protocol_schema::v1::{McpServer, McpServerStdio};
use chanbox_core::{ToolCall, ToolResult, ToolSpec};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use tempfile::TempDir;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::error::AcpError;
use crate::tools::adapt_schema;

pub(super) const SERVER_NAME: &str = "chanbox";
const RELAY_SUBCOMMAND: &str = "acp-tools";
const SOCKET_NAME: &str = "tools.sock";

/// A call of one of the host's tools. Dropping it returns an error to the agent.
pub(super) struct HostToolRequest {
    pub call: ToolCall,
    pub result_sender: oneshot::Sender<ToolResult>,
}

/// Dropping it closes the socket and its connections.
pub(super) struct ToolServer {
    pub requests: mpsc::Receiver<HostToolRequest>,
    pub specs: Vec<ToolSpec>,
    directory: TempDir,
    _accept_task: AbortOnDropHandle<()>,
}

impl ToolServer {
    pub fn bind(specs: &[ToolSpec]) -> Result<Self, AcpError> {
        let directory =
            tempfile::Builder::new().prefix("chanbox-").permissions(Permissions::from_mode(0o700)).tempdir();
        let directory = directory.map_err(|cause| AcpError::CreatePath { path: std::env::temp_dir(), cause })?;
        let path = directory.path().join(SOCKET_NAME);
        let listener = UnixListener::bind(&path).map_err(|cause| AcpError::CreatePath { path, cause })?;
        let (request_sender, requests) = mpsc::channel(1);
        let tools = specs.iter().cloned().map(adapt_schema);
        let tools = tools.map(|spec| model::Tool::new(spec.name, spec.description, spec.parameters)).collect();
        let accept_task = tokio::spawn(accept_connections(listener, ToolHandler { tools, request_sender }));
        Ok(Self { requests, specs: specs.to_vec(), directory, _accept_task: AbortOnDropHandle::new(accept_task) })
    }

    pub fn has_tools(&self, specs: &[ToolSpec]) -> bool {
        specs.iter().all(|spec| self.specs.contains(spec))
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn build_acp_entry(&self, relay_command: PathBuf) -> McpServer {
        let args = vec![RELAY_SUBCOMMAND.into(), self.directory().join(SOCKET_NAME).to_string_lossy().into_owned()];
        McpServer::Stdio(McpServerStdio::new(SERVER_NAME, relay_command).args(args))
    }
}

/// Copies standard input to `socket` and `socket` to standard output, until either ends.
pub async fn relay_acp_tools(socket: &Path) -> io::Result<()> {
    let (mut reader, mut writer) = UnixStream::connect(socket).await?.into_split();
    let mut input = tokio::io::stdin();
    let mut output = tokio::io::stdout();
    tokio::select! {
        result = tokio::io::copy(&mut input, &mut writer) => result?,
        result = tokio::io::copy(&mut reader, &mut output) => result?,
    };
    Ok(())
}

async fn accept_connections(listener: UnixListener, handler: ToolHandler) {
    let mut connections = JoinSet::new();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => return tracing::warn!(%error, "cannot accept the ACP agent's MCP connection"),
        };
        let handler = handler.clone();
        connections.spawn(async move {
            if let Ok(service) = handler.serve(stream.into_split()).await {
                let _ = service.waiting().await;
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

#[derive(Clone)]
struct ToolHandler {
    tools: Arc<[model::Tool]>,
    request_sender: mpsc::Sender<HostToolRequest>,
}

impl ServerHandler for ToolHandler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(SERVER_NAME, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.to_vec()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = ToolCall::new(request.name, request.arguments.unwrap_or_default());
        let (result_sender, result_receiver) = oneshot::channel();
        let exchange = async {
            self.request_sender.send(HostToolRequest { call, result_sender }).await.ok()?;
            result_receiver.await.ok()
        };
        let result = match context.ct.run_until_cancelled(exchange).await.flatten() {
            Some(result) if result.failed => CallToolResult::error(vec![ContentBlock::text(result.content)]),
            Some(result) => CallToolResult::success(vec![ContentBlock::text(result.content)]),
            None => CallToolResult::error(vec![ContentBlock::text("the run has ended; do not repeat the call")]),
        };
        Ok(result.into())
    }
}
