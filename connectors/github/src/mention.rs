//! Mention detection.

use pulldown_cmark::{Event, Parser, Tag, TagEnd, TextMergeStream};

use crate::body::OPTIONS;

/// Returns true if `markdown` mentions `login` outside code, block quotes and HTML comments, which issue templates use.
pub fn has_mention(markdown: &str, login: &str) -> bool {
    let mut excluded_depth = 0;
    markdown.contains('@')
        && TextMergeStream::new(Parser::new_ext(markdown, OPTIONS)).any(|event| {
            match event {
                Event::Start(Tag::CodeBlock(_) | Tag::BlockQuote(_)) => excluded_depth += 1,
                Event::End(TagEnd::CodeBlock | TagEnd::BlockQuote(_)) => excluded_depth -= 1,
                Event::Text(text) => return excluded_depth == 0 && contains_username(&text, login),
                _ => {}
            }
            false
        })
}

fn contains_username(text: &str, login: &str) -> bool {
    let is_username_character = |character: char| character.is_ascii_alphanumeric() || "-_/".contains(character);
    text.match_indices('@').any(|(offset, _)| {
        let Some((name, after)) = text[offset + 1..].split_at_checked(login.len()) else { return false };
        name.eq_ignore_ascii_case(login)
            && !text[..offset].ends_with(is_username_character)
            && !after.starts_with(is_username_character)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mention_requires_exact_username_outside_code_and_quotes() {
        for text in
            ["@test-bot", "Hi @Test-Bot, é", "(@test-bot)", "**@test-bot** go", "> said\n\n@test-bot.", "你好@test-bot"]
        {
            assert!(has_mention(text, "test-bot"), "{text}");
        }
        let other_names = ["@test-bot2", "@test-bot-x", "@test-bot/team", "me@test-bot.example", "@test", "@test-boé"];
        let excluded_contexts = [
            "`@test-bot`",
            "```\n@test-bot\n```",
            "> @test-bot go",
            "<!-- @test-bot -->",
            "https://a.example/@test-bot",
        ];
        for text in other_names.iter().chain(&excluded_contexts) {
            assert!(!has_mention(text, "test-bot"), "{text}");
        }
    }
}
