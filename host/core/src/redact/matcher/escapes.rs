//! Decodes escapes in arbitrary bytes, and maps offsets in the result back to the source.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Escapes {
    Json,
    Percent,
}

/// One escape sequence and its decoded bytes.
struct Escape {
    source_range: Range<usize>,
    bytes: [u8; 4],
    length: usize,
}

impl Escapes {
    /// Returns `None` if `source` has no escapes.
    pub(super) fn decode(self, source: &[u8]) -> Option<Vec<u8>> {
        let mut escapes = self.find_escapes(source).peekable();
        escapes.peek()?;
        let mut decoded = Vec::with_capacity(source.len());
        let mut copied = 0;
        for escape in escapes {
            decoded.extend_from_slice(&source[copied..escape.source_range.start]);
            decoded.extend_from_slice(&escape.bytes[..escape.length]);
            copied = escape.source_range.end;
        }
        decoded.extend_from_slice(&source[copied..]);
        Some(decoded)
    }

    /// Turns ranges of the decoded bytes into the ranges of `source` that they came from.
    pub(super) fn map_to_source(self, source: &[u8], mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
        if ranges.is_empty() {
            return ranges;
        }
        let mut bounds: Vec<&mut usize> = ranges.iter_mut().flat_map(|Range { start, end }| [start, end]).collect();
        bounds.sort_unstable();
        let mut escapes = self.find_escapes(source).peekable();
        let mut removed_bytes = 0;
        for bound in bounds {
            while let Some(escape) = escapes.next_if(|escape| escape.source_range.start < *bound + removed_bytes) {
                removed_bytes += escape.source_range.len() - escape.length;
            }
            *bound += removed_bytes;
        }
        ranges
    }

    fn find_escapes(self, source: &[u8]) -> impl Iterator<Item = Escape> {
        let marker = if self == Self::Json { b'\\' } else { b'%' };
        let mut offset = 0;
        std::iter::from_fn(move || {
            loop {
                // Escapes come in runs, where checking the next byte is faster than starting a search.
                let is_adjacent = source.get(offset) == Some(&marker);
                let start = if is_adjacent { offset } else { offset + memchr::memchr(marker, &source[offset..])? };
                let escape = self.parse_escape(source, start);
                offset = escape.as_ref().map_or(start + 1, |escape| escape.source_range.end);
                if escape.is_some() {
                    return escape;
                }
            }
        })
    }

    fn parse_escape(self, source: &[u8], start: usize) -> Option<Escape> {
        let rest = &source[start + 1..];
        let mut bytes = [0; 4];
        let (width, length) = match self {
            Self::Percent => {
                bytes[0] = parse_hex(rest.get(..2)?)? as u8;
                (2, 1)
            }
            Self::Json => {
                let (width, character) = parse_json_escape(rest)?;
                (width, character.encode_utf8(&mut bytes).len())
            }
        };
        Some(Escape { source_range: start..start + 1 + width, bytes, length })
    }
}

/// Parses the bytes after a backslash, and returns their count and the decoded character.
fn parse_json_escape(rest: &[u8]) -> Option<(usize, char)> {
    let unit = |start: usize| parse_hex(rest.get(start..start + 4)?);
    Some(match rest.first()? {
        byte @ (b'"' | b'\\' | b'/') => (1, char::from(*byte)),
        b'b' => (1, '\u{8}'),
        b'f' => (1, '\u{c}'),
        b'n' => (1, '\n'),
        b'r' => (1, '\r'),
        b't' => (1, '\t'),
        b'u' => match char::from_u32(unit(1)?.into()) {
            Some(character) => (5, character),
            None if rest.get(5..7)? == b"\\u" => (11, char::decode_utf16([unit(1)?, unit(7)?]).next()?.ok()?),
            None => return None,
        },
        _ => return None,
    })
}

fn parse_hex(digits: &[u8]) -> Option<u16> {
    digits.iter().try_fold(0, |value, &digit| Some(value << 4 | char::from(digit).to_digit(16)? as u16))
}
