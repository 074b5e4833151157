//! Recognizes and decodes text attachments.

use encoding_rs::{Encoding, UTF_8};

use super::header::normalize_media_type;
use crate::contract::{Attachment, File};

/// The subtypes of `application/` that are text, also as a suffix such as `+json`.
const TEXT_SUBTYPES: [&str; 11] =
    ["json", "x-ndjson", "xml", "yaml", "x-yaml", "toml", "javascript", "sql", "x-sh", "x-tex", "x-httpd-php"];
/// Source and configuration files, for which platforms declare no type or a wrong one.
const TEXT_EXTENSIONS: [&str; 24] = [
    "bash", "cfg", "cs", "dart", "diff", "go", "gradle", "ipynb", "java", "jsonl", "jsx", "kt", "patch", "php",
    "proto", "ps1", "r", "rb", "scala", "swift", "tf", "ts", "tsx", "vue",
];

/// Platforms disagree on the type of text files (a CSV file is often `application/vnd.ms-excel`), so the name counts too.
pub(super) fn is_text_file(attachment: &Attachment) -> bool {
    let extension = attachment.filename.rsplit_once('.').map_or("", |(_, extension)| extension);
    is_text_type(&normalize_media_type(&attachment.media_type))
        || mime_guess::from_ext(extension).first_raw().is_some_and(is_text_type)
        || TEXT_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// Decodes by the byte order mark, else by the declared charset, else as UTF-8. Returns `None` for binary content.
pub(super) fn decode_text(attachment: &Attachment, file: &File) -> Option<String> {
    let media_type = attachment.media_type.parse::<mime_guess::Mime>().ok();
    let charset = media_type.as_ref().and_then(|media_type| media_type.get_param("charset"));
    let encoding = charset.and_then(|charset| Encoding::for_label(charset.as_str().as_bytes())).unwrap_or(UTF_8);
    let (text, _, _) = encoding.decode(&file.bytes);
    (!text.contains('\0')).then(|| text.into_owned())
}

fn is_text_type(media_type: &str) -> bool {
    match media_type.split_once('/') {
        Some(("text", _)) => true,
        Some(("application", subtype)) => subtype.rsplit('+').next().is_some_and(|name| TEXT_SUBTYPES.contains(&name)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_attachment(filename: &str, media_type: &str) -> Attachment {
        Attachment { filename: filename.into(), media_type: media_type.into(), ..Attachment::default() }
    }

    #[test]
    fn a_text_file_is_recognized_by_its_type_or_name() {
        for (filename, media_type, expected) in [
            ("message", "Text/Plain; charset=utf-8", true),
            ("a", "application/ld+json", true),
            ("stock.CSV", "application/vnd.ms-excel", true),
            ("main.rs", "application/octet-stream", true),
            ("main.py", "", true),
            ("index.ts", "video/mp2t", true),
            ("notes.md", "", true),
            ("a.zip", "application/zip", false),
            ("a.docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document", false),
            ("voice", "audio/ogg", false),
        ] {
            assert_eq!(is_text_file(&create_attachment(filename, media_type)), expected, "{filename}");
        }
    }

    #[test]
    fn a_byte_order_mark_or_a_charset_selects_the_encoding() {
        let cases: [(&str, &[u8], _); 5] = [
            ("", "é".as_bytes(), Some("é")),
            ("", b"\xef\xbb\xbf\xc3\xa9", Some("é")),
            ("text/plain", b"\xff\xfe\xe9\0", Some("é")),
            ("text/csv; charset=windows-1252", b"\xe9", Some("é")),
            ("text/plain", b"PK\x03\x04\0", None),
        ];
        for (media_type, bytes, expected) in cases {
            let file = File { bytes: bytes.to_vec().into(), ..File::default() };
            assert_eq!(decode_text(&create_attachment("a", media_type), &file).as_deref(), expected);
        }
    }
}
