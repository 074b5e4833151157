//! Outbound messages, drafts and notices.

use chanbox_guest::{Delivery, Error, ExecutionEvent, Outbound, Result, deliver, markdown::Styled, notice::Notice};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{Slack, api, blocks, files};

/// Padding a table's cells can lengthen a part beyond the manifest's `parts.size`, which a block allows.
const MAX_BLOCK_CHARS: usize = 8000;

enum Piece {
    Text(Styled),
    /// The id of a file that is uploaded but not yet shared.
    File(String),
}

impl Slack {
    /// Ignores `reply_to`, because Slack's only form of reply is a thread.
    pub fn send_message(&self, message: &Outbound) -> Result<Delivery> {
        let channel = &*message.destination;
        let thread = &*message.thread_id;
        if let Some(file) = message.files.iter().find(|file| file.size == 0) {
            return Err(Error::failed(format!("file {:?} is empty, and Slack rejects empty files", file.filename)));
        }
        // Upload first, so that a failed upload posts nothing to the conversation.
        let uploads = message.files.iter().map(files::upload_file).collect::<Result<Vec<_>>>()?;
        let texts = split_text(message).into_iter().map(Piece::Text);
        deliver(texts.chain(uploads.into_iter().map(Piece::File)), |index, piece| match piece {
            Piece::Text(text) if let (0, Some(ts)) = (index, message.draft_message_id()) => {
                self.finish_draft(channel, ts, &text)
            }
            Piece::Text(text) => self.post_message(channel, thread, blocks::build_content(&text)),
            Piece::File(id) => {
                let arguments = add_thread(json!({ "channel_id": channel, "files": [{ "id": id }] }), thread);
                api::send_effect_request::<IgnoredAny>("files.completeUploadExternal", &arguments).map(|_| id)
            }
        })
    }

    pub fn show_draft(&self, draft: &Outbound) -> Result<()> {
        let Some(text) = split_text(draft).into_iter().next() else { return Ok(()) };
        // A draft has no links, so that Slack never fetches an incomplete URL.
        let content = blocks::build_content_without_links(&text);
        match draft.draft_message_id() {
            Some(ts) => update_message(&draft.destination, &ts, content),
            None => self.post_message(&draft.destination, &draft.thread_id, content).map(drop),
        }
    }

    /// Edits the draft `ts` to the final `text`. If that fails, the host posts the text and deletes the draft.
    fn finish_draft(&self, channel: &str, ts: String, text: &Styled) -> Result<String> {
        let content = self.build_edit_content(text);
        if content != blocks::build_content(text) {
            return Err(Error::failed(
                "a text with links must be a new message, because an edit cannot disable previews",
            ));
        }
        update_message(channel, &ts, content).map(|()| ts)
    }

    pub fn send_notice(&self, event: &ExecutionEvent, notice: &Notice) -> Result<()> {
        let mut content = blocks::build_content(&notice.styled());
        if !notice.buttons.is_empty()
            && let Some(block_list) = content["blocks"].as_array_mut()
        {
            block_list.push(blocks::build_actions_block(&notice.buttons));
        }
        self.post_message(&event.conversation_id, &event.thread_id, content)?;
        Ok(())
    }

    /// `chat.update` has no option to disable link previews. Unless they are enabled, its content therefore has no links.
    pub fn build_edit_content(&self, text: &Styled) -> Value {
        if self.link_previews { blocks::build_content(text) } else { blocks::build_content_without_links(text) }
    }

    fn post_message(&self, channel: &str, thread: &str, mut content: Value) -> Result<String> {
        #[derive(Deserialize)]
        struct PostMessageResponse {
            ts: String,
        }
        content["channel"] = channel.into();
        content["unfurl_links"] = self.link_previews.into();
        content["unfurl_media"] = self.link_previews.into();
        Ok(api::send_effect_request::<PostMessageResponse>("chat.postMessage", &add_thread(content, thread))?.ts)
    }
}

pub fn update_message(channel: &str, ts: &str, mut content: Value) -> Result<()> {
    content["channel"] = channel.into();
    content["ts"] = ts.into();
    api::send_effect_request::<IgnoredAny>("chat.update", &content).map(drop)
}

pub fn delete_message(channel: &str, ts: &str) -> Result<()> {
    api::send_effect_request::<IgnoredAny>("chat.delete", &json!({ "channel": channel, "ts": ts })).map(drop)
}

fn split_text(message: &Outbound) -> Vec<Styled> {
    message.styled_parts(|text| text.chars().count() <= MAX_BLOCK_CHARS)
}

fn add_thread(mut arguments: Value, thread: &str) -> Value {
    if !thread.is_empty() {
        arguments["thread_ts"] = thread.into();
    }
    arguments
}
