//! Flattens a rich message to text. Its blocks are read as untyped JSON, so that a block type that Telegram adds later
//! still yields its text.

use serde_json::Value;

/// The fields of a block that contain text or other blocks, in display order.
const BLOCK_CONTENT_FIELDS: [&str; 7] = ["summary", "text", "expression", "blocks", "buttons", "caption", "credit"];
/// The block types that hold one file, in the field of the same name.
const MEDIA_BLOCK_TYPES: [&str; 6] = ["animation", "audio", "document", "photo", "video", "voice_note"];

#[derive(Default)]
pub struct FlatMessage<'a> {
    pub text: String,
    /// The block type and the file object of each media block.
    pub files: Vec<(&'a str, &'a Value)>,
    pub mentioned_usernames: Vec<&'a str>,
    pub mentioned_user_ids: Vec<i64>,
}

impl<'a> FlatMessage<'a> {
    pub fn from_blocks(blocks: &'a Value) -> Self {
        let mut message = Self::default();
        message.text = message.format_blocks(blocks);
        message
    }

    fn format_blocks(&mut self, blocks: &'a Value) -> String {
        join_non_empty(as_slice(blocks).iter().map(|block| self.format_block(block)), "\n")
    }

    fn format_block(&mut self, block: &'a Value) -> String {
        let kind = block["type"].as_str().unwrap_or_default();
        if MEDIA_BLOCK_TYPES.contains(&kind) {
            self.files.push((kind, &block[kind]));
        }
        let body = match kind {
            "list" => join_non_empty(as_slice(&block["items"]).iter().map(|item| self.format_list_item(item)), "\n"),
            "table" => join_non_empty(as_slice(&block["cells"]).iter().map(|row| self.format_table_row(row)), "\n"),
            "map" => format!("[location {}, {}]", block["location"]["latitude"], block["location"]["longitude"]),
            "divider" => "---".to_owned(),
            _ => String::new(),
        };
        let fields = BLOCK_CONTENT_FIELDS.map(|name| match name {
            "blocks" | "buttons" => self.format_blocks(&block[name]),
            _ => self.format_text(&block[name]),
        });
        let text = join_non_empty([body].into_iter().chain(fields), "\n");
        match kind {
            "pre" => format!("```{}\n{text}\n```", block["language"].as_str().unwrap_or_default()),
            "blockquote" | "expandable_blockquote" | "pullquote" => format!("> {}", text.replace('\n', "\n> ")),
            _ => text,
        }
    }

    fn format_list_item(&mut self, item: &'a Value) -> String {
        let checkbox = match (item["has_checkbox"] == true, item["is_checked"] == true) {
            (false, _) => "",
            (true, false) => "[ ] ",
            (true, true) => "[x] ",
        };
        let content = self.format_blocks(&item["blocks"]).replace('\n', "\n  ");
        format!("{} {checkbox}{content}", item["label"].as_str().unwrap_or("-"))
    }

    fn format_table_row(&mut self, row: &'a Value) -> String {
        as_slice(row).iter().map(|cell| self.format_text(&cell["text"])).collect::<Vec<_>>().join(" | ")
    }

    /// Formats a `RichText`: a string, an array of rich texts, or an object that wraps one.
    pub fn format_text(&mut self, text: &'a Value) -> String {
        let fields = match text {
            Value::String(text) => return text.clone(),
            Value::Array(texts) => return texts.iter().map(|text| self.format_text(text)).collect(),
            Value::Object(fields) => fields,
            _ => return String::new(),
        };
        let command_target = text["bot_command"].as_str().and_then(|command| Some(command.split_once('@')?.1));
        let username = text["username"].as_str().map(|username| username.trim_start_matches('@'));
        self.mentioned_usernames.extend(username.or(command_target));
        self.mentioned_user_ids.extend(text["user"]["id"].as_i64());
        let content = ["text", "alternative_text", "expression", "button"].iter().find_map(|name| fields.get(*name));
        let label = content.map(|content| self.format_text(content)).unwrap_or_default();
        match text["url"].as_str() {
            Some(url) if url != label => format!("{label} ({url})"),
            _ => label,
        }
    }
}

fn as_slice(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn join_non_empty(texts: impl Iterator<Item = String>, separator: &str) -> String {
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(separator)
}
