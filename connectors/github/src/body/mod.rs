//! Renders comment bodies. GitHub parses every comment as Markdown, and has no option to suppress mentions.

mod plain;
mod sanitize;
#[cfg(test)]
mod tests;

use chanbox_guest::Format;
use pulldown_cmark::Options;

/// The GitHub extensions that affect which ranges are parsed as code.
pub const OPTIONS: Options =
    Options::ENABLE_TABLES.union(Options::ENABLE_STRIKETHROUGH).union(Options::ENABLE_FOOTNOTES);

const MAX_CHARS: usize = 65_536;

/// Renders `text`. If it cannot be sanitized within `MAX_CHARS`, it is wrapped in a code block, which is inert.
pub fn render_body(text: &str, format: Format) -> String {
    let markdown = match format {
        Format::Plain => plain::escape_plain_text(text),
        Format::Markdown => Some(text.to_owned()),
    };
    let body = markdown.and_then(sanitize::sanitize_markdown).filter(|body| body.chars().count() <= MAX_CHARS);
    body.unwrap_or_else(|| wrap_in_code_block(text))
}

fn wrap_in_code_block(text: &str) -> String {
    let fences = ['`', '~'].map(|delimiter| {
        let longest_run = text.split(|character| character != delimiter).map(str::len).max().unwrap_or_default();
        delimiter.to_string().repeat(longest_run.max(2) + 1)
    });
    let fence = fences.iter().min_by_key(|fence| fence.len()).expect("the array has two elements");
    format!("{fence}\n{}\n{fence}", text.trim_suffix('\n'))
}
