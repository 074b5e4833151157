//! Estimates token counts without the model's tokenizer.

use std::ops::RangeInclusive;

use chanbox_core::TokenUsage;

/// Kana, Han and Hangul.
const CJK_RANGE: RangeInclusive<char> = '\u{3040}'..='\u{d7a3}';
/// Some servers report a constant such as 0 or 1, and no model has a context this small.
const MIN_PLAUSIBLE_TOKENS: u64 = 256;

/// Returns a token count that real tokenizers exceed: one for each word, or for 8 characters if that is more. A
/// Chinese, Japanese or Korean character counts as 3.
pub(crate) fn estimate_min_tokens(text: &str) -> u64 {
    let is_separator = |character: char| character.is_ascii() && !character.is_ascii_alphanumeric();
    let mut word_count = 0;
    let mut character_count = 0;
    for word in text.split(is_separator).filter(|word| !word.is_empty()) {
        word_count += 1;
        character_count +=
            word.chars().map(|character| if CJK_RANGE.contains(&character) { 3 } else { 1 }).sum::<u64>();
    }
    (character_count / 8).max(word_count)
}

/// Returns the reported input size if it shows that the server dropped part of a prompt of at least `min_tokens`.
pub(crate) fn detect_truncation(usage: Option<TokenUsage>, min_tokens: u64) -> Option<u64> {
    let threshold = min_tokens - min_tokens / 10;
    usage.map(|usage| usage.input_tokens).filter(|tokens| (MIN_PLAUSIBLE_TOKENS..threshold).contains(tokens))
}
