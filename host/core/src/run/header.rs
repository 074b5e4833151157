//! The lines that the host writes around a message. The model trusts them, so no field may inject a line or a separator.

use super::quoting::format_body;
use crate::{
    contract::{Attachment, ChannelName, Message},
    util::is_displayable,
};

pub(super) const SEPARATOR: &str = " · ";
/// The separator's dot, and the characters that resemble it.
const DOTS: &[char] = &['·', '\u{387}', '•', '‧', '∙', '⋅', '・', '･', '᛫', '⸱', '⸳', 'ꞏ', 'ᐧ', '⦁', '\u{10101}'];
const LABELS: [&str; 5] = ["user", "chat", "message", "reply", "thread"];
const MAX_NAME_CHARS: usize = 128;

/// Returns the header line, followed by the message's body if it has one.
pub(super) fn format_input(channel: &ChannelName, message: &Message) -> String {
    let ids = [&message.sender_id, &message.conversation_id, &message.id, &message.reply_to, &message.thread_id];
    let ids = LABELS
        .iter()
        .zip(ids)
        .filter(|(_, id)| !id.is_empty())
        .map(|(label, id)| format!("{label} {}", sanitize_field(id)));
    let fields =
        [channel.to_string(), quote_if_ambiguous(sanitize_name(&message.conversation_type)), format_sender(message)];
    let fields: Vec<_> =
        fields.into_iter().chain(ids).chain([format_content_kind(message)]).filter(|field| !field.is_empty()).collect();

    let sent_at = message.sent_at.filter(|seconds| *seconds > 0);
    let sent_at = sent_at.and_then(|seconds| jiff::Timestamp::from_second(seconds.try_into().ok()?).ok());
    let timestamp = sent_at.map(|time| format!("[{time}] ")).unwrap_or_default();
    match format_body(message).as_str() {
        "" => format!("{timestamp}{}", fields.join(SEPARATOR)),
        text => format!("{timestamp}{}\n\n{text}", fields.join(SEPARATOR)),
    }
}

/// Returns the line that describes an attachment which the model does not receive as a file. `number` counts from 1.
pub(super) fn format_attachment_note(number: usize, attachment: &Attachment, reason: &str) -> String {
    let format_field = |text: &str, absent: &str| match format_label(text) {
        text if text.is_empty() => absent.to_owned(),
        text => text,
    };
    let size = match attachment.size {
        None => "unknown size".to_owned(),
        Some(bytes @ ..1024) => format!("{bytes} B"),
        Some(bytes @ ..1_048_576) => format!("{:.1} KiB", bytes as f64 / 1024.0),
        Some(bytes) => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    };
    let filename = format_field(&attachment.filename, "unnamed");
    let media_type = format_field(&attachment.media_type, "application/octet-stream");
    format!(
        "[attachment {number}: {}]",
        [filename, media_type, size, format_field(reason, "download failed")].join(SEPARATOR)
    )
}

/// Returns `text` as one field of a bracketed note.
pub(super) fn format_label(text: &str) -> String {
    sanitize_name(text).replace(['[', '［'], "(").replace([']', '］'], ")")
}

/// Returns a media type in lower case, without its parameters.
pub(super) fn normalize_media_type(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn format_sender(message: &Message) -> String {
    let display = quote_if_ambiguous(sanitize_name(&message.sender_name));
    match sanitize_name(&message.sender_username) {
        username if username.is_empty() => display,
        username => format!("{display} (@{username})").trim_start().to_owned(),
    }
}

fn format_content_kind(message: &Message) -> String {
    let mut kinds = Vec::from_iter((!message.text.trim().is_empty()).then_some("text"));
    for attachment in &message.attachments {
        let kind = match normalize_media_type(&attachment.media_type).split_once('/') {
            Some(("image", _)) => "image",
            Some(("text", _) | ("application", "pdf")) => "document",
            Some(("audio", _)) => "audio",
            Some(("video", _)) => "video",
            _ => "other",
        };
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    match quote_if_ambiguous(sanitize_name(&message.event_type)) {
        _ if !kinds.is_empty() => kinds.join("+"),
        event if event.is_empty() => "message".to_owned(),
        event => event,
    }
}

/// Quotes a name such as `user 1` or `Test (@admin)`, which would otherwise read as an id or a username.
fn quote_if_ambiguous(name: String) -> String {
    let has_label =
        name.split_once(' ').is_some_and(|(word, _)| LABELS.iter().any(|label| word.eq_ignore_ascii_case(label)));
    if has_label || name.contains("(@") { format!("\"{}\"", name.replace('"', "'")) } else { name }
}

fn sanitize_name(text: &str) -> String {
    let end = text.char_indices().nth(MAX_NAME_CHARS).map_or(text.len(), |(index, _)| index);
    sanitize_field(&text[..end]).trim().to_owned()
}

fn sanitize_field(text: &str) -> String {
    let replace_unsafe = |character: char| match character {
        _ if DOTS.contains(&character) => '-',
        _ if character.is_whitespace() || !is_displayable(character) => ' ',
        _ => character,
    };
    text.chars().map(replace_unsafe).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn create_message() -> Message {
        Message {
            id: "1".into(),
            conversation_id: "7001".into(),
            conversation_type: "private".into(),
            reply_to: "501".into(),
            sender_id: "7002".into(),
            sender_name: "Test".into(),
            sender_username: "test_user".into(),
            sent_at: Some(1_790_000_000),
            text: "hello\n".into(),
            ..Message::default()
        }
    }

    fn format_telegram_input(message: Message) -> String {
        format_input(&"telegram".parse().unwrap(), &message)
    }

    fn create_attachment(media_type: &str) -> Attachment {
        Attachment { media_type: media_type.into(), ..Attachment::default() }
    }

    #[test]
    fn a_header_has_every_field_in_order() {
        let attachments = ["image/png", "Application/PDF; v=1", "image/gif", ""].map(create_attachment).into();
        assert_eq!(
            format_telegram_input(Message { thread_id: "9".into(), attachments, ..create_message() }),
            "[2026-09-21T14:13:20Z] telegram · private · Test (@test_user) · user 7002 · chat 7001 · message 1 \
             · reply 501 · thread 9 · text+image+document+other\n\nhello"
        );
    }

    #[test]
    fn absent_fields_and_impossible_times_are_omitted() {
        let minimal =
            Message { id: "1".into(), sent_at: Some(u64::MAX), event_type: "joined".into(), ..Message::default() };
        assert_eq!(format_telegram_input(minimal), "telegram · message 1 · joined");
    }

    #[test]
    fn a_name_cannot_forge_an_id_or_a_username() {
        for name in ["user 1", "Test (@admin)"] {
            let header = format_telegram_input(Message {
                sender_name: name.into(),
                sender_username: String::new(),
                ..create_message()
            });
            assert!(header.contains(&format!(" · \"{name}\" · user 7002")), "{header}");
        }
    }

    #[test]
    fn a_note_gives_name_type_size_and_reason() {
        let voice = Attachment { filename: "voice.ogg".into(), size: Some(12_595), ..create_attachment("audio/ogg") };
        assert_eq!(format_attachment_note(1, &voice, "why"), "[attachment 1: voice.ogg · audio/ogg · 12.3 KiB · why]");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_field_adds_a_line_a_separator_or_a_note(text in "x[a \n\r·•\\]\\[\u{85}\u{2028}\u{202e}\u{2066}]{0,24}") {
            let text = || text.clone();
            let header = format_telegram_input(Message {
                id: text(), conversation_id: text(), conversation_type: text(), thread_id: text(), reply_to: text(),
                sender_id: text(), sender_name: text(), sender_username: text(), event_type: text(),
                ..Message::default()
            });
            let note = format_attachment_note(1, &Attachment { filename: text(), ..create_attachment(&text()) }, &text());
            prop_assert!(header.chars().chain(note.chars()).all(is_displayable));
            prop_assert_eq!([header.matches(DOTS).count(), note.matches(DOTS).count()], [8, 3]);
            prop_assert_eq!(note.matches(['[', ']']).count(), 2);
        }
    }
}
