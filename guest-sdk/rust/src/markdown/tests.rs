use super::*;

/// Parses `markdown` and renders its styles as tags.
fn render_as_tags(markdown: &str) -> String {
    let render_token = |token: Token<'_>| match token {
        Token::Open(Style::Link(url)) => format!("<Link {url}>"),
        Token::Open(Style::CodeBlock(language)) => format!("<CodeBlock {language}>"),
        Token::Open(style) => format!("<{style:?}>"),
        Token::Text(text) => text.to_owned(),
        Token::Close(_) => "</>".to_owned(),
    };
    Styled::parse(markdown, Format::Markdown).tokens().into_iter().map(render_token).collect()
}

#[test]
fn inline_styles_nest() {
    assert_eq!(render_as_tags("a **b *c*** ~~d~~ `e*`"), "a <Bold>b <Italic>c</></> <Strikethrough>d</> <Code>e*</>");
}

#[test]
fn unmatched_delimiters_and_html_are_literal() {
    let text = "snake_case * 2 < 3 & <b>x</b> <!channel>";
    assert_eq!(render_as_tags(text), text);
}

#[test]
fn blocks_preserve_source_spacing() {
    assert_eq!(
        render_as_tags(
            "# Title\nintro\nmore\n\n- a\n  1. b\n  1. c\n- d\n\n> q\n> > r\n\n```rust\nlet x;\n```\nend\n\n---\n\nlast"
        ),
        "<Bold>Title</>\nintro\nmore\n\n• a\n  1. b\n  1. c\n• d\n\n<Quote>q\nr</>\n\n<CodeBlock rust>let x;</>\nend\n\n———\n\nlast"
    );
}

#[test]
fn narrow_table_is_aligned_by_display_width() {
    assert_eq!(
        render_as_tags("x\n\nCity|Stock\n-|-:\n**Reykjavik**|1\n東京|`22`\n\ny"),
        "x\n\n<CodeBlock >City      | Stock\n----------+------\nReykjavik |     1\n東京      |    22</>\n\ny"
    );
}

#[test]
fn aligned_table_keeps_link_urls() {
    assert_eq!(
        render_as_tags("|a|\n|-|\n|[b](https://b.example)|"),
        "<CodeBlock >a\n---------------------\nb (https://b.example)</>"
    );
}

#[test]
fn wide_table_becomes_records() {
    let long_text = "x".repeat(60);
    assert_eq!(
        render_as_tags(&format!("Name|Notes\n-|-\n[a](https://a.example)|{long_text}\nb<br>c|\n\nend")),
        format!(
            "<Bold>Name:</> <Link https://a.example>a</>\n<Bold>Notes:</> {long_text}\n\n<Bold>Name:</> b c\n\nend"
        )
    );
}

#[test]
fn table_is_unpadded_if_padding_exceeds_limit() {
    let parse_within = |max_bytes: usize| {
        Styled::parse_within("a|b\n-|-\n**long text**|2", Format::Markdown, |styled| styled.text.len() <= max_bytes)
    };
    assert_eq!(parse_within(20).unwrap().text, "a | b\nlong text | 2");
    assert_eq!(parse_within(10), None);
}

#[test]
fn emphasis_works_beside_cjk_punctuation() {
    for (markdown, expected) in [
        ("**注意：**文字**其次：**文字", "<Bold>注意：</>文字<Bold>其次：</>文字"),
        ("これは**「重要」**です", "これは<Bold>「重要」</>です"),
        ("**스크립트(script)**는", "<Bold>스크립트(script)</>는"),
        ("好，**对**。*斜体。*和~~删除。~~了", "好，<Bold>对</>。<Italic>斜体。</>和<Strikethrough>删除。</>了"),
        ("见**[文档](https://a.example/中*.x)**吧", "见<Bold><Link https://a.example/中*.x>文档</></>吧"),
        ("`中*。` \\*文\\* 3~5个。**a.**b", "<Code>中*。</> *文* 3~5个。**a.**b"),
    ] {
        assert_eq!(render_as_tags(markdown), expected);
    }
    assert_eq!(to_html("**注意：**文字"), "<p><strong>注意：</strong>文字</p>\n");
}

#[test]
fn url_with_malformed_authority_or_ip_address_is_kept_as_text() {
    for authority in ["127.0.0.1:PORT", "127.0.0.1:80", "a.example:PORT", "a.example:0", "{host}.example", "a..example"]
    {
        assert_eq!(render_as_tags(&format!("[a](http://{authority}/)")), format!("a (http://{authority}/)"));
    }
    assert_eq!(render_as_tags("[a](http://a.example:8080)"), "<Link http://a.example:8080>a</>");
}

#[test]
fn only_web_urls_are_linked_and_others_are_kept_as_text() {
    assert_eq!(
        render_as_tags("[a](https://example.com/x) [b](src/lib.rs) ![](https://example.com/i.png) <http://localhost>"),
        "<Link https://example.com/x>a</> b (src/lib.rs) https://example.com/i.png http://localhost"
    );
}

#[test]
fn random_markup_produces_nested_spans() {
    let fragments = [
        "a",
        "é",
        "文",
        "。",
        "😀",
        " ",
        "  ",
        "\n",
        "\n",
        "\n\n",
        "\r\n",
        "*",
        "**",
        "_",
        "~~",
        "`",
        "```",
        "# ",
        "> ",
        "- ",
        "1. ",
        "---",
        "|",
        "a|b\n-|-\n",
        "[",
        "![",
        "](x)",
        "](https://example.com)",
        "<div>",
        "&amp;",
        "\\",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let source: String = (0..rng.usize(..24)).map(|_| rng.choice(fragments).unwrap()).collect();
        let styled = Styled::parse(&source, Format::Markdown);
        let mut open_styles = Vec::new();
        let mut text = String::new();
        for token in styled.tokens() {
            match token {
                Token::Open(style) => open_styles.push(style),
                Token::Text(fragment) => text += fragment,
                Token::Close(style) => assert_eq!(open_styles.pop(), Some(style), "{source:?}"),
            }
        }
        assert!(open_styles.is_empty() && text == styled.text, "{source:?}");
        assert!(!styled.text.contains('\u{fdd0}'), "{source:?}");
        assert!(styled.spans.iter().all(|span| !span.range.is_empty()), "{source:?}");
    }
}

#[test]
fn to_html_escapes_source_html() {
    assert_eq!(
        to_html("**a** <i>\n[b](javascript:x) ![c](https://example.com/i.png)"),
        "<p><strong>a</strong> &lt;i&gt;<br />\nb (javascript:x) <a href=\"https://example.com/i.png\">c</a></p>\n"
    );
}
