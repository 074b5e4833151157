//! Finds configured secrets in text, including their base64, percent-encoded and JSON-escaped forms.

mod alphabet;
mod escapes;
mod forms;
mod json_tokens;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, fmt, ops::Range, sync::Arc};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use serde_json::Value;

use self::{alphabet::Alphabet, escapes::Escapes};
use crate::util::{JsonObject, Secret};

/// The escape layers to decode, outermost first. Any of them may be absent.
const LAYERS: [Escapes; 4] = [Escapes::Json, Escapes::Json, Escapes::Percent, Escapes::Percent];

/// Finds and masks a set of secrets. Cloning is cheap.
///
/// It finds a secret, and each colon-separated piece of 16 bytes or more, as written, HTML-escaped or inside base64,
/// under up to two layers each of percent-encoding and JSON escaping. That stops accidents and reflections, not a
/// deliberate cipher.
#[derive(Clone, Default)]
pub struct CredentialGuard {
    matcher: Option<Arc<Matcher>>,
}

struct Matcher {
    automaton: AhoCorasick,
    sorted_forms: Vec<Vec<u8>>,
    alphabet: Alphabet,
    /// The most whitespace characters in any one secret.
    max_whitespace_count: usize,
}

impl CredentialGuard {
    /// A shorter secret would occur by chance in files and ids, which masking would then corrupt.
    pub const MIN_SECRET_BYTES: usize = 6;

    /// Creates a guard for those of `secrets` that are [maskable](Self::is_maskable).
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Self {
        Self::unfiltered(secrets.into_iter().filter(|secret| Self::is_maskable(secret)))
    }

    /// Creates a guard for all of `secrets`, even those that ordinary text could contain.
    pub fn unfiltered<'a>(secrets: impl IntoIterator<Item = &'a Secret>) -> Self {
        let mut forms: Vec<Vec<u8>> =
            secrets.into_iter().flat_map(|secret| forms::generate_forms(secret.expose())).collect();
        forms.sort_unstable();
        forms.dedup();
        let matcher = (!forms.is_empty()).then(|| {
            let alphabet = Alphabet::from_forms(&forms);
            let automaton = AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::ContiguousNFA))
                .dense_depth(1)
                .build(&forms)
                .expect("only gigabytes of secrets overflow the automaton");
            let count_whitespace = |form: &Vec<u8>| String::from_utf8_lossy(form).matches(char::is_whitespace).count();
            let max_whitespace_count = forms.iter().map(count_whitespace).max().unwrap_or(0);
            Arc::new(Matcher { automaton, sorted_forms: forms, alphabet, max_whitespace_count })
        });
        Self { matcher }
    }

    /// Returns false for a value that ordinary text could contain: under 8 bytes, or lower-case words under 12.
    ///
    /// As a model's key, such a value is a placeholder (`ollama`, `lm-studio`), and masking it in a sentence would only
    /// reveal it. This filter does not apply to a channel's secrets.
    pub fn is_maskable(secret: &Secret) -> bool {
        let value = secret.expose();
        let is_words = value.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_ ".contains(&byte));
        value.len() >= if is_words { 12 } else { 8 }
    }

    /// Returns true if `bytes` contains a secret.
    pub fn contains(&self, bytes: &[u8]) -> bool {
        !self.find(bytes).is_empty()
    }

    /// Returns true if any key or value, at any depth, contains a secret.
    pub fn contains_json(&self, value: &Value) -> bool {
        match value {
            Value::Null | Value::Bool(_) => false,
            Value::Number(number) => self.matcher.is_some() && self.contains(number.to_string().as_bytes()),
            Value::String(text) => self.contains(text.as_bytes()),
            Value::Array(items) => items.iter().any(|item| self.contains_json(item)),
            Value::Object(object) => self.contains_object(object),
        }
    }

    /// [`contains_json`](Self::contains_json) for an object.
    pub fn contains_object(&self, object: &JsonObject) -> bool {
        object.iter().any(|(key, value)| self.contains(key.as_bytes()) || self.contains_json(value))
    }

    /// Writes `*` over every byte of every secret. The length is kept.
    pub fn mask<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut masked = Cow::Borrowed(bytes);
        for found in self.find(bytes) {
            masked.to_mut()[found].fill(b'*');
        }
        masked
    }

    /// [`mask`](Self::mask) for a body that will be parsed. A JSON object or array stays valid, even if a match starts
    /// inside an escape sequence or lies in a number.
    pub fn mask_document<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let masked = self.mask(bytes);
        if matches!(masked, Cow::Borrowed(_)) || !json_tokens::is_json_document(bytes) {
            return masked;
        }
        let aligned = json_tokens::mask_tokens(bytes, &masked);
        // A secret that consists of JSON punctuation can be hidden only by breaking the document.
        if self.contains(&aligned) { masked } else { Cow::Owned(aligned) }
    }

    /// [`mask`](Self::mask) for text.
    pub fn mask_str<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.mask(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(masked) => Cow::Owned(String::from_utf8_lossy_owned(masked)),
        }
    }

    /// [`mask`](Self::mask) for a string, in place.
    pub fn mask_string(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask_str(text) {
            *text = masked;
        }
    }

    /// Masks every key and value, at any depth. A number that holds a secret becomes a string.
    pub fn mask_json(&self, value: &mut Value) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => {
                if let Cow::Owned(masked) = self.mask_str(&number.to_string()) {
                    *value = masked.into();
                }
            }
            Value::String(text) => self.mask_string(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(object) => self.mask_object(object),
        }
    }

    /// [`mask_json`](Self::mask_json) for an object.
    pub fn mask_object(&self, object: &mut JsonObject) {
        object.values_mut().for_each(|value| self.mask_json(value));
        if object.keys().any(|key| self.contains(key.as_bytes())) {
            let entries = std::mem::take(object).into_iter();
            *object = entries.map(|(key, value)| (self.mask_str(&key).into_owned(), value)).collect();
        }
    }

    /// Returns the index from which `text` could be the start of a secret, or its length if it cannot end in one.
    pub(super) fn find_partial_match(&self, text: &str) -> usize {
        let Some(matcher) = &self.matcher else { return text.len() };
        let search_start = text.ceil_char_boundary(text.len().saturating_sub(matcher.automaton.max_pattern_len()));
        let mut indices = (search_start..text.len()).filter(|index| text.is_char_boundary(*index));
        let prefix_start = indices.find(|index| matcher.is_prefix(&text.as_bytes()[*index..])).unwrap_or(text.len());
        // The prefix search does not decode escapes, so the last words count as a partial match if they contain one.
        let separator = text.rmatch_indices(char::is_whitespace).nth(matcher.max_whitespace_count);
        let words_start = separator.map_or(0, |(index, separator)| index + separator.len());
        if text[words_start..].contains(['%', '\\']) { prefix_start.min(words_start) } else { prefix_start }
    }

    fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let Some(matcher) = &self.matcher else { return Vec::new() };
        let matches = matcher.alphabet.find_runs(bytes, matcher.automaton.min_pattern_len()).flat_map(|run| {
            matcher
                .find(&bytes[run.clone()], &LAYERS)
                .into_iter()
                .map(move |range| run.start + range.start..run.start + range.end)
        });
        matches.collect()
    }
}

impl Matcher {
    fn is_prefix(&self, bytes: &[u8]) -> bool {
        let index = self.sorted_forms.partition_point(|form| form.as_slice() < bytes);
        self.sorted_forms.get(index).is_some_and(|form| form.starts_with(bytes))
    }

    /// Returns the ranges of secrets in `bytes`, both verbatim and under each subset of `layers`.
    fn find(&self, bytes: &[u8], layers: &[Escapes]) -> Vec<Range<usize>> {
        let mut matches: Vec<Range<usize>> = Vec::new();
        let mut start = 0;
        while let Some(found) = self.automaton.find(Input::new(bytes).range(start..)) {
            // Secrets may overlap, so the search resumes inside the match.
            start = found.start() + 1;
            match matches.last_mut() {
                Some(last) if found.start() <= last.end => last.end = last.end.max(found.end()),
                _ => matches.push(found.range()),
            }
        }
        for (index, escapes) in layers.iter().enumerate() {
            if layers[..index].contains(escapes) {
                continue;
            }
            if let Some(decoded) = escapes.decode(bytes) {
                matches.extend(escapes.map_to_source(bytes, self.find(&decoded, &layers[index + 1..])));
            }
        }
        matches
    }
}

impl fmt::Debug for CredentialGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialGuard").finish_non_exhaustive()
    }
}
