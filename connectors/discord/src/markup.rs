//! Renders text as Discord markup. Discord parses every message as markup, so plain text must be escaped.

use chanbox_guest::markdown::{Style, Styled, Token};

/// Discord does not document its length unit. UTF-16 units are an upper bound for code points and graphemes.
pub fn count_utf16_units(text: &str) -> usize {
    text.encode_utf16().count()
}

/// Renders `styled`. Escaping at most doubles the length of plain text.
pub fn render_markup(styled: &Styled) -> String {
    let mut output = String::new();
    let mut is_in_quote = false;
    let mut is_in_link = false;
    let tokens = styled.tokens();
    let mut rest = &tokens[..];
    while !rest.is_empty() {
        let (piece, token_count) = match *rest {
            [Token::Open(Style::Code), Token::Text(code), _, ..] => (render_inline_code(code), 3),
            [Token::Open(Style::CodeBlock(language)), Token::Text(code), _, ..] => {
                (format!("```{}\n{}\n```", language.replace('`', ""), break_fences(code)), 3)
            }
            // Discord does not render a masked link whose label is a URL.
            [Token::Open(Style::Link(url)), Token::Text(label), Token::Close(_), ..] if label == url => {
                (encode_url(url), 3)
            }
            [Token::Text(text), ..] => (escape_text(text, !is_in_link), 1),
            [token @ (Token::Open(style) | Token::Close(style)), ..] => {
                let is_opening = matches!(token, Token::Open(_));
                match style {
                    Style::Quote => is_in_quote = is_opening,
                    Style::Link(_) => is_in_link = is_opening,
                    _ => {}
                }
                (get_delimiter(style, is_opening), 1)
            }
            [] => break,
        };
        output.push_str(&if is_in_quote { piece.replace('\n', "\n> ") } else { piece });
        rest = &rest[token_count..];
    }
    output
}

fn get_delimiter(style: &Style, is_opening: bool) -> String {
    match (style, is_opening) {
        (Style::Bold, _) => "**".into(),
        (Style::Italic, _) => "*".into(),
        (Style::Strikethrough, _) => "~~".into(),
        (Style::Quote, true) => "> ".into(),
        (Style::Link(_), true) => "[".into(),
        (Style::Link(url), false) => format!("]({})", encode_url(url)),
        (Style::Quote | Style::Code | Style::CodeBlock(_), _) => String::new(),
    }
}

fn encode_url(url: &str) -> String {
    url.replace(' ', "%20").replace('(', "%28").replace(')', "%29").replace('<', "%3C").replace('>', "%3E")
}

fn render_inline_code(code: &str) -> String {
    if code.contains('`') { format!("`` {} ``", break_fences(code)) } else { format!("`{code}`") }
}

/// Code has no escape syntax, so a zero-width space prevents adjacent backticks from closing it.
fn break_fences(code: &str) -> String {
    code.replace("``", "`\u{200b}`").replace("``", "`\u{200b}`")
}

fn escape_text(text: &str, detect_links: bool) -> String {
    let mut escaped = String::new();
    let mut position = 0;
    while let Some(character) = text[position..].chars().next() {
        let (before, rest) = text.split_at(position);
        // Discord does not parse escapes in a URL, so a backslash in or directly after one would become part of it.
        if detect_links && (rest.starts_with("https://") || rest.starts_with("http://")) {
            let (url, after) = rest.split_at(
                rest.find(|character: char| character.is_whitespace() || character == '<').unwrap_or(rest.len()),
            );
            escaped.extend(if after.starts_with('<') { ["<", url, ">"] } else { ["", url, ""] });
            position += url.len();
            continue;
        }
        position += character.len_utf8();
        if is_markup(before, character, &text[position..]) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

fn is_markup(before: &str, character: char, after: &str) -> bool {
    let is_line_start = |before: &str| {
        before.trim_end_matches([' ', '\t']).chars().next_back().is_none_or(|character| character == '\n')
    };
    match character {
        '\\' | '*' | '_' | '~' | '`' | '|' | '[' | ']' | '<' => true,
        '#' | '-' | '>' => is_line_start(before),
        // A numbered list would be renumbered.
        '.' => {
            let before_number = before.trim_end_matches(|character: char| character.is_ascii_digit());
            before_number.len() < before.len() && is_line_start(before_number) && after.starts_with(' ')
        }
        // An emoji shortcode.
        ':' => {
            let after_name = after
                .trim_start_matches(|character: char| character.is_ascii_alphanumeric() || "_+-".contains(character));
            after_name.len() < after.len() && after_name.starts_with(':')
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use chanbox_guest::Format;

    use super::*;

    #[test]
    fn plain_text_is_escaped_only_where_it_would_be_markup() {
        let cases = [
            ("a_b *c* <@1> `d` \\", r"a\_b \*c\* \<@1> \`d\` \\"),
            ("# a - b\n - c > d\n> e\n2. f 3. g", "\\# a - b\n \\- c > d\n\\> e\n2\\. f 3. g"),
            (":smile: at 12:30", r"\:smile: at 12:30"),
            (
                "https://example.com/a_b_c d_ http://example.com<b>",
                r"https://example.com/a_b_c d\_ <http://example.com>\<b>",
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(render_markup(&Styled::plain(text)), expected);
        }
    }

    #[test]
    fn markdown_is_converted_to_discord_markup() {
        let cases = [
            ("__a__ _b_ ~~c~~ d_e", r"**a** *b* ~~c~~ d\_e"),
            ("> a\nb\n\nc", "> a\n> b\n\nc"),
            (
                "[a_](<https://example.com/(b)>) <https://example.com/c_d>",
                r"[a\_](https://example.com/%28b%29) https://example.com/c_d",
            ),
            ("`a_b` ``c`d``", "`a_b` `` c`d ``"),
            ("~~~py\na_b ```\n~~~", "```py\na_b `\u{200b}`\u{200b}`\n```"),
        ];
        for (source, expected) in cases {
            assert_eq!(render_markup(&Styled::parse(source, Format::Markdown)), expected);
        }
    }
}
