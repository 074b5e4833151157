//! Renders text as a `rich_text` block. Slack's markup cannot escape `*` or `_`, but block text is not parsed as
//! markup.

use chanbox_guest::{
    markdown::{Style, Styled, Token},
    notice::Button,
};
use linkify::{LinkFinder, LinkKind};
use serde_json::{Map, Value, json};

use crate::markup;

const SECTION: &str = "rich_text_section";
/// Slack splits or rejects a `text` longer than 4,000, in an undocumented unit.
const MAX_FALLBACK_BYTES: usize = 4000;

/// Builds a message's content fields. `text` is the fallback for notifications and screen readers.
pub fn build_content(styled: &Styled) -> Value {
    wrap_paragraphs(build_paragraphs(styled), &styled.text)
}

/// Like [`build_content`], but each URL is plain text, so Slack has no link to preview.
pub fn build_content_without_links(styled: &Styled) -> Value {
    let mut paragraphs = build_paragraphs(styled);
    let element_lists =
        paragraphs.as_array_mut().into_iter().flatten().filter_map(|paragraph| paragraph["elements"].as_array_mut());
    for element in element_lists.flatten().filter_map(Value::as_object_mut) {
        if let Some(Value::String(url)) = element.remove("url") {
            element["type"] = "text".into();
            if let Value::String(label) = &mut element["text"]
                && *label != url
            {
                label.push_str(&format!(" ({url})"));
            }
        }
    }
    wrap_paragraphs(paragraphs, &styled.text)
}

/// `"parse": "none"` keeps Slack from linking the URLs in `fallback_text`.
fn wrap_paragraphs(paragraphs: Value, fallback_text: &str) -> Value {
    let block = json!({ "type": "rich_text", "elements": paragraphs });
    json!({ "text": markup::escape_text(fallback_text, MAX_FALLBACK_BYTES), "blocks": [block], "parse": "none" })
}

pub fn build_actions_block(buttons: &[Button]) -> Value {
    let elements = buttons.iter().map(|Button { label, allow, value }| {
        let label = json!({ "type": "plain_text", "text": label });
        let style = if *allow { "primary" } else { "danger" };
        json!({ "type": "button", "action_id": value, "value": value, "text": label, "style": style })
    });
    json!({ "type": "actions", "elements": elements.collect::<Value>() })
}

/// Builds the top-level sections, quotes and code blocks, which cannot be nested.
fn build_paragraphs(styled: &Styled) -> Value {
    let mut text_runs: Vec<(&str, &str, Vec<&Style>)> = Vec::new();
    let mut open_styles = Vec::new();
    for token in styled.tokens() {
        match token {
            Token::Open(style) => open_styles.push(style),
            Token::Close(_) => {
                open_styles.pop();
            }
            Token::Text(text) => text_runs.push((get_paragraph_type(&open_styles), text, open_styles.clone())),
        }
    }
    let groups: Vec<_> = text_runs.chunk_by(|previous, next| previous.0 == next.0).collect();
    let paragraphs = groups.iter().enumerate().filter_map(|(index, &group)| {
        let mut group = group.to_vec();
        // Each paragraph starts on a new line, which replaces one line break.
        if index > 0
            && let Some((_, text, _)) = group.first_mut()
        {
            *text = text.trim_prefix('\n');
        }
        if index + 1 < groups.len()
            && let Some((_, text, _)) = group.last_mut()
        {
            *text = text.trim_suffix('\n');
        }
        let elements: Vec<_> = group.iter().flat_map(|(_, text, styles)| build_elements(text, styles)).collect();
        (!elements.is_empty()).then(|| json!({ "type": group[0].0, "elements": elements }))
    });
    paragraphs.collect()
}

fn get_paragraph_type(styles: &[&Style]) -> &'static str {
    let innermost = styles.iter().rev().find_map(|style| match style {
        Style::CodeBlock(_) => Some("rich_text_preformatted"),
        Style::Quote => Some("rich_text_quote"),
        _ => None,
    });
    innermost.unwrap_or(SECTION)
}

fn build_elements(text: &str, styles: &[&Style]) -> Vec<Value> {
    let mut flags = Map::new();
    let mut link_url = None;
    let mut is_code = false;
    for style in styles {
        is_code |= matches!(style, Style::Code | Style::CodeBlock(_));
        let flag = match style {
            Style::Bold => "bold",
            Style::Italic => "italic",
            Style::Strikethrough => "strike",
            Style::Code => "code",
            Style::Link(url) => {
                link_url = Some(&**url);
                continue;
            }
            Style::CodeBlock(_) | Style::Quote => continue,
        };
        flags.insert(flag.into(), true.into());
    }
    let build_element = |text: &str, url: Option<&str>| {
        let mut element = match url {
            Some(url) => json!({ "type": "link", "text": text, "url": url }),
            None => json!({ "type": "text", "text": text }),
        };
        if !flags.is_empty() {
            element["style"] = flags.clone().into();
        }
        (!text.is_empty()).then_some(element)
    };
    if is_code || link_url.is_some() {
        return Vec::from_iter(build_element(text, link_url));
    }
    // Slack does not autolink URLs in a block.
    let spans = LinkFinder::new().kinds(&[LinkKind::Url]).spans(text);
    let pieces = spans.map(|span| (span.as_str(), span.kind().is_some() && span.as_str().starts_with("http")));
    pieces.filter_map(|(text, is_link)| build_element(text, is_link.then_some(text))).collect()
}

#[cfg(test)]
mod tests {
    use chanbox_guest::Format;

    use super::*;

    #[test]
    fn code_blocks_and_quotes_are_separate_paragraphs() {
        let styled = Styled::parse("**a** [b](https://example.com)\n```\nc\n```\n> d", Format::Markdown);
        let build_text = |text| json!({ "type": "text", "text": text });
        let line = json!([
            { "type": "text", "text": "a", "style": { "bold": true } },
            build_text(" "),
            { "type": "link", "text": "b", "url": "https://example.com" },
        ]);
        let expected = json!([
            { "type": SECTION, "elements": line },
            { "type": "rich_text_preformatted", "elements": [build_text("c")] },
            { "type": "rich_text_quote", "elements": [build_text("d")] },
        ]);
        assert_eq!(build_paragraphs(&styled), expected);
    }

    #[test]
    fn bare_url_is_linked_outside_code() {
        let get_element_types = |styles| {
            Value::from_iter(
                build_elements("see https://example.com/a_b.", styles).iter().map(|element| element["type"].clone()),
            )
        };
        assert_eq!(get_element_types(&[]), json!(["text", "link", "text"]));
        assert_eq!(get_element_types(&[&Style::Code]), json!(["text"]));
    }
}
