use unicode_segmentation::UnicodeSegmentation;

use crate::{
    Outbound,
    manifest::{
        PartSize, Unit,
        parts::{find_undelivered, split_text},
    },
};

/// `input` is one byte that selects the limit, followed by the text.
pub fn check_splitter(input: &[u8]) {
    let Some((selector, text)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(text);
    let unit = [Unit::Utf16, Unit::Chars, Unit::Bytes][usize::from(selector % 3)];
    // A manifest's minimum is 64. Smaller sizes reach the same cases with shorter inputs.
    let limit = PartSize { size: 4 + usize::from(selector / 3), unit };
    let count_units = |text: &str| match unit {
        Unit::Utf16 => text.encode_utf16().count(),
        Unit::Chars => text.chars().count(),
        Unit::Bytes => text.len(),
    };

    let parts = split_text(&text, Some(limit));
    assert_eq!(parts.concat(), text);
    assert!(parts.iter().all(|part| (1..=limit.size).contains(&count_units(part))), "{parts:?}");
    if text.graphemes(true).all(|grapheme| count_units(grapheme) <= limit.size) {
        assert!(parts.iter().flat_map(|part| part.graphemes(true)).eq(text.graphemes(true)), "{parts:?}");
    }

    // A resend must continue with exactly the parts that follow the delivered ones.
    let omit_blank = |parts: Vec<String>| Vec::from_iter(parts.into_iter().filter(|part| !part.trim().is_empty()));
    let parts = omit_blank(parts);
    let delivered_count = parts.len() / 2;
    let rest = find_undelivered(&Outbound::text("chat", &*text), Some(limit), delivered_count);
    assert_eq!(omit_blank(split_text(&rest.text, Some(limit))), parts[delivered_count..]);
}
