//! Checks a channel's declared content capabilities, and messages against them.

use std::num::NonZeroU64;

use super::{
    content::{ContentCapabilities, SendCapabilities},
    error::ChannelError,
    outbound::Outbound,
};
use crate::util::{
    Escaped, MAX_OUTBOUND_FILE_BYTES, MAX_OUTBOUND_FILES, MAX_OUTBOUND_TEXT_CHARS, MAX_OUTBOUND_TOTAL_BYTES,
};

const MAX_MEDIA_TYPES: usize = 32;
const MAX_MEDIA_TYPE_LENGTH: usize = 127;
const MAX_DECLARATION_BYTES: usize = 8 << 10;

/// An invalid [`ContentCapabilities`] declaration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidContent {
    /// A media type is malformed.
    #[error("`{}` is not an exact media type such as `image/png`: wildcards and parameters are not allowed", Escaped::truncated(.0, MAX_MEDIA_TYPE_LENGTH))]
    MediaType(String),
    /// One direction has a media type twice.
    #[error("the media type `{0}` is listed twice")]
    Duplicate(String),
    /// The declaration exceeds a size limit.
    #[error(
        "content capabilities are limited to {MAX_MEDIA_TYPES} media types per direction and {MAX_DECLARATION_BYTES} bytes"
    )]
    TooLarge,
}

impl ContentCapabilities {
    /// Checks the declaration, and returns it with its media types in lower case.
    pub fn validate(mut self) -> Result<Self, InvalidContent> {
        let directions = [
            self.receive.as_mut().map(|receive| &mut receive.file_media_types),
            self.send.as_mut().map(|send| &mut send.file_media_types),
            self.render.as_mut().map(|render| &mut render.file_media_types),
        ];
        for types in directions.into_iter().flatten() {
            if types.len() > MAX_MEDIA_TYPES {
                return Err(InvalidContent::TooLarge);
            }
            types.iter_mut().for_each(|media_type| media_type.make_ascii_lowercase());
            for (index, media_type) in types.iter().enumerate() {
                if !is_media_type(media_type) {
                    return Err(InvalidContent::MediaType(media_type.clone()));
                }
                if types[..index].contains(media_type) {
                    return Err(InvalidContent::Duplicate(media_type.clone()));
                }
            }
        }
        let fits = serde_json::to_vec(&self).is_ok_and(|json| json.len() <= MAX_DECLARATION_BYTES);
        if fits { Ok(self) } else { Err(InvalidContent::TooLarge) }
    }
}

fn is_media_type(text: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$&^_.+-".contains(&byte))
    };
    text.len() <= MAX_MEDIA_TYPE_LENGTH && text.split_once('/').is_some_and(|(kind, sub)| is_name(kind) && is_name(sub))
}

/// Checks all of a message's content against the host's limits and what the channel declared.
pub(crate) fn check_content(message: &Outbound, declared: Option<&SendCapabilities>) -> Result<(), ChannelError> {
    let reject = |reason: String| Err(ChannelError::invalid(reason));
    let limit = |host_limit: u64, declared_limit: fn(&SendCapabilities) -> Option<NonZeroU64>| {
        declared.and_then(declared_limit).map_or(host_limit, |limit| limit.get().min(host_limit))
    };
    let Outbound { text, files, .. } = message;
    if files.is_empty() && text.trim_start().is_empty() {
        return reject("a message needs text or an attachment".into());
    }
    if text.len() > MAX_OUTBOUND_TEXT_CHARS && text.chars().count() > MAX_OUTBOUND_TEXT_CHARS {
        return reject(format!("the text exceeds {MAX_OUTBOUND_TEXT_CHARS} characters"));
    }
    if !text.is_empty() && declared.is_some_and(|declared| !declared.text) {
        return reject("this channel does not send text".into());
    }
    let max_files = limit(MAX_OUTBOUND_FILES as u64, |declared| declared.max_files);
    if files.len() as u64 > max_files {
        return reject(format!("a message may have at most {max_files} attachments"));
    }
    let max_file_bytes = limit(MAX_OUTBOUND_FILE_BYTES, |declared| declared.max_file_bytes);
    for file in files {
        let name = Escaped::truncated(&file.filename, 80);
        if !is_media_type(&file.media_type) {
            return reject(format!("`{name}` needs an exact media type such as `image/png`"));
        }
        let matches_file = |allowed: &String| allowed.eq_ignore_ascii_case(&file.media_type);
        if declared.is_some_and(|declared| !declared.file_media_types.iter().any(matches_file)) {
            return reject(format!("`{name}` is {}, which this channel does not send", file.media_type));
        }
        if file.bytes.len() as u64 > max_file_bytes {
            return reject(format!("`{name}` exceeds the limit of {max_file_bytes} bytes"));
        }
    }
    let max_total_bytes = limit(MAX_OUTBOUND_TOTAL_BYTES, |declared| declared.max_total_bytes);
    if files.iter().map(|file| file.bytes.len() as u64).sum::<u64>() > max_total_bytes {
        return reject(format!("the attachments exceed the limit of {max_total_bytes} bytes in total"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::File;

    fn declare_send_types(types: &[&str]) -> Result<ContentCapabilities, InvalidContent> {
        serde_json::from_value::<ContentCapabilities>(json!({"send": {"file_media_types": types}})).unwrap().validate()
    }

    fn create_message(sizes: &[usize]) -> Outbound {
        let file =
            |&size| File { filename: "a.png".into(), media_type: "image/png".into(), bytes: vec![0; size].into() };
        Outbound { files: sizes.iter().map(file).collect(), ..Outbound::default() }
    }

    #[test]
    fn media_types_are_exact_distinct_and_few() {
        assert_eq!(declare_send_types(&["Image/PNG"]).unwrap().send.unwrap().file_media_types, ["image/png"]);
        for invalid in ["image/*", "text/plain; charset=utf-8", "png", "a/b/c", &format!("a/{}", "b".repeat(126))] {
            assert_eq!(declare_send_types(&[invalid]), Err(InvalidContent::MediaType(invalid.into())));
        }
        assert_eq!(declare_send_types(&["image/png", "IMAGE/PNG"]), Err(InvalidContent::Duplicate("image/png".into())));
        assert_eq!(declare_send_types(&["image/png"; 33]), Err(InvalidContent::TooLarge));
    }

    #[test]
    fn declared_limits_tighten_the_hosts_and_never_loosen_them() {
        let mut declared = declare_send_types(&["image/png"]).unwrap().send.unwrap();
        declared.max_files = NonZeroU64::new(9);
        declared.max_file_bytes = NonZeroU64::new(4);
        declared.max_total_bytes = NonZeroU64::new(6);
        let is_accepted = |sizes: &[usize]| check_content(&create_message(sizes), Some(&declared)).is_ok();
        assert!(is_accepted(&[4, 1, 1]));
        assert!(!is_accepted(&[5]) && !is_accepted(&[4, 3]) && !is_accepted(&[1; 4]));
        let is_accepted = |sizes: &[usize]| check_content(&create_message(sizes), None).is_ok();
        assert!(is_accepted(&[20 << 20, 10 << 20]));
        assert!(!is_accepted(&[(20 << 20) + 1]) && !is_accepted(&[20 << 20, 10 << 20, 1]));
    }

    #[test]
    fn an_empty_direction_supports_neither_text_nor_files() {
        let nothing = SendCapabilities::default();
        assert!(check_content(&Outbound::text("1", "hi"), Some(&nothing)).is_err());
        assert!(check_content(&create_message(&[1]), Some(&nothing)).is_err());
    }
}
