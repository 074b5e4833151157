//! Masks secrets in text that arrives in chunks.

use super::matcher::CredentialGuard;

/// Bounds the buffer, and the cost of rescanning it, when the text has no whitespace.
const MAX_HOLD_BACK_BYTES: usize = 8 << 10;

/// Holds back the end of a stream for as long as it could be the start of a secret.
#[derive(Default)]
pub(crate) struct StreamMasker {
    buffer: String,
}

impl StreamMasker {
    /// Appends `chunk`, and returns the masked text that is now safe to emit.
    pub fn push(&mut self, chunk: &str, guard: &CredentialGuard) -> String {
        self.buffer.push_str(chunk);
        let min_end = self.buffer.len().saturating_sub(MAX_HOLD_BACK_BYTES);
        let end = guard.find_partial_match(&self.buffer).max(min_end);
        guard.mask_string(&mut self.buffer);
        self.buffer.drain(..self.buffer.floor_char_boundary(end)).collect()
    }

    /// Ends the stream, and returns the masked text that was held back.
    pub fn flush(&mut self) -> String {
        std::mem::take(&mut self.buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::Secret;

    #[test]
    fn a_secret_is_masked_at_every_chunk_size() {
        let secret = format!("4242:{}é", "Key-9/".repeat(5));
        let guard = CredentialGuard::new([&Secret::new(&secret)]);
        let text = format!("the key is {secret}, or {} when encoded. 42", secret.replace('/', "%2F"));
        let characters: Vec<_> = text.chars().collect();
        for chunk_size in 1..=characters.len() {
            let mut masker = StreamMasker::default();
            let chunks = characters.chunks(chunk_size).map(String::from_iter);
            let output: String = chunks.map(|chunk| masker.push(&chunk, &guard)).collect();
            assert!(!output.contains("Key"), "chunk size {chunk_size}: {output}");
            assert!((output + &masker.flush()).ends_with("* when encoded. 42"));
        }
    }

    #[test]
    fn an_escaped_secret_that_contains_spaces_is_masked() {
        let guard = CredentialGuard::new([&Secret::new("Pass/phrase of 4/words")]);
        for text in ["Pass%2Fphrase of 4/words", r"Pass/phrase of 4\/words"] {
            let mut masker = StreamMasker::default();
            let output: String = text.chars().map(|character| masker.push(&character.to_string(), &guard)).collect();
            assert_eq!(output + &masker.flush(), "*".repeat(text.len()));
        }
    }

    #[test]
    fn ordinary_text_is_not_delayed() {
        let guard = CredentialGuard::new([&Secret::new("4242-Secret-Value")]);
        assert_eq!(StreamMasker::default().push("Hello, 世界", &guard), "Hello, 世界");
    }
}
