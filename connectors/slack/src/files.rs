//! File uploads and downloads. An attachment reference is Slack's file id.

use chanbox_guest::{Attachment, Context, Error, File, Result, http};
use serde::Deserialize;

use crate::{api, event};

const MAX_REDIRECTS: usize = 3;

/// Uploads `file`, and returns the file id with which to share it.
pub fn upload_file(file: &File) -> Result<String> {
    #[derive(Deserialize)]
    struct UploadTarget {
        upload_url: String,
        file_id: String,
    }
    let fields = [("filename", &*file.filename), ("length", &file.size.to_string())];
    let target: UploadTarget = api::send_read_request(api::build_request("files.getUploadURLExternal").form(&fields))?;
    http::post(target.upload_url).file(file).send()?.error_for_status().context("cannot upload a file to Slack")?;
    Ok(target.file_id)
}

pub fn download_attachment(attachment: &Attachment) -> Result<File> {
    #[derive(Deserialize)]
    struct FileInfoResponse {
        file: event::File,
    }
    let FileInfoResponse { file: file_info } =
        api::send_read_request(api::build_request("files.info").form(&[("file", &attachment.reference)]))?;
    let hosted_url = if file_info.is_external { None } else { file_info.url_private_download };
    let mut url = hosted_url.context("the file is not hosted by Slack")?;
    for _ in 0..=MAX_REDIRECTS {
        let response = http::get(url).download()?;
        if let Some(redirect_url) = response.redirect() {
            url = redirect_url.to_owned();
            continue;
        }
        let file = response.error_for_status().context("cannot download the file from Slack")?.body;
        if file.media_type == "text/html" && (file_info.mimetype != "text/html" || file_info.size != Some(file.size)) {
            return Err(Error::failed(
                "Slack returned a login page instead of the file; the app needs the scope files:read",
            ));
        }
        return Ok(File { filename: file_info.name, media_type: file_info.mimetype, ..file });
    }
    Err(Error::failed(format!("Slack redirected the download more than {MAX_REDIRECTS} times")))
}
