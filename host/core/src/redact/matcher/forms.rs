//! The byte strings whose presence reveals a secret.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};

use super::CredentialGuard;

/// A piece this long is a credential by itself, like the half of a Telegram token that follows the bot's public id.
const MIN_PIECE_BYTES: usize = 16;

/// The spellings of `"` and `'` in the output of common HTML escapers, which error pages use.
const HTML_QUOTE_ENTITIES: [[&str; 2]; 7] = [
    ["\"", "'"],
    ["&quot;", "'"],
    ["&quot;", "&#39;"],
    ["&quot;", "&#039;"],
    ["&quot;", "&#x27;"],
    ["&quot;", "&apos;"],
    ["&#34;", "&#39;"],
];

pub(super) fn generate_forms(secret: &str) -> Vec<Vec<u8>> {
    let pieces = secret.split(':').filter(|piece| piece.len() >= MIN_PIECE_BYTES);
    // HTTP discards the whitespace around a header value.
    let trimmed = Some(secret.trim()).filter(|trimmed| trimmed.len() >= CredentialGuard::MIN_SECRET_BYTES);
    let mut forms = Vec::new();
    for text in pieces.chain(trimmed).chain([secret]) {
        forms.push(text.into());
        // Form encoding writes a space as `+`.
        forms.push(text.replace(' ', "+").into());
        forms.extend(HTML_QUOTE_ENTITIES.map(|entities| escape_html(text, entities).into_bytes()));
        forms.extend((0..3).flat_map(|offset| encode_base64_fragment(text, offset)));
    }
    forms
}

fn escape_html(text: &str, [double_quote, single_quote]: [&str; 2]) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    escaped.replace('"', double_quote).replace('\'', single_quote)
}

/// The characters that `text` alone determines when it starts `offset` bytes into a base64 group, in both alphabets.
fn encode_base64_fragment(text: &str, offset: usize) -> [Vec<u8>; 2] {
    let shifted = [&[0; 2][..offset], text.as_bytes()].concat();
    let determined = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
    [STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|alphabet| alphabet.encode(&shifted)[determined.clone()].into())
}
