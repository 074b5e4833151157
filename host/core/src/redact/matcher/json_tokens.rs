//! Aligns masking with the tokens of a JSON document, so that the document stays valid.

use serde::de::IgnoredAny;

/// Returns `true` if `bytes` is one JSON object or array.
pub(super) fn is_json_document(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[')) && serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// Masks each character, escape sequence, number and literal of the valid `json` in which it differs from `masked`.
///
/// A number or a literal becomes a string of the same length, because other digits would be a wrong value.
pub(super) fn mask_tokens(json: &[u8], masked: &[u8]) -> Vec<u8> {
    let is_delimiter = |byte: &u8| b"{}[]:, \t\r\n".contains(byte);
    let mut output = json.to_vec();
    let mut is_in_string = false;
    let mut start = 0;
    while let Some(rest @ [first, ..]) = json.get(start..) {
        if *first == b'"' || !is_in_string && is_delimiter(first) {
            is_in_string ^= *first == b'"';
            start += 1;
            continue;
        }
        let length = match rest {
            _ if !is_in_string => rest.iter().take_while(|byte| !is_delimiter(byte)).count(),
            // A surrogate pair is one character.
            [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _, b'\\', b'u', ..] => 12,
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => 1,
        };
        let range = start..start + length;
        start = range.end;
        if json[range.clone()] == masked[range.clone()] {
            continue;
        }
        let token = &mut output[range];
        token.fill(b'*');
        match token {
            _ if is_in_string => {}
            [open, .., close] => {
                *open = b'"';
                *close = b'"';
            }
            // One byte has no room for quotes.
            _ => token.fill(b'0'),
        }
    }
    output
}
