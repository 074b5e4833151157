//! Inbound attachments. Download URLs expire, so a reference is `channel/message/attachment`, from which a new URL is
//! requested.

use chanbox_guest::{Attachment, Context, File, Result, http};

use crate::{api, event::DiscordMessage};

pub fn list_attachments(source: &DiscordMessage) -> Vec<Attachment> {
    let attachments = source.iter_files().map(|file| Attachment {
        reference: format!("{}/{}/{}", source.channel_id, source.id, file.id),
        media_type: file
            .content_type
            .as_deref()
            .and_then(|value| value.split(';').next())
            .unwrap_or_default()
            .to_owned(),
        filename: file.filename.clone(),
        size: Some(file.size),
        ..Attachment::default()
    });
    attachments.collect()
}

pub fn download_attachment(attachment: &Attachment) -> Result<File> {
    let ids =
        attachment.reference.split_once('/').and_then(|(channel_id, rest)| Some((channel_id, rest.split_once('/')?)));
    let (channel_id, (message_id, attachment_id)) =
        ids.context("invalid attachment reference: expected channel_id/message_id/attachment_id")?;
    let source: DiscordMessage =
        api::send_request(api::build_channel_request("GET", channel_id, &format!("/messages/{message_id}"))?)?
            .json()?;
    let file_info = source
        .iter_files()
        .find(|file| file.id == attachment_id)
        .context("the attachment was removed from its message")?;
    let file =
        http::get(&file_info.url).download()?.error_for_status().context("cannot download the file from Discord")?.body;
    Ok(File { filename: file_info.filename.clone(), ..file })
}
