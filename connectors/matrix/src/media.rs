//! File uploads and downloads. The homeserver identifies files by `mxc://` URIs.

use chanbox_guest::{Attachment, Context, File, Result, http};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Matrix, api, content};

impl Matrix {
    /// Uploads `file`, and returns the content of a message that refers to it.
    pub fn upload_file(&self, file: &File) -> Result<Value> {
        #[derive(Deserialize)]
        struct UploadResponse {
            content_uri: String,
        }
        let request = http::post(self.build_url("media/v3", &["upload"])).query("filename", &file.filename).file(file);
        let uploaded: UploadResponse = api::check_response(request.send()?)?.json()?;
        let msgtype = match file.media_type.split_once('/') {
            Some(("image", "jpeg" | "png" | "gif" | "webp")) => "m.image",
            Some(("audio", _)) => "m.audio",
            Some(("video", _)) => "m.video",
            _ => "m.file",
        };
        let mut content = content::build_message(msgtype, &file.filename);
        content["filename"] = file.filename.as_str().into();
        content["url"] = uploaded.content_uri.into();
        content["info"] = json!({ "mimetype": file.media_type, "size": file.size });
        Ok(content)
    }

    pub fn download_attachment(&self, attachment: &Attachment) -> Result<File> {
        let components = attachment.reference.strip_prefix("mxc://").and_then(|path| path.split_once('/'));
        let (server, id) = components.context("invalid attachment reference: expected an mxc:// URI")?;
        let mut response = http::get(self.build_url("client/v1", &["media", "download", server, id])).download()?;
        if let Some(redirect_url) = response.redirect() {
            response = http::get(redirect_url).download()?;
        }
        let file = response.error_for_status().context("cannot download the file")?.body;
        Ok(File { filename: attachment.filename.clone(), ..file })
    }
}
