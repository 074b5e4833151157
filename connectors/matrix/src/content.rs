//! Builds the content of outbound messages.

use chanbox_guest::{Format, markdown};
use serde_json::{Value, json};

/// The event limit of 65,536 bytes, minus space for a relation and for the fields that the server adds.
const MAX_CONTENT_BYTES: usize = 61_000;
/// The maximum length of the fallback body for clients that do not support edits.
const MAX_FALLBACK_CHARS: usize = 500;

/// Without `m.mentions`, older servers and clients notify every user named in `body`, including `@room`.
pub fn build_message(msgtype: &str, body: &str) -> Value {
    json!({ "msgtype": msgtype, "body": body, "m.mentions": {} })
}

pub fn build_text_message(text: &str, format: Format) -> Value {
    let plain = build_message("m.text", text);
    match format {
        Format::Plain => plain,
        Format::Markdown => add_html(plain, markdown::to_html(text).trim_end()),
    }
}

/// Builds the content that replaces the text of the event `id`. The event keeps its reply and thread relation.
pub fn build_edit(id: &str, text: &str, format: Format) -> Value {
    let fallback: String = "* ".chars().chain(text.chars().take(MAX_FALLBACK_CHARS)).collect();
    let mut content = build_message("m.text", &fallback);
    content["m.new_content"] = build_text_message(text, format);
    content["m.relates_to"] = json!({ "rel_type": "m.replace", "event_id": id });
    content
}

/// Adds `html` as the formatted body, unless the content would exceed `MAX_CONTENT_BYTES`.
pub fn add_html(plain: Value, html: &str) -> Value {
    let mut formatted = plain.clone();
    formatted["format"] = "org.matrix.custom.html".into();
    formatted["formatted_body"] = html.into();
    if formatted.to_string().len() <= MAX_CONTENT_BYTES { formatted } else { plain }
}

/// Adds the relation for `thread` and `reply_to`, either of which may be empty.
pub fn add_relation(mut content: Value, thread: &str, reply_to: &str) -> Value {
    content["m.relates_to"] = match (thread, reply_to) {
        ("", "") => return content,
        ("", _) => json!({ "m.in_reply_to": { "event_id": reply_to } }),
        // A client without thread support displays this as a reply to the thread root.
        _ => json!({
            "rel_type": "m.thread",
            "event_id": thread,
            "m.in_reply_to": { "event_id": if reply_to.is_empty() { thread } else { reply_to } },
            "is_falling_back": reply_to.is_empty(),
        }),
    };
    content
}
