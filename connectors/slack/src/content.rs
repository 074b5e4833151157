//! Extracts plain text from the parts of a message: its text, blocks and secondary attachments.

use serde_json::Value;

use crate::{
    event::{SecondaryAttachment, SlackMessage},
    markup,
};

/// Returns `text` followed by the message's pasted tables, which Slack omits from its text.
pub fn append_tables(text: String, message: &SlackMessage) -> String {
    let own_attachments = message.attachments.iter().filter(|attachment| !attachment.is_message());
    let blocks = message.blocks.iter().chain(own_attachments.flat_map(|attachment| &attachment.blocks));
    join_nonempty([text].into_iter().chain(blocks.filter(|block| is_table(block)).map(render_block)), "\n\n")
}

/// Returns the whole content of a quoted `message`. An app's message, such as an alert, often has all of it in blocks
/// or secondary attachments.
pub fn describe_message(message: &SlackMessage) -> String {
    let attachments = message.attachments.iter().map(describe_attachment);
    let files = message.files.iter().map(|file| format!("[file {}]", file.name));
    join_nonempty([describe_body(&message.text, &message.blocks)].into_iter().chain(attachments).chain(files), "\n")
}

pub fn describe_attachment(attachment: &SecondaryAttachment) -> String {
    let headings = [&attachment.pretext, &attachment.title].into_iter().flatten().map(|text| markup::decode_text(text));
    let body = describe_body(attachment.text.as_deref().unwrap_or_default(), &attachment.blocks);
    let fields = attachment.fields.iter().map(|field| {
        let parts = ["title", "value"].map(|key| markup::decode_text(field[key].as_str().unwrap_or_default()));
        join_nonempty(parts, ": ")
    });
    join_nonempty(headings.chain([body]).chain(fields), "\n")
}

/// `text` is the fallback for `blocks`: equivalent to a `rich_text` block, but often only a summary of the others.
fn describe_body(text: &str, blocks: &[Value]) -> String {
    let text = markup::decode_text(text);
    let additional_blocks = blocks.iter().filter(|block| text.is_empty() || block["type"] != "rich_text");
    let block_texts: Vec<_> = additional_blocks.map(render_block).filter(|block_text| *block_text != text).collect();
    join_nonempty([text].into_iter().chain(block_texts), "\n")
}

pub fn join_nonempty(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

fn is_table(block: &Value) -> bool {
    block["rows"].is_array()
}

/// Renders a block, an element or a table cell. The JSON parser's depth limit bounds the recursion.
fn render_block(block: &Value) -> String {
    let get_text = |key: &str| block[key].as_str().unwrap_or_default();
    let render_children = |key: &'static str| block[key].as_array().into_iter().flatten().map(render_block);
    match get_text("type") {
        _ if is_table(block) => render_table(&block["rows"]),
        "mrkdwn" => markup::decode_text(get_text("text")),
        "link" if ["", get_text("url")].contains(&get_text("text")) => get_text("url").to_owned(),
        "link" => format!("{} ({})", get_text("text"), get_text("url")),
        "user" => format!("@{}", get_text("user_id")),
        "channel" => format!("#{}", get_text("channel_id")),
        "emoji" => format!(":{}:", get_text("name")),
        "rich_text_section" | "rich_text_quote" | "rich_text_preformatted" => render_children("elements").collect(),
        "actions" => String::new(),
        _ => {
            let text =
                if block["text"].is_object() { render_block(&block["text"]) } else { get_text("text").to_owned() };
            join_nonempty([text].into_iter().chain(render_children("fields")).chain(render_children("elements")), "\n")
        }
    }
}

/// Renders `rows` as a Markdown table whose header is the first row.
fn render_table(rows: &Value) -> String {
    let render_cell = |cell| format!(" {} |", render_block(cell).replace('|', "\\|").replace('\n', " "));
    let mut lines = Vec::new();
    for cells in rows.as_array().into_iter().flatten().filter_map(Value::as_array) {
        lines.push(format!("|{}", cells.iter().map(render_cell).collect::<String>()));
        if lines.len() == 1 {
            lines.push(format!("|{}", "---|".repeat(cells.len())));
        }
    }
    lines.join("\n")
}
