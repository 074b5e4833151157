//! Extracts plain text from the parts of a message.

use crate::event::{Content, Embed, Poll};

/// Returns `text`, followed by one description for each sticker and poll in `content`.
pub fn describe_own_content(text: &str, content: &Content) -> String {
    let stickers = content.sticker_items.iter().map(|sticker| format!("[sticker {}]", sticker.name));
    join_lines([text.to_owned()].into_iter().chain(stickers).chain(content.poll.iter().map(describe_poll)))
}

/// Like [`describe_own_content`], with the embeds, in which a bot's message often has all of its text. In a person's own
/// message they are only link previews.
pub fn describe_forwarded_content(content: &Content) -> String {
    join_lines(
        [describe_own_content(&content.content, content)].into_iter().chain(content.embeds.iter().map(describe_embed)),
    )
}

/// Like [`describe_forwarded_content`], with the names of the files, which do not become attachments.
pub fn describe_quoted_content(content: &Content) -> String {
    let files = content.attachments.iter().map(|file| format!("[file {}]", file.filename));
    join_lines([describe_forwarded_content(content)].into_iter().chain(files))
}

pub fn join_lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

fn describe_poll(poll: &Poll) -> String {
    let answers =
        poll.answers.iter().map(|answer| format!("- {}", answer.poll_media.text.as_deref().unwrap_or_default()));
    join_lines([format!("[poll] {}", poll.question.text.as_deref().unwrap_or_default())].into_iter().chain(answers))
}

fn describe_embed(embed: &Embed) -> String {
    let texts = [&embed.title, &embed.url, &embed.description].into_iter().flatten().cloned();
    let fields = embed.fields.iter().map(|field| format!("{}: {}", field.name, field.value));
    let description = join_lines(texts.chain(fields));
    format!("[embed] {description}").trim_end().to_owned()
}
