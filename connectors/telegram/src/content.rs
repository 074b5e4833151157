//! Extracts a message's text, attachments and quote.

use chanbox_guest::{Attachment, Quote};

use crate::{
    entities, media,
    rich_message::FlatMessage,
    update::{Message, MessageOrigin, TextQuote},
};

/// Returns the text that the user wrote, or an empty string, and the attachments.
pub fn extract_content(message: &Message) -> (String, Vec<Attachment>) {
    match &message.rich_message {
        Some(rich_message) => {
            let FlatMessage { text, files, .. } = FlatMessage::from_blocks(&rich_message["blocks"]);
            (text, files.into_iter().filter_map(|(kind, file)| media::convert_block_file(kind, file)).collect())
        }
        None => (
            entities::append_link_urls(&message.text, &message.entities),
            Vec::from_iter(media::extract_attachment(message)),
        ),
    }
}

/// Returns a text description of a message that has no text.
pub fn describe_content(message: &Message) -> Option<String> {
    let description = if let Some(sticker) = &message.sticker {
        format!("sticker {}", sticker.emoji.as_deref().unwrap_or_default())
    } else if let Some(voice) = &message.voice {
        format!("voice note, {} s", voice.duration)
    } else if let Some(location) = &message.location {
        let venue = message.venue.as_ref().map(|venue| format!(": {}, {}", venue.title, venue.address));
        format!("location {}, {}{}", location.latitude, location.longitude, venue.unwrap_or_default())
    } else if let Some(contact) = &message.contact {
        format!("contact {}: {} {}", contact.phone_number, contact.first_name, contact.last_name)
    } else if let Some(poll) = &message.poll {
        let options: Vec<&str> = poll.options.iter().map(|option| &*option.text).collect();
        format!("poll: {} {}", poll.question, options.join(" / "))
    } else if let Some(checklist) = &message.checklist {
        let tasks: Vec<&str> = checklist.tasks.iter().map(|task| &*task.text).collect();
        format!("checklist: {}: {}", checklist.title, tasks.join(" / "))
    } else if let Some(dice) = &message.dice {
        format!("dice {} {}", dice.emoji, dice.value)
    } else {
        message.other_content.map(|_| "content that the Telegram connector cannot read".to_owned())?
    };
    Some(format!("[{}]", description.trim_end()))
}

/// Returns the part of `parent` that `message` quotes, or else all of it.
pub fn extract_quote(message: &Message, parent: Option<&Message>) -> Option<Quote> {
    // A reply to a message in another chat or topic has no parent, only its origin and an excerpt.
    let author = match (parent, &message.external_reply) {
        (Some(parent), _) => {
            parent.forward_origin.as_deref().map_or_else(|| parent.get_sender().name, MessageOrigin::get_author_name)
        }
        (None, Some(reply)) => reply.origin.get_author_name(),
        (None, None) => String::new(),
    };
    let excerpt = message.quote.as_deref().map(format_excerpt).filter(|text| !text.is_empty());
    Quote::new(excerpt.or_else(|| parent.map(summarize_message))?, author)
}

fn format_excerpt(quote: &TextQuote) -> String {
    if !quote.text.is_empty() {
        return quote.text.clone();
    }
    quote.rich_texts.iter().map(|text| FlatMessage::default().format_text(text)).collect::<Vec<_>>().join("\n")
}

/// Returns the text of `message`, after a description of its other content.
fn summarize_message(message: &Message) -> String {
    let (text, attachments) = extract_content(message);
    let describe_files = || attachments.iter().map(|file| format!("[file {}] ", file.filename)).collect();
    let description = describe_content(message).map_or_else(describe_files, |description| description + " ");
    (description + &text).trim_end().to_owned()
}
