use pulldown_cmark::{Event, Parser, Tag, TagEnd, TextMergeStream};

use super::*;
use crate::mention::has_mention;

const FRAGMENTS: &[&str] = &[
    "a",
    "name",
    "1",
    " ",
    " ",
    "\n",
    "\n\n",
    "@",
    "@name",
    "&#64;",
    "&#110;ame",
    "&amp;",
    "*",
    "_",
    "`",
    "```",
    "~~~",
    "<",
    ">",
    "<b>",
    "<div>",
    "<!--",
    "-->",
    "!",
    "[",
    "]",
    "(",
    ")",
    "![a](https://a.example)",
    "\\",
    "#",
    "-",
    "=",
    "+",
    ".",
    ":",
    "|",
    "https://a.example/",
    "www",
    "é",
    "    ",
];

fn generate_samples() -> impl Iterator<Item = String> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..20_000).map(move |_| (0..rng.usize(1..12)).map(|_| FRAGMENTS[rng.usize(..FRAGMENTS.len())]).collect())
}

/// Returns the visible text of `body`. Panics if it has formatting.
fn extract_visible_text(body: &str) -> String {
    let text = Parser::new_ext(body, OPTIONS).map(|event| match event {
        Event::Text(text) => text.replace('\u{200b}', ""),
        Event::SoftBreak | Event::HardBreak | Event::End(TagEnd::Paragraph) => "\n".into(),
        Event::Start(Tag::Paragraph | Tag::CodeBlock(_) | Tag::Link { .. }) | Event::End(_) => String::new(),
        other => panic!("{body:?} has {other:?}"),
    });
    text.collect()
}

#[test]
fn plain_text_renders_unchanged() {
    let split_lines =
        |text: &str| Vec::from_iter(text.lines().map(str::trim_end).filter(|line| !line.is_empty()).map(str::to_owned));
    for text in generate_samples() {
        let body = render_body(&text, Format::Plain);
        assert_eq!(split_lines(&extract_visible_text(&body).replace("%40", "@")), split_lines(&text), "{body:?}");
    }
}

#[test]
fn output_has_no_mentions_html_or_images() {
    for (text, format) in generate_samples().flat_map(|text| [(text.clone(), Format::Plain), (text, Format::Markdown)])
    {
        let body = render_body(&text, format);
        let is_active_content =
            |event| matches!(event, Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Image { .. }));
        assert!(!TextMergeStream::new(Parser::new_ext(&body, OPTIONS)).any(is_active_content), "{body:?}");
        assert!(body.contains("://") || !has_mention(&body, "name"), "{body:?}");
    }
}

#[test]
fn formatting_code_and_urls_are_preserved() {
    let markdown = "# Plan\n\n- [ ] **mail** test@example.com\n\n```py\n@cache\ndef f() -> List<T>: ...\n```\n`@name` [a](https://a.example/@b)";
    assert_eq!(render_body(markdown, Format::Markdown), markdown);
    assert_eq!(
        render_body("See (https://a.example/a_b?c=1&d=2).", Format::Plain),
        "See (<https://a.example/a_b?c=1&d=2>)."
    );
}

#[test]
fn active_content_is_escaped() {
    let body =
        render_body("@org/team: Vec<T> ![chart](https://a.example/c.png) https://a.example/@b", Format::Markdown);
    assert_eq!(body, "@\u{200b}org/team: Vec\\<T> [chart](https://a.example/c.png) https://a.example/%40b");
}

#[test]
fn indented_or_oversized_text_becomes_code_block() {
    assert_eq!(render_body("a:\n  ```\n", Format::Plain), "~~~\na:\n  ```\n~~~");
    assert_eq!(render_body(&"*".repeat(60_000), Format::Plain).len(), 60_008);
}
