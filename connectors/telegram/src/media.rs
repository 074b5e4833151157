//! Inbound attachments. A reference is Telegram's `file_id`, because a download URL contains the token and expires.

use chanbox_guest::{Attachment, Context, File, Result, http};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Telegram, api,
    update::{Media, Message},
};

/// Returns the file of `message`, if any. An album arrives as one message per file.
pub fn extract_attachment(message: &Message) -> Option<Attachment> {
    // An animation also sets `document`, so it is checked first.
    let candidates = [
        ("photo", find_largest_photo(&message.photo)),
        ("animation", message.animation.as_deref()),
        ("document", message.document.as_deref()),
        ("audio", message.audio.as_deref()),
        ("voice_note", message.voice.as_deref()),
        ("video", message.video.as_deref().or(message.video_note.as_deref())),
        ("sticker", message.sticker.as_deref()),
    ];
    candidates.into_iter().find_map(|(kind, media)| Some(build_attachment(kind, media?)))
}

/// Converts the `file` of a rich message's media block, whose type is `kind`.
pub fn convert_block_file(kind: &str, file: &Value) -> Option<Attachment> {
    if kind == "photo" {
        return Some(build_attachment(kind, find_largest_photo(&Vec::<Media>::deserialize(file).ok()?)?));
    }
    Some(build_attachment(kind, &Media::deserialize(file).ok()?))
}

fn find_largest_photo(sizes: &[Media]) -> Option<&Media> {
    sizes.iter().max_by_key(|size| size.width)
}

fn build_attachment(kind: &str, media: &Media) -> Attachment {
    let (default_filename, default_media_type) = match kind {
        "photo" => ("photo.jpg", "image/jpeg"),
        "animation" => ("animation.mp4", "video/mp4"),
        "audio" => ("audio.mp3", "audio/mpeg"),
        "voice_note" => ("voice.ogg", "audio/ogg"),
        "video" => ("video.mp4", "video/mp4"),
        "sticker" if media.is_video => ("sticker.webm", "video/webm"),
        "sticker" if media.is_animated => ("sticker.tgs", "application/x-tgsticker"),
        "sticker" => ("sticker.webp", "image/webp"),
        _ => ("document", "application/octet-stream"),
    };
    Attachment {
        reference: media.file_id.clone(),
        media_type: media.mime_type.as_deref().unwrap_or(default_media_type).to_owned(),
        filename: media.file_name.as_deref().unwrap_or(default_filename).to_owned(),
        size: media.file_size,
        ..Attachment::default()
    }
}

impl Telegram {
    pub fn download_attachment(&self, attachment: &Attachment) -> Result<File> {
        #[derive(Deserialize)]
        struct FileInfo {
            file_path: Option<String>,
        }
        let response = self.build_request("getFile").json(&json!({ "file_id": attachment.reference })).send()?;
        let path = api::parse_result::<FileInfo>(&response)?
            .file_path
            .context("Telegram returned no `file_path` for the file")?;
        let path: String = path.split('/').map(|name| format!("/{}", http::segment(name))).collect();
        let response = http::get(format!("{}/file/bot{}{path}", api::ORIGIN, self.token)).download()?;
        let file = response.error_for_status().context("cannot download the file from Telegram")?.body;
        // Telegram serves every file as `application/octet-stream`, with a generated filename.
        Ok(File { filename: attachment.filename.clone(), media_type: attachment.media_type.clone(), ..file })
    }
}
