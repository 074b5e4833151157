//! The tool with which a model reads an attachment that its input does not contain in full.

use serde::Deserialize;
use serde_json::json;

use super::{
    attachments::{OVER_QUOTA, fetch_attachment, is_over_file_quota},
    context::RunContext,
    text_files::decode_text,
};
use crate::{
    contract::{Capability, ChannelError},
    model::{ToolCall, ToolOutput, ToolSpec},
    util::{MAX_INLINE_TEXT_BYTES, MAX_INPUT_FILE_BYTES},
};

pub(super) const ATTACHMENT_TOOL: &str = "read_attachment";

#[derive(Deserialize)]
struct Arguments {
    number: usize,
    offset: Option<usize>,
}

/// Returns the tool's definition if the run's message has an attachment that was not passed to the model as a file.
pub(super) fn build_attachment_spec(context: &RunContext, file_count: usize) -> Option<ToolSpec> {
    let is_useful = context.message.attachments.len() > file_count
        && context.lease.channel.supports(Capability::FetchAttachment)
        && context.services.tools.find_tool(ATTACHMENT_TOOL, true).is_none();
    is_useful.then(|| {
        ToolSpec::with_properties(
            ATTACHMENT_TOOL,
            "Reads an attachment of the latest event that was not shown in full. Text is returned in pages. Any other \
             file is saved in the workspace for other tools, if there is a workspace.",
            json!({
                "number": {"type": "integer", "description": "The number in the attachment's note."},
                "offset": {"type": "integer", "description": "The offset of the page, from the note or the last page."},
            }),
            &["number"],
        )
    })
}

/// Reads only what the sender attached, so it needs no approval, and a requeued run may repeat it.
pub(super) async fn call_attachment_tool(context: &RunContext, call: &ToolCall) -> ToolOutput {
    read_attachment(context, call).await.map_or_else(|error| ToolOutput::error(error.message), ToolOutput::ok)
}

async fn read_attachment(context: &RunContext, call: &ToolCall) -> Result<serde_json::Value, ChannelError> {
    let Arguments { number, offset } = serde_json::from_str(&call.arguments)
        .map_err(|error| ChannelError::invalid(format!("invalid arguments for {ATTACHMENT_TOOL}: {error}")))?;
    if is_over_file_quota(context) {
        return Err(ChannelError::invalid(OVER_QUOTA));
    }
    let index = number.wrapping_sub(1);
    let file = fetch_attachment(context, index, MAX_INPUT_FILE_BYTES).await?;
    let dispatcher = &context.services.dispatcher;
    if let Some(text) = decode_text(&context.message.attachments[index], &file) {
        // A page boundary must not split a secret, so the whole text is masked first.
        let text = dispatcher.guard().mask_str(&text).into_owned();
        let start = text.floor_char_boundary(offset.unwrap_or_default());
        let end = text.floor_char_boundary(start + MAX_INLINE_TEXT_BYTES);
        return Ok(json!({"text": text[start..end], "next_offset": (end < text.len()).then_some(end)}));
    }
    let Some(workspace) = dispatcher.workspace().cloned() else {
        return Err(ChannelError::invalid(format!("attachment {number} is not text, and no `workspace` is set")));
    };
    let session = context.lease.session().clone();
    let name = format!("{}-{number}", context.item_id());
    let saving = tokio::task::spawn_blocking(move || workspace.save_file(&session, &name, &file));
    let saved = saving.await.unwrap_or_else(|error| Err(error.into()));
    let path = saved.map_err(|error| ChannelError::failed(format!("cannot save attachment {number}: {error}")))?;
    Ok(json!({"workspace_path": path}))
}
