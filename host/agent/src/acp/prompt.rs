//! Builds the content of a prompt: the instructions, the earlier conversation and the input.

use std::path::Path;

use agent_client_protocol_schema::v1::{ContentBlock, ImageContent, ResourceLink};
use base64::{Engine, prelude::BASE64_STANDARD};
use chanbox_core::{File, History, Part, Row, Run, ToolCall, Turn};
use serde_json::{Value, json};
use url::Url;

use super::{AcpConfig, error::AcpError, tool_server::SERVER_NAME};
use crate::{context::ProviderState, tools::SEND_TOOL};

const MAX_HISTORY_BYTES: usize = 32 << 10;
const HISTORY_HEADER: &str = "[host] The latest earlier messages of this conversation follow as JSON lines, for context \
only. Do not act on them again.";
const ATTACHMENTS_DIRECTORY: &str = "attachments";
const MAX_FILENAME_CHARS: usize = 100;

pub(super) fn build_instructions(config: &AcpConfig, run: &dyn Run, has_workspace: bool) -> String {
    let mut tool_note = format!("The channel tools are those of the MCP server `{SERVER_NAME}`.");
    if has_workspace {
        let session_id = run.transcript().session_id();
        tool_note += &format!(
            " Your working directory is chats/{session_id}/ in the workspace, so attach a FILE in it as chats/{session_id}/FILE."
        );
    }
    let paragraphs = config.system_prompt.as_deref().into_iter().chain([run.instructions(), tool_note.as_str()]);
    Vec::from_iter(paragraphs).join("\n\n")
}

/// Returns the end of the conversation before the current input, for a session that the agent could not resume.
pub(super) fn format_history(history: &History) -> Option<String> {
    let (_current_input, earlier_rows) = history.rows.split_last()?;
    let summary = history.summary.as_deref().map(|summary| json!({"summary": summary}));
    let mut total_bytes = 0;
    let entries = earlier_rows.iter().rev().filter_map(|row| describe_row(row)).chain(summary);
    let mut lines: Vec<_> = entries
        .map(|entry| entry.to_string())
        .filter(|line| line.len() <= MAX_HISTORY_BYTES)
        .take_while(|line| {
            total_bytes += line.len();
            total_bytes <= MAX_HISTORY_BYTES
        })
        .collect();
    lines.reverse();
    (!lines.is_empty()).then(|| format!("{HISTORY_HEADER}\n{}", lines.join("\n")))
}

fn describe_row(row: &Row) -> Option<Value> {
    match &row.turn {
        Turn::User(parts) => {
            let texts = parts.iter().map(|part| if let Part::Text(text) = part { text.as_str() } else { "[a file]" });
            Some(json!({"user": Vec::from_iter(texts).join("\n")}))
        }
        Turn::Assistant { text, calls } if !ProviderState::is_final_text_send(row) => {
            let sends = calls.iter().filter(|call| call.name == SEND_TOOL).map(|call| call.arguments.as_str());
            let text = Vec::from_iter([text.as_str()].into_iter().chain(sends)).join("\n");
            (!text.trim().is_empty()).then(|| json!({"assistant": text.trim()}))
        }
        _ => None,
    }
}

/// A file that the agent cannot take inline is saved under `directory` and linked, which every agent supports.
pub(super) async fn convert_input(
    parts: &[Part],
    directory: &Path,
    accepts_images: bool,
) -> Result<Vec<ContentBlock>, AcpError> {
    let mut blocks = Vec::with_capacity(parts.len());
    for part in parts {
        blocks.push(match part {
            Part::Text(text) => text.as_str().into(),
            Part::Image(file) if accepts_images => {
                ContentBlock::Image(ImageContent::new(BASE64_STANDARD.encode(&file.bytes), &file.media_type))
            }
            Part::Image(file) | Part::Document(file) => save_file(file, directory).await?,
        });
    }
    Ok(blocks)
}

async fn save_file(file: &File, directory: &Path) -> Result<ContentBlock, AcpError> {
    let name = format!("{}-{}", ToolCall::new_id(), sanitize_filename(&file.filename));
    let directory = directory.join(ATTACHMENTS_DIRECTORY);
    let path = directory.join(&name);
    let uri = Url::from_file_path(&path).expect("the working directory is absolute");
    let write_file = async {
        tokio::fs::create_dir_all(&directory).await?;
        tokio::fs::write(&path, &file.bytes).await
    };
    write_file.await.map_err(|cause| AcpError::CreatePath { path, cause })?;
    Ok(ContentBlock::ResourceLink(ResourceLink::new(name, uri).mime_type(file.media_type.clone())))
}

/// The name is the sender's. Its end is kept, because that has the extension.
fn sanitize_filename(filename: &str) -> String {
    let excess_count = filename.chars().count().saturating_sub(MAX_FILENAME_CHARS);
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || matches!(character, '.' | '-');
    filename.chars().skip(excess_count).map(|character| if is_allowed(character) { character } else { '_' }).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use chanbox_core::RowId;

    use super::*;

    #[test]
    fn history_has_the_newest_rows_that_fit_without_the_current_input() {
        let texts = ["a".repeat(20 << 10), "b".repeat(20 << 10), "c".repeat(40 << 10), "d".into(), "current".into()];
        let rows = texts.map(|text| Arc::new(Row::new(RowId(1), Turn::User(vec![Part::Text(text)]))));
        let formatted = format_history(&History { summary: None, rows: rows.to_vec() }).unwrap();
        let prefixes: Vec<_> = formatted.lines().skip(1).map(|line| &line[..10]).collect();
        assert_eq!(prefixes, [r#"{"user":"b"#, r#"{"user":"d"#]);
        assert_eq!(format_history(&History { summary: None, rows: rows[4..].to_vec() }), None);
    }

    #[tokio::test]
    async fn document_is_saved_inside_the_working_directory() {
        let directory = tempfile::tempdir().unwrap();
        let file = File { filename: "../a b.pdf".into(), media_type: "application/pdf".into(), bytes: "%PDF".into() };
        let blocks = convert_input(&[Part::Document(file)], directory.path(), true).await.unwrap();
        let [ContentBlock::ResourceLink(link)] = &blocks[..] else { panic!("{blocks:?}") };
        let path = Url::parse(&link.uri).unwrap().to_file_path().unwrap();
        assert_eq!(path.parent().unwrap(), directory.path().join(ATTACHMENTS_DIRECTORY));
        assert!(link.name.ends_with("-.._a_b.pdf"), "{}", link.name);
        assert_eq!(std::fs::read(path).unwrap(), b"%PDF");
    }
}
