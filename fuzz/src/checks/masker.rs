use memchr::memmem;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde_json::Value;

use crate::{CredentialGuard, Secret, redact::StreamMasker};

/// `input` is a secret, a line break, and a document. In the document, `$` expands to the secret, `~` to its
/// percent-encoding and `^` to its JSON escapes.
pub fn check_masker(input: &[u8]) {
    let Some(index) = memchr::memchr(b'\n', input) else { return };
    let Ok(secret) = str::from_utf8(&input[..index]) else { return };
    // The mask itself could form a secret that contains `*`.
    let has_unsupported_character = secret.chars().any(|character| character.is_control() || character == '*');
    if has_unsupported_character || secret.len() > 40 || secret.trim().len() < CredentialGuard::MIN_SECRET_BYTES {
        return;
    }
    let document = expand_markers(&input[index + 1..], secret);
    let guard = CredentialGuard::unfiltered([&Secret::new(secret)]);

    let masked = guard.mask_document(&document);
    assert_eq!(masked.len(), document.len());
    assert_hidden(&masked, secret);
    if let Ok(Value::Array(_) | Value::Object(_)) = serde_json::from_slice(&document) {
        match serde_json::from_slice(&masked) {
            Ok(value) => assert_hidden_in_strings(&value, secret),
            Err(error) => assert!(secret.contains(['{', '}', '[', ']', ':', ',', '"']), "{error}"),
        }
    }

    let Ok(text) = str::from_utf8(&document) else { return };
    assert_eq!(guard.mask_str(text).len(), text.len());
    let characters: Vec<_> = text.chars().collect();
    let mut masker = StreamMasker::default();
    let chunks = characters.chunks(1 + input.len() % 16).map(String::from_iter);
    let streamed = chunks.map(|chunk| masker.push(&chunk, &guard)).collect::<String>() + &masker.flush();
    assert_eq!(streamed.len(), text.len());
    assert_hidden(streamed.as_bytes(), secret);
}

fn expand_markers(template: &[u8], secret: &str) -> Vec<u8> {
    let percent_encoded = utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string();
    let json_escaped: String = secret.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let pieces = template.iter().map(|byte| match byte {
        b'$' => secret.as_bytes(),
        b'~' => percent_encoded.as_bytes(),
        b'^' => json_escaped.as_bytes(),
        _ => std::slice::from_ref(byte),
    });
    pieces.flatten().copied().collect()
}

fn assert_hidden(bytes: &[u8], secret: &str) {
    for view in [bytes, &percent_decode(bytes).collect::<Vec<_>>()] {
        assert!(memmem::find(view, secret.as_bytes()).is_none(), "{:?}", String::from_utf8_lossy(bytes));
    }
}

fn assert_hidden_in_strings(value: &Value, secret: &str) {
    match value {
        Value::String(text) => assert_hidden(text.as_bytes(), secret),
        Value::Array(items) => items.iter().for_each(|item| assert_hidden_in_strings(item, secret)),
        Value::Object(object) => object.iter().for_each(|(key, value)| {
            assert_hidden(key.as_bytes(), secret);
            assert_hidden_in_strings(value, secret);
        }),
        _ => {}
    }
}
