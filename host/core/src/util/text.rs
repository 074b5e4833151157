//! Escaping of untrusted text for terminals, logs and header lines.

use std::fmt::{self, Write};

/// Returns false for a character that can break a line, control a terminal, or reorder or hide the text around it.
///
/// Joiners and variation selectors pass: emoji and several scripts need them.
pub fn is_displayable(character: char) -> bool {
    !character.is_control()
        && !matches!(character,
            '\u{061c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
            | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// Displays untrusted text on one line, with every character that is not displayable written as an escape.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a> {
    text: &'a str,
    max_chars: usize,
}

impl<'a> Escaped<'a> {
    /// Displays all of `text`.
    pub fn new(text: &'a str) -> Self {
        Self::truncated(text, usize::MAX)
    }

    /// Displays the first `max_chars` characters, and an ellipsis if there are more. Mask secrets before truncating.
    pub fn truncated(text: &'a str, max_chars: usize) -> Self {
        Self { text, max_chars }
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.text.chars();
        for character in characters.by_ref().take(self.max_chars) {
            if is_displayable(character) {
                f.write_char(character)?;
            } else {
                write!(f, "{}", character.escape_default())?;
            }
        }
        if characters.next().is_some() { f.write_char('…') } else { Ok(()) }
    }
}

/// Returns true if `name` is safe to display and to use as one path component.
pub(crate) fn is_plain_filename(name: &str) -> bool {
    let is_plain = |character| is_displayable(character) && !matches!(character, '/' | '\\');
    (1..=255).contains(&name.len()) && name.chars().all(is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_control_characters_are_escaped() {
        let escaped = Escaped::new("é👩‍💻\x1b[2J\n\u{202e}\"").to_string();
        assert_eq!(escaped, "é👩‍💻\\u{1b}[2J\\n\\u{202e}\"");
    }

    #[test]
    fn truncation_adds_an_ellipsis() {
        assert_eq!(Escaped::truncated("abc", 2).to_string(), "ab…");
        assert_eq!(Escaped::truncated("abc", 3).to_string(), "abc");
    }
}
