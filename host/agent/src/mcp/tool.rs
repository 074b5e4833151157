//! One of a server's tools.

use std::sync::Arc;

use async_trait::async_trait;
use chanbox_core::{CallContext, ChannelError, JsonObject, Outcome, Tool, ToolOutput, ToolSpec};
use rmcp::{
    ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam, ContentBlock,
        ResourceContents, ServerResult,
    },
    service::PeerRequestOptions,
};

use super::client::{McpClient, describe_error};

/// A larger result would leave too little of most models' context for the conversation.
const MAX_RESULT_BYTES: usize = 256 << 10;

pub(super) struct RemoteTool {
    pub client: Arc<McpClient>,
    pub remote_name: String,
    pub spec: ToolSpec,
}

#[async_trait]
impl Tool for RemoteTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn requires_approval(&self) -> bool {
        !self.client.config.auto_approve.contains(&self.remote_name)
    }

    async fn call(&self, arguments: JsonObject, context: &CallContext) -> ToolOutput {
        self.send_call(arguments, context).await.map_or_else(ToolOutput::from, convert_result)
    }
}

impl RemoteTool {
    async fn send_call(&self, arguments: JsonObject, context: &CallContext) -> Result<CallToolResult, ChannelError> {
        let build_error =
            |reason: String| ChannelError::failed(format!("MCP server `{}`: {reason}", self.client.config.name));
        let build_unknown_error = |reason: String| build_error(reason).with_outcome(Outcome::Unknown);

        let peer = context.cancel.run_until_cancelled(self.client.get_peer()).await;
        let peer =
            peer.ok_or_else(|| build_error("cancelled".into()))?.map_err(|error| build_error(error.to_string()))?;
        let call = CallToolRequest::new(CallToolRequestParams::new(self.remote_name.clone()).with_arguments(arguments));
        let request =
            peer.send_request_with_option(call.into(), PeerRequestOptions::with_timeout(self.client.config.timeout));
        let request = request.await.map_err(|error| build_error(error.to_string()))?;
        let id = request.id.clone();
        match context.cancel.run_until_cancelled(request.await_response()).await {
            Some(Ok(ServerResult::CallToolResult(result))) => Ok(result),
            Some(Ok(_)) => Err(build_unknown_error("the response is not a tool result".into())),
            Some(Err(ServiceError::McpError(error))) => {
                Err(build_error(error.message.into()).with_outcome(Outcome::Refused))
            }
            Some(Err(error)) => Err(build_unknown_error(describe_error(&self.client.config, &error))),
            None => {
                let _ = peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await;
                Err(build_unknown_error("cancelled".into()))
            }
        }
    }
}

/// Converts `result` to text, with a note for other content. An oversized result is rejected, because truncation
/// could split a credential and so hide it from the guard.
fn convert_result(result: CallToolResult) -> ToolOutput {
    let texts = result.content.into_iter().map(|block| match block {
        ContentBlock::Text(content) => content.text,
        ContentBlock::ResourceLink(link) => link.uri,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[a file is omitted here]".into(),
        },
        _ => "[an image or audio is omitted here]".into(),
    });
    let mut text = Vec::from_iter(texts).join("\n");
    if text.is_empty()
        && let Some(structured) = result.structured_content
    {
        text = structured.to_string();
    }
    if text.len() > MAX_RESULT_BYTES {
        let size = text.len();
        return ToolOutput::error(format!(
            "the tool ran, but its result of {size} bytes exceeds the limit of {MAX_RESULT_BYTES}; request less data"
        ));
    }
    ToolOutput { value: text.into(), failed: result.is_error == Some(true) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn convert_json(result: serde_json::Value) -> ToolOutput {
        convert_result(serde_json::from_value(result).unwrap())
    }

    #[test]
    fn every_kind_of_result_becomes_text() {
        let mixed = json!([{"type": "text", "text": "a"}, {"type": "image", "data": "", "mimeType": "image/png"}]);
        assert_eq!(convert_json(json!({"content": mixed})), ToolOutput::ok("a\n[an image or audio is omitted here]"));
        assert_eq!(convert_json(json!({"content": [], "structuredContent": {"n": 1}})), ToolOutput::ok(r#"{"n":1}"#));
        assert!(convert_json(json!({"content": [], "isError": true})).failed);
    }

    #[test]
    fn oversized_result_is_rejected_not_truncated() {
        let output = convert_json(json!({"content": [{"type": "text", "text": "x".repeat(MAX_RESULT_BYTES + 1)}]}));
        assert!(output.failed && !output.value.to_string().contains("xx"));
    }
}
