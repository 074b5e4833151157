//! Outbound messages, files, notices and typing indicators.

use chanbox_guest::{
    ActivityState, Delivery, ExecutionEvent, File, Outbound, Phase, Result, deliver_merged,
    http::{Multipart, Request},
    markdown::Styled,
    notice::Notice,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Telegram, api,
    entities::{self, Entity},
    photo::is_photo,
    target::MessageTarget,
    update::MessageId,
};

const MAX_TEXT_LENGTH: usize = 4096;
const MAX_CAPTION_LENGTH: usize = 1024;

enum Piece<'a> {
    Text(&'a Styled),
    File { file: &'a File, caption: Option<&'a Styled> },
}

#[derive(Serialize)]
pub struct TextContent<'a> {
    text: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    entities: Vec<Entity<'a>>,
    link_preview_options: LinkPreview,
}

#[derive(Serialize)]
struct LinkPreview {
    is_disabled: bool,
}

impl Telegram {
    pub fn send_message(&self, message: &Outbound) -> Result<Delivery> {
        let target = MessageTarget::new(&message.destination, &message.thread_id)?;
        let reply_target = target.with_reply(&message.reply_to)?;
        let texts = render_texts(message);
        let (texts, mut caption) = match &*texts {
            [(text, part_count)]
                if !message.files.is_empty() && entities::count_utf16_units(&text.text) <= MAX_CAPTION_LENGTH =>
            {
                (&[][..], Some((text, *part_count)))
            }
            texts => (texts, None),
        };
        let texts = texts.iter().map(|(text, part_count)| (Piece::Text(text), *part_count));
        let files = message.files.iter().map(|file| {
            let (caption, part_count) = caption.take().unzip();
            (Piece::File { file, caption }, 1 + part_count.unwrap_or(0))
        });
        deliver_merged(texts.chain(files), |index, piece| {
            if index == 0
                && let Piece::Text(text) = piece
                && let Some(id) = message.draft_message_id()
            {
                return self.edit_text(&message.destination, &id, text, self.link_previews).map(|()| id);
            }
            let target = if index == 0 { reply_target } else { target };
            let request = match piece {
                Piece::Text(text) => self
                    .build_request("sendMessage")
                    .json(&target.with_content(TextContent::new(text, self.link_previews))),
                Piece::File { file, caption } => self.build_upload_request(target, file, caption)?,
            };
            Ok(api::send_effect_request::<MessageId>(request)?.message_id.to_string())
        })
    }

    fn build_upload_request(
        &self,
        target: MessageTarget<'_>,
        file: &File,
        caption: Option<&Styled>,
    ) -> Result<Request> {
        let (method, field) = if is_photo(file)? { ("sendPhoto", "photo") } else { ("sendDocument", "document") };
        let caption =
            caption.map(|text| json!({ "caption": text.text, "caption_entities": entities::build_entities(text) }));
        let parameters = serde_json::to_value(target.with_content(caption))?;
        // In a multipart form, a non-string parameter is serialized as JSON.
        let form = parameters.as_object().into_iter().flatten().fold(Multipart::new(), |form, (name, value)| {
            form.text(name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        });
        Ok(self.build_request(method).multipart(form.file(field, file)))
    }

    pub fn send_notice(&self, event: &ExecutionEvent, notice: &Notice) -> Result<()> {
        let styled = notice.styled();
        let mut content = serde_json::to_value(TextContent::new(&styled, false))?;
        if notice.buttons.is_empty() {
            // A failure replaces the reply that the user is waiting for.
            content["disable_notification"] = (event.phase != Phase::Failed).into();
        } else {
            let row =
                notice.buttons.iter().map(|button| json!({ "text": button.label, "callback_data": button.value }));
            content["reply_markup"] = json!({ "inline_keyboard": [row.collect::<Value>()] });
        }
        let target = MessageTarget::new(&event.conversation_id, &event.thread_id)?;
        api::send_effect_request::<MessageId>(self.build_request("sendMessage").json(&target.with_content(content)))?;
        Ok(())
    }

    pub fn send_typing(&self, state: &ActivityState) -> Result<()> {
        let target = MessageTarget::new(&state.conversation_id, &state.thread_id)?;
        // A channel's direct messages have no typing indicator.
        if target.direct_messages_topic_id.is_some() {
            return Ok(());
        }
        let typing = target.with_content(json!({ "action": "typing" }));
        api::send_effect_request::<bool>(self.build_request("sendChatAction").json(&typing))?;
        Ok(())
    }
}

impl<'a> TextContent<'a> {
    pub fn new(styled: &'a Styled, link_previews: bool) -> Self {
        let link_preview_options = LinkPreview { is_disabled: !link_previews };
        Self { text: &styled.text, entities: entities::build_entities(styled), link_preview_options }
    }
}

pub fn fits_in_message(text: &str) -> bool {
    entities::count_utf16_units(text) <= MAX_TEXT_LENGTH
}

/// Returns the text of each message, and its number of parts. The manifest's parts are half a message, so that a text
/// with too many entities for one message can be sent as two.
pub fn render_texts(message: &Outbound) -> Vec<(Styled, usize)> {
    let can_merge = |source: &str| {
        fits_in_message(source) && Styled::parse(source, message.format).spans.len() <= entities::MAX_ENTITIES
    };
    message.merge_styled_parts(can_merge, |styled| fits_in_message(&styled.text))
}
