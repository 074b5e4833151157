//! Escapes plain text so that Markdown renders it unchanged.

/// Characters that are markup anywhere in a line. Other punctuation is markup only at the start of a line.
const INLINE_MARKUP: &str = "\\`*_[]<>&~|#$";

/// Returns `None` if `text` is aligned with spaces or tabs, which HTML rendering would collapse.
pub fn escape_plain_text(text: &str) -> Option<String> {
    let is_preformatted = |line: &str| line.starts_with(' ') || line.contains('\t') || line.contains("   ");
    let mut markdown = String::with_capacity(text.len());
    for line in text.split_inclusive(['\n', '\r']) {
        if is_preformatted(line.trim_end()) {
            return None;
        }
        for (index, word) in line.split_inclusive(char::is_whitespace).enumerate() {
            match split_url(word) {
                Some((before, url, after)) => {
                    push_escaped_word(&mut markdown, before, index == 0);
                    markdown.extend(["<", url, ">"]);
                    push_escaped_word(&mut markdown, after, false);
                }
                None => push_escaped_word(&mut markdown, word, index == 0),
            }
        }
    }
    Some(markdown)
}

/// Splits `word` into a prefix, a URL and a suffix. GitHub would treat a backslash in the URL as part of it.
fn split_url(word: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = word.split_at(word.find("https://").or_else(|| word.find("http://"))?);
    // Entities are decoded even in an autolink, and each ends with a semicolon.
    let is_url_terminator =
        |character: char| character.is_whitespace() || character.is_control() || "<>;\\`|\"".contains(character);
    let mut url = rest.split(is_url_terminator).next()?.trim_end_matches(['.', ',', ':', '!', '?', '\'', '*', ']']);
    if !url.contains('(') {
        url = url.trim_end_matches(')');
    }
    Some((before, url, &rest[url.len()..]))
}

fn push_escaped_word(markdown: &mut String, word: &str, is_line_start: bool) {
    // After digits, `.` and `)` start a list.
    let marker_offset = if is_line_start { word.find(|character: char| !character.is_ascii_digit()) } else { None };
    for (offset, character) in word.char_indices() {
        let opens_block = marker_offset == Some(offset) && if offset == 0 { "-+=:" } else { ".)" }.contains(character);
        let starts_link = word[offset..].starts_with("://") || (character == '.' && word[..offset].ends_with("www"));
        if INLINE_MARKUP.contains(character) || opens_block || starts_link {
            markdown.push('\\');
        }
        markdown.push(character);
    }
}
