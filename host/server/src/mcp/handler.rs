//! The MCP request handler of one connection.

use std::{borrow::Cow, sync::Arc};

use chanbox_core::{Escaped, JsonObject, ToolOutput};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
        ProtocolVersion, ServerCapabilities, ServerConfig,
    },
    service::{NotificationContext, RequestContext},
};

use super::{
    push,
    session::ClientSession,
    tools::{self, FINISH_TOOL_NAME, NEXT_TOOL_NAME, parse_arguments},
};

const INSTRUCTIONS: &str = "\
Connects you to chats. To serve them, repeat: inbox_next, then channel_send if you have something to say, then \
inbox_finish. channel_list, channel_send and channel_action also work without a claimed item. If a send's error has \
will_resend true, the host sends the rest later, so do not repeat it.";

pub struct Handler {
    session: Arc<ClientSession>,
    /// Protocol versions without `initialize` have no sessions, so all of their clients share this one.
    shared_session: Arc<ClientSession>,
    pushes_items: bool,
}

impl Handler {
    pub fn new(session: Arc<ClientSession>, shared_session: Arc<ClientSession>) -> Self {
        Self { session, shared_session, pushes_items: false }
    }

    /// Creates the handler of a transport that has only one client.
    pub fn for_single_client(session: Arc<ClientSession>, pushes_items: bool) -> Self {
        Self { shared_session: session.clone(), session, pushes_items }
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::builder().enable_tools().build();
        capabilities.experimental = self.pushes_items.then(|| [(push::CAPABILITY.into(), JsonObject::new())].into());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("chanbox", env!("CARGO_PKG_VERSION")))
            .with_instructions(if self.pushes_items { push::INSTRUCTIONS } else { INSTRUCTIONS })
    }

    /// A protocol version without `initialize` has no unsolicited notifications.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        let versions = ProtocolVersion::KNOWN_VERSIONS.iter();
        versions.filter(|version| version.has_initialize() || !self.pushes_items).cloned().collect()
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        if self.pushes_items {
            tokio::spawn(push::push_items(self.session.clone(), context.peer));
        }
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list_tools(self.session.channel_tools())))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let has_session = context.protocol_version().is_none_or(|version| version.has_initialize());
        let session = if has_session { &self.session } else { &self.shared_session };
        let arguments = request.arguments.unwrap_or_default();
        let result = match &*request.name {
            NEXT_TOOL_NAME => async { session.get_next_item(parse_arguments(arguments)?, &context.ct).await }.await,
            FINISH_TOOL_NAME => async { session.finish_item(parse_arguments(arguments)?).await }.await,
            name => {
                let unknown_tool = || format!("there is no tool `{}`", Escaped::truncated(name, 64));
                let tool = session.channel_tools().iter().find(|tool| tool.spec().name == name);
                let tool = tool.ok_or_else(|| ErrorData::invalid_params(unknown_tool(), None))?;
                session.call_tool(&**tool, arguments, &context.ct).await
            }
        };
        Ok(result.unwrap_or_else(|message| tools::build_json_result(ToolOutput::error(message))).into())
    }
}
