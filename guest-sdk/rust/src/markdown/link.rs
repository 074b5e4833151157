//! Link validation. Platforms reject a whole message that links to a relative path, an unqualified host name or a
//! malformed authority, such as the `localhost:PORT` of an instruction.

use std::num::NonZeroU16;

use pulldown_cmark::LinkType;

/// Returns true for an HTTP or HTTPS URL whose authority is a qualified domain name and an optional port.
pub(super) fn is_web_url(url: &str) -> bool {
    let Some(rest) = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://")) else { return false };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let (host, port) = authority.split_once(':').unwrap_or((authority, "80"));
    let is_valid_label = |label: &str| {
        !label.is_empty() && label.chars().all(|character| character.is_alphanumeric() || "-_".contains(character))
    };
    let has_top_level_domain = host.rsplit_once('.').is_some_and(|(_, label)| label.starts_with(char::is_alphabetic));
    has_top_level_domain && host.split('.').all(is_valid_label) && port.parse::<NonZeroU16>().is_ok()
}

/// Returns the text to append to the label of a link whose `url` cannot be linked.
pub(super) fn format_url_suffix(link_type: LinkType, url: &str) -> String {
    let is_url_the_label = matches!(link_type, LinkType::Autolink | LinkType::Email);
    if url.is_empty() || is_url_the_label { String::new() } else { format!(" ({url})") }
}
