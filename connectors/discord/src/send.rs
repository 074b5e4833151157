//! Outbound messages, drafts and notices.

use std::time::Duration;

use chanbox_guest::{
    Delivery, Error, Format, Outbound, Piece, Result, deliver_merged,
    http::{Multipart, Request},
    markdown::Styled,
    notice::Notice,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Discord, api, markup};

pub const MAX_CONTENT_LENGTH: usize = 2000;
/// Reserved for the fences that close and reopen a code block that spans two messages.
const FENCE_OVERHEAD: usize = 50;

const SUPPRESS_EMBEDS: u32 = 1 << 2;
const SUPPRESS_NOTIFICATIONS: u32 = 1 << 12;

const ACTION_ROW: u8 = 1;
const BUTTON: u8 = 2;
const BUTTON_STYLE_SUCCESS: u8 = 3;
const BUTTON_STYLE_DANGER: u8 = 4;

#[derive(Deserialize)]
struct CreatedMessage {
    id: String,
}

impl Discord {
    pub fn send_message(&self, message: &Outbound) -> Result<Delivery> {
        if !message.thread_id.is_empty() {
            return Err(Error::failed(
                "`thread_id` is not supported: a Discord thread is a channel, so pass its id as the destination",
            ));
        }
        let contents = render_contents(message);
        let texts = contents.iter().map(|(content, part_count)| (Piece::Text(content), *part_count));
        let files = message.files.iter().map(|file| (Piece::File(file), 1));
        let mut delay = Duration::ZERO;
        deliver_merged(texts.chain(files), |index, piece| {
            std::thread::sleep(delay);
            let response = api::send_request(match piece {
                Piece::Text(content) => build_text_request(message, index, content, self.get_message_flags())?,
                // The egress gate cannot inspect `payload_json`, so a file is sent without it.
                Piece::File(file) => api::build_channel_request("POST", &message.destination, "/messages")?.multipart(
                    Multipart::new()
                        .text("nonce", message.key_for(index))
                        .text("enforce_nonce", "true")
                        .file("files[0]", file),
                ),
            })?;
            delay = api::get_rate_limit_delay(&response);
            Ok(response.receipt::<CreatedMessage>()?.id)
        })
    }

    pub fn get_message_flags(&self) -> u32 {
        if self.link_previews { 0 } else { SUPPRESS_EMBEDS }
    }
}

/// Embeds are always suppressed, so that Discord never fetches an incomplete URL.
pub fn update_draft(draft: &Outbound) -> Result<()> {
    let Some(text) = draft.parts.first() else { return Ok(()) };
    // If escapes exceed the limit, the draft keeps its previous text.
    let Some(content) = render_within_limit(text, draft.format) else { return Ok(()) };
    api::send_request(build_text_request(draft, 0, &content, SUPPRESS_EMBEDS)?).map(drop)
}

/// Builds the request for the message at `index`. The first one is the reply, and replaces the draft if there is one.
fn build_text_request(message: &Outbound, index: usize, content: &str, flags: u32) -> Result<Request> {
    let mut body = build_message_body(content, flags);
    if index == 0
        && let Some(id) = message.draft_message_id()
    {
        return Ok(api::build_channel_request("PATCH", &message.destination, &format!("/messages/{id}"))?.json(&body));
    }
    body["nonce"] = message.key_for(index).into();
    body["enforce_nonce"] = true.into();
    if index == 0 && !message.reply_to.is_empty() {
        let id = api::validate_id("`reply_to`", &message.reply_to)?;
        body["message_reference"] = json!({ "message_id": id, "fail_if_not_exists": false });
    }
    Ok(api::build_channel_request("POST", &message.destination, "/messages")?.json(&body))
}

pub fn send_notice(channel: &str, notice: &Notice) -> Result<()> {
    let content = markup::render_markup(&notice.styled());
    let mut body = build_message_body(
        &content,
        SUPPRESS_EMBEDS | if notice.buttons.is_empty() { SUPPRESS_NOTIFICATIONS } else { 0 },
    );
    if !notice.buttons.is_empty() {
        let buttons = notice.buttons.iter().map(|button| {
            let style = if button.allow { BUTTON_STYLE_SUCCESS } else { BUTTON_STYLE_DANGER };
            json!({ "type": BUTTON, "style": style, "label": button.label, "custom_id": button.value })
        });
        body["components"] = json!([{ "type": ACTION_ROW, "components": buttons.collect::<Value>() }]);
    }
    api::send_request(api::build_channel_request("POST", channel, "/messages")?.json(&body))?;
    Ok(())
}

/// Builds a message body in which no mention notifies a user.
pub fn build_message_body(content: &str, flags: u32) -> Value {
    json!({ "content": content, "flags": flags, "allowed_mentions": { "replied_user": false } })
}

/// Returns `None` if the markup exceeds the message limit.
pub fn render_within_limit(text: &str, format: Format) -> Option<String> {
    Styled::parse_within(text, format, fits_in_message).as_ref().map(markup::render_markup)
}

fn fits_in_message(styled: &Styled) -> bool {
    measure_markup(styled) <= MAX_CONTENT_LENGTH
}

fn measure_markup(styled: &Styled) -> usize {
    markup::count_utf16_units(&markup::render_markup(styled))
}

/// Returns the content of each message, and the number of non-blank parts in it. Adjacent parts are merged while they
/// fit as escaped plain text, which is the fallback for Markdown that exceeds the limit after conversion.
fn render_contents(message: &Outbound) -> Vec<(String, usize)> {
    let max_length = MAX_CONTENT_LENGTH - if message.format == Format::Markdown { FENCE_OVERHEAD } else { 0 };
    let can_merge = |source: &str| measure_markup(&Styled::plain(source)) <= max_length;
    let messages = message.merge_styled_parts(can_merge, fits_in_message).into_iter();
    messages.map(|(styled, part_count)| (markup::render_markup(&styled), part_count)).collect()
}
