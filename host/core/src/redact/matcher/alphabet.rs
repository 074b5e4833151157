//! A prefilter that skips byte ranges which cannot contain a secret: nearly all of an image or an archive.

use std::ops::Range;

/// The bytes that a secret can be written with: its own, and the printable ASCII of which escapes are made.
pub(super) struct Alphabet([bool; 256]);

impl Alphabet {
    pub fn from_forms(forms: &[Vec<u8>]) -> Self {
        let mut members = [false; 256];
        (b' '..=b'~').chain(forms.iter().flatten().copied()).for_each(|byte| members[usize::from(byte)] = true);
        Self(members)
    }

    /// Returns each maximal run of member bytes that is at least `min_length` long.
    pub fn find_runs(&self, bytes: &[u8], min_length: usize) -> impl Iterator<Item = Range<usize>> {
        let is_non_member = |byte: &u8| !self.0[usize::from(*byte)];
        let mut start = 0;
        std::iter::from_fn(move || {
            // Searching backwards, one non-member byte rules out every run that starts before it.
            while let Some(offset) = bytes.get(start..start + min_length)?.iter().rposition(is_non_member) {
                start += offset + 1;
            }
            let end = bytes[start..].iter().position(is_non_member).map_or(bytes.len(), |offset| start + offset);
            Some(std::mem::replace(&mut start, end)..end)
        })
    }
}
