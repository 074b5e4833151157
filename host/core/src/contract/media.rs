//! The media types that the host shows or gives to a model, and detection of their containers.

use infer::{archive, audio, image, video};

use super::outbound::File;

/// The media types that a model can be given.
pub const INPUT_TYPES: [&str; 5] = ["image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf"];

/// The media types that a browser displays or plays. None can contain a script.
pub(crate) const BROWSER_TYPES: [&str; 9] = [
    "image/jpeg",
    "image/png",
    "image/gif",
    "image/webp",
    "audio/mpeg",
    "audio/wav",
    "audio/ogg",
    "video/mp4",
    "video/webm",
];

/// Checks a file's magic bytes against its media type, without decoding it. The error describes the mismatch.
pub(crate) fn check_container(File { media_type, bytes, .. }: &File) -> Result<(), String> {
    let is_match = match media_type.to_ascii_lowercase().as_str() {
        "image/jpeg" => image::is_jpeg(bytes),
        "image/png" => image::is_png(bytes),
        "image/gif" => image::is_gif(bytes),
        "image/webp" => image::is_webp(bytes),
        "application/pdf" => archive::is_pdf(bytes),
        "audio/mpeg" => audio::is_mp3(bytes),
        "audio/wav" => audio::is_wav(bytes),
        "audio/ogg" => audio::is_ogg(bytes),
        "video/mp4" => video::is_mp4(bytes),
        "video/webm" => video::is_webm(bytes),
        _ => false,
    };
    match infer::get(bytes) {
        _ if is_match => Ok(()),
        _ if bytes.is_empty() => Err("the file is empty".into()),
        Some(found) => Err(format!("the file's content is {}, not {media_type}", found.mime_type())),
        None => Err(format!("the file's content is not {media_type}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAGIC_BYTES: [(&str, &[u8]); 10] = [
        ("image/jpeg", b"\xff\xd8\xff\xe0\0\x10JFIF"),
        ("image/png", b"\x89PNG\r\n\x1a\n"),
        ("image/gif", b"GIF89a"),
        ("image/webp", b"RIFF\0\0\0\0WEBPVP8 "),
        ("application/pdf", b"%PDF-1.7\n"),
        ("audio/mpeg", b"ID3\x04\0"),
        ("audio/wav", b"RIFF\0\0\0\0WAVEfmt "),
        ("audio/ogg", b"OggS\0\x02"),
        ("video/mp4", b"\0\0\0\x20ftypisom\0\0\x02\0"),
        ("video/webm", b"\x1a\x45\xdf\xa3\x87\x42\x82\x84webm"),
    ];

    fn check_magic_bytes(media_type: &str, start: &[u8]) -> Result<(), String> {
        let bytes = [start, &[0; 300]].concat().into();
        check_container(&File { filename: "a".into(), media_type: media_type.into(), bytes })
    }

    #[test]
    fn each_type_accepts_only_its_own_container() {
        for media_type in BROWSER_TYPES.into_iter().chain(INPUT_TYPES) {
            let passed = MAGIC_BYTES.iter().filter(|(_, start)| check_magic_bytes(media_type, start).is_ok());
            assert_eq!(passed.map(|(name, _)| *name).collect::<Vec<_>>(), [media_type]);
        }
    }

    #[test]
    fn the_error_names_the_detected_type() {
        assert_eq!(
            check_magic_bytes("image/png", b"<html> ").unwrap_err(),
            "the file's content is text/html, not image/png"
        );
        assert!(check_magic_bytes("image/svg+xml", b"<svg>").is_err());
    }
}
