//! Outbound messages, notices and typing indicators.

use chanbox_guest::{
    ActivityState, Context, Delivery, ExecutionEvent, Outbound, Result, deliver, host, notice::Notice,
};
use serde_json::json;

use crate::{Matrix, api, content};

pub const SEND_MESSAGE_ENDPOINT: [&str; 2] = ["send", "m.room.message"];

/// 1.5 times the manifest's `activity_interval`.
const TYPING_TIMEOUT_MS: u32 = 15_000;

impl Matrix {
    pub fn send_message(&self, message: &Outbound) -> Result<Delivery> {
        let room = api::validate_room_id(&message.destination)?;
        // Upload first, so that a failed upload posts nothing to the room.
        let files = message.files.iter().map(|file| self.upload_file(file)).collect::<Result<Vec<_>>>()?;
        let parts = message.fenced_parts().into_iter().filter(|part| !part.trim().is_empty());
        let mut draft_id = message.draft_message_id();
        let texts = parts.map(|part| match draft_id.take() {
            Some(id) => (content::build_edit(&id, &part, message.format), Some(id)),
            None => (content::build_text_message(&part, message.format), None),
        });
        deliver(texts.chain(files.into_iter().map(|file| (file, None))), |index, (mut content, edited_id)| {
            if edited_id.is_none() {
                let reply_to = if index == 0 { &*message.reply_to } else { "" };
                content = content::add_relation(content, &message.thread_id, reply_to);
            }
            let id = self.put_event(room, SEND_MESSAGE_ENDPOINT, &message.key_for(index), &content)?;
            Ok(edited_id.unwrap_or(id))
        })
    }

    pub fn redact_draft(&self, draft: &Outbound) -> Result<()> {
        let id = draft.draft_message_id().context("the draft has no message id")?;
        self.put_event(&draft.destination, ["redact", &id], &draft.key_for(0), &json!({}))?;
        Ok(())
    }

    pub fn send_notice(&self, event: &ExecutionEvent, notice: &Notice) -> Result<()> {
        let mut content = content::build_message("m.notice", &notice.to_string());
        if !notice.detail.is_empty() {
            // Code formatting prevents autolinking in the detail.
            let detail = notice.detail.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            content = content::add_html(content, &format!("{} <code>{detail}</code>", notice.headline));
        }
        let content = content::add_relation(content, &event.thread_id, "");
        self.put_event(&event.conversation_id, SEND_MESSAGE_ENDPOINT, &api::generate_transaction_id()?, &content)?;
        Ok(())
    }

    pub fn send_typing(&self, state: &ActivityState) -> Result<()> {
        let bot_id = host::connection()?.account_id;
        let request = self.build_request("PUT", &["rooms", &state.conversation_id, "typing", &bot_id]);
        api::check_response(request.json(&json!({ "typing": state.active, "timeout": TYPING_TIMEOUT_MS })).send()?)?;
        Ok(())
    }
}
